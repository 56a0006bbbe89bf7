#include "core/session/client/parts.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/session/diagnosis/explain.h"

namespace weft::internal {
namespace {

using protocol::Request;

struct Wording {
  std::string_view to_do;  // Follows "waiting for it to".
  std::string_view doing;  // If the worker itself names no node and no wait.
};

Wording WordingOf(const Part& part) {
  if (part.kind == Part::Kind::kSend) return {"take a tensor", "taking a tensor from the client"};
  switch (part.kind == Part::Kind::kRecv ? Request::kForward : part.request) {
    case Request::kPrepare:
      return {"find its weights", "looking for its weights"};
    case Request::kVote:
      return {"reserve its memory", "reserving its memory"};
    case Request::kFormTeam:
      return {"join the other GPUs", "joining the other GPUs"};
    case Request::kCompile:
      return {"compile its stage", "compiling its stage"};
    case Request::kRun:
      return {"run its stage", "waiting for a thread, a copy or its GPU"};
    case Request::kStore:
      return {"store a Buffer", "storing a Buffer"};
    case Request::kForward:
      return {"send a Buffer", "sending a Buffer"};
    case Request::kSlice:
      return {"slice a Buffer", "slicing a Buffer"};
    default:
      return {"answer", "loading or unloading a model"};
  }
}

// The worker's oldest open request, or else its oldest open transfer. Null if it has neither.
const Part* FirstOpen(std::span<const Part> parts, int worker) {
  const Part* transfer = nullptr;
  for (const Part& part : parts) {
    if (part.worker != worker || !part.is_open) continue;
    if (part.kind == Part::Kind::kRequest) return &part;
    if (transfer == nullptr) transfer = &part;
  }
  return transfer;
}

// What follows "waiting for".
std::string Awaited(const Part& part, std::string_view worker) {
  if (part.products == nullptr || part.products->empty()) {
    return absl::StrCat(worker, " to ", WordingOf(part).to_do);
  }
  const std::vector<std::string>& names = *part.products;
  if (names.size() == 1) return absl::StrCat(Quoted(names[0]), " from ", worker);
  // Some of them may have come.
  return absl::StrCat(
      worker, " to finish making ", Quoted(names[0]), " and ",
      names.size() == 2 ? Quoted(names[1]) : absl::StrCat(names.size() - 1, " more"));
}

}  // namespace

std::vector<int> WorkersOf(std::span<const Part> parts) {
  std::set<int> workers;
  for (const Part& part : parts) workers.insert(part.worker);
  return {workers.begin(), workers.end()};
}

absl::Status Interrupted(const absl::Status& cause, std::string_view description,
                         std::span<const Part> parts, const comm::Group& group) {
  // The cause may have come from any member, as text, so the lost one is known only by its name.
  std::string awaited;
  for (const int worker : WorkersOf(parts)) {
    const Part* part = FirstOpen(parts, worker);
    if (part == nullptr) continue;
    const std::string name = group.Describe(worker);
    if (cause.message().starts_with(name)) {
      awaited = Awaited(*part, "it");
      break;
    }
    if (awaited.empty() || absl::StrContains(cause.message(), name)) {
      awaited = Awaited(*part, absl::StrCat("worker ", worker));
    }
  }
  return {cause.code(),
          absl::StrCat(cause.message(), "; ", description,
                       awaited.empty() ? " was under way" : " was waiting for ", awaited)};
}

std::string ExplainParts(std::span<const Part> parts, Activities workers,
                         const comm::Group& group) {
  std::vector<int> late;
  for (auto& [worker, activity] : workers) {
    const Part* part = FirstOpen(parts, worker);
    const bool says_nothing = activity.state == Activity::State::kAnswered &&
                              activity.doing.empty() && activity.waits.empty();
    if (says_nothing && part == nullptr) {
      activity.state = Activity::State::kFinished;
      continue;
    }
    if (says_nothing) activity.doing = WordingOf(*part).doing;
    late.push_back(worker);
  }
  const auto describe = [&](int rank) { return group.Describe(rank); };
  return ExplainDelay(workers, late, {"worker", describe});
}

}  // namespace weft::internal
