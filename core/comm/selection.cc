#include "core/comm/selection.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

bool Has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

void Selection::Add(Runtime& runtime, const std::string& name, bool is_named, bool link_only) {
  Candidate& candidate = candidates_.emplace_back();
  candidate.ours = {.name = name,
                    .link_only = link_only,
                    .gpu_only = runtime.options().registry->IsGpuOnly(name)};
  const absl::StatusOr<LoadedTransport*> loaded =
      is_named ? runtime.Load(name) : runtime.LoadUnnamed(name);
  if (!loaded.ok()) {
    candidate.ours.problem = loaded.status().message();
    if (candidate.ours.problem.empty()) candidate.ours.problem = "it cannot be loaded";
  } else if (plugin::Transport& api = (*loaded)->api();
             candidate.ours.gpu_only && api.collectives() == nullptr) {
    candidate.ours.problem = "it forms no teams";
  } else if (!candidate.ours.gpu_only && !api.Moves(plugin::MemoryKind::kHost)) {
    candidate.ours.problem = "it does not move host memory";
  } else {
    candidate.transport = *loaded;
    candidate.ours.endpoint = api.endpoint();
    candidate.ours.has_link = api.link() != nullptr;
  }
}

Selection Selection::Propose(Runtime& runtime, const std::vector<std::string>& named) {
  Selection selection;
  for (const std::string& name : named) {
    selection.Add(runtime, name, /*is_named=*/true, /*link_only=*/false);
  }
  for (const std::string& name : runtime.default_transports()) {
    if (Has(named, name)) continue;
    selection.Add(runtime, name, /*is_named=*/false, /*link_only=*/!named.empty());
  }
  return selection;
}

Selection Selection::Answer(Runtime& runtime, const std::vector<std::string>& named,
                            const std::vector<TransportOffer>& proposed) {
  Selection selection;
  for (const TransportOffer& offer : proposed) {
    const bool is_named = Has(named, offer.name);
    if (is_named || Has(runtime.default_transports(), offer.name)) {
      selection.Add(runtime, offer.name, is_named, /*link_only=*/!named.empty() && !is_named);
    } else {
      selection.candidates_.push_back(
          {.ours = {.name = offer.name, .problem = "it is not installed"}});
    }
    selection.candidates_.back().theirs = offer;
  }
  selection.NoteWhetherTeamIsForced();
  return selection;
}

std::vector<TransportOffer> Selection::ours() const {
  std::vector<TransportOffer> offers;
  for (const Candidate& candidate : candidates_) offers.push_back(candidate.ours);
  return offers;
}

absl::Status Selection::SetTheirs(const std::vector<TransportOffer>& offers) {
  if (!std::ranges::equal(offers, ours(), {}, &TransportOffer::name, &TransportOffer::name)) {
    return InvalidArgument("it answered with other transports than it was offered");
  }
  for (size_t i = 0; i < offers.size(); ++i) candidates_[i].theirs = offers[i];
  NoteWhetherTeamIsForced();
  return absl::OkStatus();
}

// Host memory must cross too, so naming only a transport for GPUs leaves the choice for it open.
void Selection::NoteWhetherTeamIsForced() {
  for (const Candidate& candidate : candidates_) {
    if (!candidate.permitted()) continue;
    route_.needs_team = candidate.gpu_only() &&
                        (candidate.ours.problem.empty() || candidate.theirs.problem.empty());
    if (!route_.needs_team) return;
  }
}

bool Selection::MayMoveHostMemory(const Candidate& candidate) const {
  return !candidate.gpu_only() && (candidate.permitted() || route_.needs_team);
}

bool Selection::MayTakeOver(const Candidate& candidate) const {
  return candidate.use != Use::kSpent && MayMoveHostMemory(candidate) && !candidate.has_problem();
}

bool Selection::IsUseful(const Candidate& candidate) const {
  if (candidate.use == Use::kSpent) return false;
  if (candidate.gpu_only()) {
    // A missing GPU is worth reporting only if that leaves the pair with nothing.
    const bool has_gpus = candidate.ours.problem != kNoGpu && candidate.theirs.problem != kNoGpu;
    const auto moves = [&](const Candidate& other) { return MayMoveHostMemory(other); };
    return candidate.permitted() && route_.team == nullptr &&
           (has_gpus || std::ranges::none_of(candidates_, moves));
  }
  if (route_.data == nullptr) return MayMoveHostMemory(candidate);
  return route_.link == nullptr && candidate.ours.has_link && candidate.theirs.has_link;
}

bool Selection::Advance(std::string_view us, std::string_view them) {
  while (next_ < candidates_.size()) {
    const Candidate& candidate = candidates_[next_++];
    if (!IsUseful(candidate)) continue;
    if (candidate.use == Use::kConnected) {
      Record(absl::OkStatus());  // It was the link, and now moves the tensors too.
      continue;
    }
    if (!candidate.has_problem()) return true;
    const std::string& ours = candidate.ours.problem;
    const std::string& theirs = candidate.theirs.problem;
    const bool blame_them = ours.empty() || (ours == kNoGpu && !theirs.empty());
    Reject(absl::StrCat("on ", blame_them ? them : us, ", ", blame_them ? theirs : ours));
  }
  return false;
}

bool Selection::has_alternative() const {
  return route_.data != nullptr ||
         std::any_of(candidates_.begin() + next_, candidates_.end(),
                     [&](const Candidate& next) { return MayTakeOver(next); });
}

void Selection::Record(const absl::Status& verdict) {
  if (!verdict.ok()) return Reject(verdict.message());
  Candidate& candidate = candidates_[position()];
  candidate.use = Use::kConnected;
  if (candidate.gpu_only()) {
    route_.team = candidate.transport;
    return;
  }
  if (route_.data == nullptr) {
    route_.data = candidate.transport;
    route_.data_position = position();
  }
  if (route_.link == nullptr && candidate.ours.has_link && candidate.theirs.has_link) {
    route_.link = candidate.transport;
  }
}

size_t Selection::PositionOf(const LoadedTransport& transport) const {
  return std::ranges::find(candidates_, &transport, &Candidate::transport) - candidates_.begin();
}

bool Selection::CanReplace(const LoadedTransport& transport) const {
  // The control channel can stand in for a link.
  if (&transport != route_.data) return &transport != route_.team;
  return std::ranges::any_of(candidates_, [&](const Candidate& other) {
    return other.transport != &transport && MayTakeOver(other);
  });
}

void Selection::Retire(const LoadedTransport& transport, std::string_view reason) {
  candidates_[PositionOf(transport)].use = Use::kSpent;
  route_.rejected.push_back(absl::StrCat(transport.name(), ": ", reason));
  if (route_.data == &transport) route_.data = nullptr;
  if (route_.link == &transport) route_.link = nullptr;
  next_ = 0;
}

void Selection::Reject(std::string_view reason) {
  candidates_[position()].use = Use::kSpent;
  if (route_.data != nullptr && !current().gpu_only()) return;  // Only a link was sought.
  route_.rejected.push_back(absl::StrCat(current().ours.name, ": ", reason));
  if (current().gpu_only()) route_.team_problem = route_.rejected.back();
}

}  // namespace weft::comm
