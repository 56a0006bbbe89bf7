#include "core/session/diagnosis/explain.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

namespace weft::internal {
namespace {

using State = Activity::State;
using Wait = Activity::Wait;

// The most that one line shows of each.
constexpr size_t kCulpritClauses = 2;
constexpr size_t kOtherClauses = 5;
constexpr size_t kWaitsOfOne = 2;
constexpr size_t kRunsOfRanks = 6;
constexpr size_t kLinksOfCycle = 4;

// By Wait::Need. $0 is the tensor or collective, and $1 the members that are awaited.
constexpr std::array<std::string_view, 4> kWaitingFor = {"$0 from $1", "$1 to receive $0",
                                                         "$1 to call $0", "$1 in $0"};
constexpr std::array<std::string_view, 4> kOmissions = {"never sent $0", "never received $0",
                                                        "never called $0", "dropped out of $0"};

// Ranks that share something, in the order in which each thing first came up.
template <typename Shared>
class Groups {
 public:
  void Add(const Shared& shared, int rank) {
    const auto [entry, is_new] = positions_.try_emplace(shared, groups_.size());
    if (is_new) groups_.push_back({shared, {}});
    groups_[entry->second].second.push_back(rank);
  }
  const std::vector<std::pair<Shared, std::vector<int>>>& all() const { return groups_; }

 private:
  std::map<Shared, size_t> positions_;
  std::vector<std::pair<Shared, std::vector<int>>> groups_;
};

// What is said of some members.
struct Predicate {
  std::string text;
  bool follows_is = true;

  friend auto operator<=>(const Predicate&, const Predicate&) = default;
};

class Explanation {
 public:
  Explanation(const Activities& members, std::span<const int> late, const Naming& naming)
      : members_(members), late_(late), naming_(naming) {}

  std::string Write() const {
    const std::map<int, Predicate> culprits = FindCulprits();
    Groups<Predicate> blamed;
    Groups<Predicate> others;
    for (const auto& [rank, activity] : members_) {
      const auto culprit = culprits.find(rank);
      if (culprit != culprits.end()) {
        blamed.Add(culprit->second, rank);
      } else {
        others.Add(Describe(activity), rank);
      }
    }
    std::string rest = Clauses(others, kOtherClauses, /*with_address=*/false);
    if (!culprits.empty()) {
      return absl::StrCat(Clauses(blamed, kCulpritClauses, /*with_address=*/true),
                          rest.empty() ? "" : ". Meanwhile ", rest);
    }
    const std::vector<int> cycle = FindCycle();
    if (cycle.empty()) return rest;
    return absl::StrCat(DescribeCycle(cycle), ". In detail, ", rest);
  }

  Predicate Describe(const Activity& activity) const {
    if (activity.state == State::kSilent) return {"not answering"};
    if (activity.state == State::kFinished) return {"finished"};
    if (!activity.doing.empty()) return {activity.doing};
    if (activity.waits.empty()) return {"not waiting for anything"};
    Groups<std::pair<Wait::Need, std::string_view>> waits;
    for (const auto& [peer, wait] : activity.waits) waits.Add({wait.need, wait.what}, peer);
    std::vector<std::string> parts;
    for (const auto& [wait, peers] : waits.all()) {
      if (parts.size() == kWaitsOfOne) {
        parts.push_back(absl::StrCat(waits.all().size() - kWaitsOfOne, " more"));
        break;
      }
      parts.push_back(
          absl::Substitute(kWaitingFor[static_cast<size_t>(wait.first)], wait.second, Name(peers)));
    }
    return {"waiting for " + absl::StrJoin(parts, " and for ")};
  }

 private:
  std::map<int, Predicate> FindCulprits() const {
    enum Tier : uint8_t { kSilent, kAbsent, kBusyAndAwaited, kBusy, kTiers };
    std::array<std::map<int, Predicate>, kTiers> suspects;
    for (const auto& [rank, awaited_for] : Reach()) {
      const Activity& activity = members_.at(rank);
      if (activity.state == State::kSilent) {
        suspects[kSilent][rank] = Describe(activity);
      } else if (!activity.doing.empty()) {
        suspects[awaited_for != nullptr ? kBusyAndAwaited : kBusy][rank] = Describe(activity);
      } else if (activity.state == State::kAnswered && activity.waits.empty() &&
                 awaited_for != nullptr) {
        const std::string_view omission = kOmissions[static_cast<size_t>(awaited_for->need)];
        suspects[kAbsent][rank] = {absl::Substitute(omission, awaited_for->what), false};
      }
    }
    for (auto& tier : suspects) {
      if (!tier.empty()) return std::move(tier);
    }
    return {};
  }

  // The members that `late_` leads to, each with the nearest wait for it, if there is one.
  std::map<int, const Wait*> Reach() const {
    std::map<int, const Wait*> reached;
    std::deque<int> frontier;
    const auto visit = [&](int rank, const Wait* wait) {
      if (!members_.contains(rank)) return;
      const auto [entry, is_new] = reached.try_emplace(rank, wait);
      if (entry->second == nullptr) entry->second = wait;
      if (is_new) frontier.push_back(rank);
    };
    for (const int rank : late_) visit(rank, nullptr);
    for (; !frontier.empty(); frontier.pop_front()) {
      const Activity& activity = members_.at(frontier.front());
      // A step posts its receives early, so one that computes is not held up by them yet.
      if (!activity.doing.empty()) continue;
      for (const auto& [peer, wait] : activity.waits) visit(peer, &wait);
    }
    return reached;
  }

  // Each waits for the next, and the last for the first. Empty if there is none.
  std::vector<int> FindCycle() const {
    std::set<int> seen;
    std::vector<int> path;
    for (const int rank : late_) {
      if (ExtendToCycle(rank, path, seen)) break;
    }
    return path;
  }

  bool ExtendToCycle(int rank, std::vector<int>& path, std::set<int>& seen) const {
    if (const auto start = std::ranges::find(path, rank); start != path.end()) {
      path.erase(path.begin(), start);
      return true;
    }
    if (!members_.contains(rank) || !seen.insert(rank).second) return false;
    path.push_back(rank);
    for (const auto& [peer, wait] : members_.at(rank).waits) {
      if (ExtendToCycle(peer, path, seen)) return true;
    }
    path.pop_back();
    return false;
  }

  std::string DescribeCycle(const std::vector<int>& cycle) const {
    std::string text = absl::StrCat(Name({cycle[0]}), " waits for ");
    for (size_t i = 1; i < cycle.size(); ++i) {
      if (i == kLinksOfCycle && i + 1 < cycle.size()) {
        absl::StrAppend(&text, "a chain of ", cycle.size() - i, " more, which waits for ");
        break;
      }
      absl::StrAppend(&text, Name({cycle[i]}), ", which waits for ");
    }
    return text + Name({cycle[0]});
  }

  std::string Clauses(const Groups<Predicate>& groups, size_t limit, bool with_address) const {
    std::vector<std::string> clauses;
    size_t left_out = 0;
    for (const auto& [predicate, ranks] : groups.all()) {
      if (clauses.size() == limit) {
        left_out += ranks.size();
        continue;
      }
      const bool is_one = ranks.size() == 1;
      const std::string_view verb = is_one ? " is " : " are ";
      clauses.push_back(
          absl::StrCat(is_one && with_address ? naming_.describe(ranks[0]) : Name(ranks),
                       predicate.follows_is ? verb : " ", predicate.text));
    }
    if (left_out > 0) clauses.push_back(absl::StrCat("and so on for ", left_out, " more"));
    return absl::StrJoin(clauses, "; ");
  }

  // "rank 2", "ranks 0, 1, 3-31" or "the client". `ranks` are in ascending order.
  std::string Name(const std::vector<int>& ranks) const {
    if (ranks.size() == 1) {
      return members_.contains(ranks[0]) ? absl::StrCat(naming_.noun, " ", ranks[0])
                                         : naming_.describe(ranks[0]);
    }
    std::vector<std::string> runs;
    size_t first = 0;
    while (first < ranks.size() && runs.size() < kRunsOfRanks) {
      size_t last = first;
      while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
      if (last == first + 1) last = first;
      runs.push_back(last == first ? absl::StrCat(ranks[first])
                                   : absl::StrCat(ranks[first], "-", ranks[last]));
      first = last + 1;
    }
    return absl::StrCat(
        naming_.noun, "s ", absl::StrJoin(runs, ", "),
        first < ranks.size() ? absl::StrCat(" and ", ranks.size() - first, " more") : "");
  }

  const Activities& members_;
  const std::span<const int> late_;
  const Naming& naming_;
};

}  // namespace

std::string ExplainDelay(const Activities& members, std::span<const int> late,
                         const Naming& naming) {
  return Explanation(members, late, naming).Write();
}

std::string DescribeActivity(const Activity& activity, const Naming& naming) {
  return Explanation({}, {}, naming).Describe(activity).text;
}

}  // namespace weft::internal
