#include "core/simulation/network/network.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/simulation/dice.h"
#include "core/simulation/network/end.h"

namespace weft::simulation {
namespace {

using enum Fault::Kind;
using enum Machine::State;

// How long the peers of a restarted machine take to find that their connections are gone.
constexpr absl::Duration kRestartNotice = absl::Milliseconds(5);

constexpr std::string_view kEventNames[] = {"connect", "message", "offer", "fetch",
                                            "release", "done",    "close"};

// Mostly short, so that a seed is quick, and now and then long enough for much to overtake it.
absl::Duration RollDelay(Dice& dice, int longest_us) {
  if (longest_us == 0 || dice.OneIn(2)) return absl::ZeroDuration();
  return absl::Microseconds(dice.Below(dice.OneIn(16) ? longest_us : longest_us / 16));
}

bool Joins(const End& end, int a, int b) {
  return (end.node() == a && end.remote() == b) || (end.node() == b && end.remote() == a);
}

}  // namespace

Machine& Network::AddMachine(int node, Machine::State state) {
  const Lock lock = Acquire();
  return machines_.emplace_back(node, state);
}

void Network::BeginRound(int round) {
  const Lock lock = Acquire();
  round_ = round;
  events_.clear();
  serials_.clear();
  for (const Fault& fault : scenario_.faults) {
    if (fault.round == round) armed_.push_back(fault);
  }
}

void Network::EndRound() {
  const Lock lock = Acquire();
  for (const Fault& fault : std::exchange(armed_, {})) {
    if (fault.kind >= kBreak && fault.kind < kPartition) Strike(fault);
  }
  for (int node = 0; node < scenario_.nodes; ++node) StartSuccessor(node);
  cuts_.clear();
  for (End* end : open_ends_) end->Resume();
}

void Network::KillAll() {
  const Lock lock = Acquire();
  armed_.clear();
  cuts_.clear();
  for (Machine& machine : machines_) machine.state = kDead;
  for (End* end : open_ends_) {
    end->Sever(absl::ZeroDuration());
    end->Resume();
  }
}

bool Network::IsSettled() {
  const Lock lock = Acquire();
  return std::ranges::none_of(open_ends_, &End::is_broken);
}

std::string Network::HeldMemory() {
  const Lock lock = Acquire();
  std::vector<std::string> held;
  for (const End* end : open_ends_) {
    if (end->offers() == 0) continue;
    held.push_back(absl::StrCat(end->offers(), " sources on offer at ", end->Describe()));
  }
  if (const int count = census_.adoptions) held.push_back(absl::StrCat(count, " adoptions"));
  if (const int count = census_.blocks) held.push_back(absl::StrCat(count, " exportable blocks"));
  return absl::StrJoin(held, ", ");
}

Network::Fate Network::Decide(const End& end, Event event, uint64_t bytes) {
  const int position = events_[{end.node(), end.remote()}]++;
  for (auto fault = armed_.begin(); fault != armed_.end();) {
    if (fault->kind >= kBreak && fault->node == end.node() && fault->peer == end.remote() &&
        fault->number == position) {
      Strike(*fault);
      fault = armed_.erase(fault);
    } else {
      ++fault;
    }
  }

  const int wire = static_cast<int>(end.wire());
  const int serial = serials_[{end.node(), end.remote(), wire, event}]++;
  Dice dice = Dice(scenario_.seed)
                  .For(Topic::kNetwork, round_, end.node(), end.remote(), wire, event, serial);
  Fate fate{.delay = RollDelay(dice, scenario_.longest_delay_us)};
  fate.at_once = fate.delay == absl::ZeroDuration() && !dice.OneIn(3);
  journal_.Note(absl::StrCat(end.Describe(), " ", kEventNames[static_cast<int>(event)], " ", serial,
                             ": ", bytes, " B, +", absl::ToInt64Microseconds(fate.delay), " us"));
  fate.fails = Fails(end, event, dice.Next());
  const Event target = scenario_.defect == Defect::kNeverReleases ? Event::kRelease : Event::kFetch;
  if (scenario_.defect != Defect::kNone && event == target) {
    fate.defect = scenario_.defect;
    journal_.Count("faults", "defect");
  }
  return fate;
}

bool Network::Fails(const End& end, Event event, uint64_t roll) {
  if (event == Event::kMessage || event >= Event::kDone) return false;
  const Fault::Kind kind = event == Event::kConnect ? kFailConnects : kFailTransfers;
  const auto fault = std::ranges::find(armed_, kind, &Fault::kind);
  if (fault == armed_.end() || roll % fault->number != 0) return false;
  Damage damage = Damage::kMember;
  if (end.wire() == Wire::kFast && !scenario_.fast_is_forced) {
    // Passing over a transport that does not connect must go unnoticed.
    damage = kind == kFailConnects ? Damage::kNone : Damage::kTransport;
  }
  Record(kind, damage, end.node(), end.remote());
  return true;
}

bool Network::IsCut(const End& end) const {
  return std::ranges::any_of(cuts_, [&](const Fault& cut) {
    return cut.kind == kIsolate ? end.node() == cut.node || end.remote() == cut.node
                                : Joins(end, cut.node, cut.peer);
  });
}

void Network::Strike(const Fault& fault) {
  Damage damage = Damage::kMember;
  if (fault.kind == kBreak) {
    if (!BreakFastTransport(fault.node, fault.peer)) return;
    if (!scenario_.fast_is_forced) damage = Damage::kTransport;
  } else if (fault.kind == kKill) {
    if (!Kill(fault.node, absl::ZeroDuration())) return;
  } else if (fault.kind == kRestart) {
    if (!Kill(fault.node, kRestartNotice)) return;
    StartSuccessor(fault.node);
  } else {
    cuts_.push_back(fault);
  }
  Record(fault.kind, damage, fault.node, fault.peer);
}

bool Network::BreakFastTransport(int node, int peer) {
  bool found = false;
  for (End* end : open_ends_) {
    if (end->wire() != Wire::kFast || !Joins(*end, node, peer) || end->twin() == nullptr) continue;
    found = true;
    // One end finds out before the other.
    end->Sever(absl::Microseconds(end->node() == node ? 0 : scenario_.longest_delay_us));
  }
  return found;
}

bool Network::Kill(int node, absl::Duration notice) {
  bool found = false;
  for (Machine& machine : machines_) {
    if (machine.node != node || machine.state != kUp) continue;
    found = true;
    machine.state = kDead;
  }
  // The dead machine's threads live on, with no way to reach anybody.
  for (End* end : open_ends_) {
    if (end->node() != node) continue;
    end->Sever(absl::ZeroDuration());
    if (end->twin() != nullptr) end->twin()->Sever(notice);
  }
  return found;
}

void Network::StartSuccessor(int node) {
  for (Machine& machine : machines_) {
    if (machine.node != node || machine.state == kDead) continue;
    machine.state = kUp;
    return;
  }
}

void Network::Record(Fault::Kind kind, Damage damage, int node, int peer) {
  damage_ = std::max(damage_.load(), damage);
  journal_.Note(absl::StrCat("FAULT: ", NameOf(kind), " at ", node, ">", peer));
  journal_.Count("faults", NameOf(kind));
}

}  // namespace weft::simulation
