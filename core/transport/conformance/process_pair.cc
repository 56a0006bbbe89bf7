#include "core/transport/conformance/process_pair.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/transport/conformance/child.h"
#include "core/transport/conformance/messages.h"
#include "core/transport/conformance/scorecard.h"
#include "core/transport/conformance/side_process.h"
#include "core/transport/install_paths.h"

namespace weft::conformance {
namespace {

namespace protocol = side_protocol;

// A side reports a stuck call or wait after one timeout. These are for a side that cannot.
constexpr int kTimeoutsToLoad = 3;
constexpr int kTimeoutsForACase = 15;
// After one side's fault, the other may yet report the cause, or be seen to have crashed.
constexpr absl::Duration kLastWords = absl::Milliseconds(200);

// Why a side's socket gave `error` in place of a message.
std::string Fate(Child& child, const absl::Status& error, absl::Duration limit) {
  if (absl::IsDeadlineExceeded(error)) return "the process stopped answering";
  return "the process " + child.Finish(limit).value_or("exited early");
}

}  // namespace

ProcessPair::ProcessPair(Subject subject, Options options)
    : subject_(std::move(subject)), options_(std::move(options)) {}

ProcessPair::~ProcessPair() = default;

absl::StatusOr<std::unique_ptr<ProcessPair>> ProcessPair::Start(Subject subject, Options options) {
  std::unique_ptr<ProcessPair> pair(new ProcessPair(std::move(subject), std::move(options)));
  WEFT_RETURN_IF_ERROR(pair->FindPlugin());
  WEFT_RETURN_IF_ERROR(pair->StartSides());
  return pair;
}

absl::Status ProcessPair::FindPlugin() {
  const std::string& plugin = subject_.transport;
  if (absl::StrContains(plugin, '/') || plugin.ends_with(".so")) {
    path_ = plugin;
    return absl::OkStatus();
  }
  if (plugin == "inproc") return InvalidArgument("inproc cannot connect two processes");
  const std::vector<PluginFile> files = FindPluginFiles();
  const auto file = std::ranges::find(files, plugin, &PluginFile::name);
  if (file == files.end()) {
    return absl::NotFoundError(absl::StrCat("there is no plugin called \"", plugin,
                                            "\"; give its file, or put the folder of libweft_",
                                            plugin, ".so on WEFT_PLUGIN_PATH"));
  }
  transport_ = plugin;
  path_ = file->path;
  return absl::OkStatus();
}

absl::Status ProcessPair::StartSides() {
  WEFT_ASSIGN_OR_RETURN(const auto sockets, MakeSocketPair());
  for (const int side : {0, 1}) {
    std::vector<std::string> variables = options_.variables[side];
    variables.push_back(absl::StrCat(protocol::kVariable, side == 0 ? "=a" : "=b"));
    const int socket = (side == 0 ? sockets.first : sockets.second).get();
    WEFT_ASSIGN_OR_RETURN(sides_[side], Child::Spawn(options_.command, variables, socket));
    Message load = {protocol::kLoad,
                    path_,
                    transport_,
                    options_.devices[side],
                    subject_.listen,
                    absl::StrCat(subject_.largest),
                    absl::StrCat(subject_.in_flight),
                    absl::FormatDuration(subject_.timeout)};
    for (const auto& [key, value] : subject_.settings) load.insert(load.end(), {key, value});
    WriteMessage(sides_[side]->socket(), load);
  }
  WEFT_RETURN_IF_ERROR(AwaitLoad(0));
  return AwaitLoad(1);
}

absl::Status ProcessPair::AwaitLoad(int side) {
  const absl::StatusOr<Message> answer =
      ReadMessage(sides_[side]->socket(), SteadyNow() + kTimeoutsToLoad * subject_.timeout);
  if (answer.ok() && answer->front() == protocol::kRefused) return InvalidArgument(answer->back());
  if (answer.ok() && answer->front() == protocol::kLoaded) {
    transport_ = answer->back();
    return absl::OkStatus();
  }
  return absl::AbortedError(absl::StrCat(
      "while ", path_, " was loaded and tried, ",
      answer.ok() ? answer->back() : Fate(*sides_[side], answer.status(), subject_.timeout)));
}

CaseResult ProcessPair::Run(std::string_view name, bool is_last) {
  if (sides_[0] == nullptr) {
    if (const absl::Status status = StartSides(); !status.ok()) {
      sides_ = {};
      return {std::string(name), CaseResult::Verdict::kFailed, std::string(status.message())};
    }
  }
  Scorecard card(name);
  for (const auto& side : sides_) WriteMessage(side->socket(), {protocol::kRun, std::string(name)});
  const bool both_live = Watch(card);
  const bool has_failed = card.Result().verdict == CaseResult::Verdict::kFailed;
  if (!has_failed && (is_last || !both_live)) {
    for (const Role role : kRoles) {
      const auto& side = sides_[static_cast<int>(role)];
      const auto fate = side != nullptr ? side->Finish(subject_.timeout) : std::nullopt;
      if (fate) card.Fault(role, absl::StrCat("after the case, the process ", *fate));
    }
  }
  if (has_failed || is_last || !both_live) sides_ = {};
  return card.Result();
}

bool ProcessPair::Watch(Scorecard& card) {
  const absl::Duration limit = kTimeoutsForACase * subject_.timeout;
  absl::Time deadline = SteadyNow() + limit;
  pollfd sockets[] = {{sides_[0]->socket(), POLLIN}, {sides_[1]->socket(), POLLIN}};
  while (!(card.has_ended(Role::kA) && card.has_ended(Role::kB)) && SteadyNow() < deadline) {
    poll(sockets, 2, static_cast<int>(kSettle.count()));
    for (const Role role : kRoles) {
      const int side = static_cast<int>(role);
      if (sockets[side].revents == 0) continue;
      const absl::StatusOr<Message> message =
          ReadMessage(sockets[side].fd, SteadyNow() + subject_.timeout);
      if (!message.ok()) {
        card.Fault(role, Fate(*sides_[side], message.status(), subject_.timeout));
        card.End(role, {});
        sockets[side].fd = -1;
      } else if (message->front() == protocol::kFault) {
        card.Fault(role, message->back());
      } else if (message->front() == protocol::kFinished) {
        card.End(role, {Ending::Kind::kFinished});
      } else if (message->front() == protocol::kSkipped) {
        card.End(role, {Ending::Kind::kSkipped, message->back()});
      } else if (message->front() == protocol::kDying) {
        card.End(role, {Ending::Kind::kFinished});
        sides_[side] = nullptr;
        sockets[side].fd = -1;
      } else {
        card.End(role, {});
      }
    }
    if (card.has_faults()) deadline = std::min(deadline, SteadyNow() + kLastWords);
  }
  if (card.has_faults()) return false;
  for (const Role role : kRoles) {
    if (card.has_ended(role)) continue;
    card.Fault(role, absl::StrCat("the case did not end within ", absl::FormatDuration(limit)));
  }
  return sides_[0] != nullptr && sides_[1] != nullptr;
}

}  // namespace weft::conformance
