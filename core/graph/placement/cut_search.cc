#include "core/graph/placement/cut_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <string_view>

namespace weft::placement {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A stage scores the square of its cost over the mean, and a cut this much times the logarithm of
// its own. So halving a cut is worth moving it by up to 15% of a stage, until it costs so small a
// share of a stage that it may as well be free.
constexpr double kCutWeight = 0.07;
constexpr double kFreeShare = 0.001;
// For the stages below the slowest.
constexpr double kSlackBalanceWeight = 0.3;
// A stage also pays for the share by which it falls short of this load. Otherwise the cheapest cuts
// would win by leaving workers nearly idle, and their memory unused.
constexpr double kLowLoad = 0.5;
constexpr double kRoundingError = 1e-9;

// Fusion runs later, on each stage. A value that goes straight into one of these, and dies within a
// few nodes, is likely to be inside a fused kernel, so a cut there counts its bytes several times.
constexpr auto kFusedWithProducer =
    std::to_array<std::string_view>({"Add",         "BatchNormalization",
                                     "Clip",        "Div",
                                     "Erf",         "Gelu",
                                     "HardSigmoid", "HardSwish",
                                     "IsNaN",       "LayerNormalization",
                                     "LeakyRelu",   "Mul",
                                     "Pow",         "ReduceMean",
                                     "Relu",        "Sigmoid",
                                     "Softmax",     "Sqrt",
                                     "Sub",         "Tanh",
                                     "Where"});
constexpr int kFusionReach = 9;
constexpr uint64_t kFusionPenalty = 2;

// The search is quadratic in the places where it may cut, so a long schedule offers only the best
// place in each of this many parts.
constexpr int kParts = 384;

// A sum over ranges of positions, built in linear time.
class RangeSums {
 public:
  explicit RangeSums(int positions) : steps_(positions + 2) {}
  void Add(int first, int last, uint64_t amount) {
    if (first > last) return;
    steps_[first] += amount;
    steps_[last + 1] -= amount;
  }
  std::vector<uint64_t> Totals() && {
    std::partial_sum(steps_.begin(), steps_.end(), steps_.begin());
    return std::move(steps_);
  }

 private:
  std::vector<uint64_t> steps_;
};

// Position p is the schedule's node p, or the cut just before it.
class CutSearch {
 public:
  CutSearch(const Problem& problem, std::span<const int> pins)
      : problem_(problem),
        order_(problem.schedule.order),
        length_(static_cast<int>(order_.size())),
        stages_(problem.stages()),
        pins_(pins),
        is_limited_(std::ranges::any_of(problem.memory_limits, [](uint64_t n) { return n > 0; })),
        constants_(problem.graph, problem.schedule, problem.sizes) {
    FindCuttablePlaces();
    MeasureNodes();
    MeasureValues();
    ChooseCandidates();
  }

  std::vector<int> Solve() {
    std::optional<std::vector<int>> bounds = Minimize([&](double sum, int stage, const Run& run) {
      return sum + Score(stage, run, /*balance_weight=*/1);
    });
    if (bounds) {
      // The slowest stage sets the pace. Below it, a cheap cut is worth more than an even one.
      double slowest = 0;
      for (int stage = 0; stage < stages_; ++stage) {
        slowest = std::max(slowest, Load(stage, {(*bounds)[stage], (*bounds)[stage + 1]}));
      }
      bounds = Minimize([&](double sum, int stage, const Run& run) {
        if (Load(stage, run) > slowest * (1 + kRoundingError)) return kInfinity;
        return sum + Score(stage, run, kSlackBalanceWeight);
      });
    } else {
      bounds = Minimize([&](double fullest, int stage, const Run& run) {
        return std::max(fullest, Fullness(stage, run));
      });
    }
    std::vector<int> stages(problem_.graph.nodes.size(), kNone);
    for (int stage = 0; stage < stages_; ++stage) {
      for (int p = (*bounds)[stage]; p < (*bounds)[stage + 1]; ++p) {
        const int node = order_[p];
        stages[node] = pins_[node] == kNone ? stage : pins_[node];
      }
    }
    return stages;
  }

 private:
  // The positions [begin, end), with what they would ask of a stage.
  struct Run {
    uint64_t memory() const { return constant_bytes + cache_bytes + peak_live_bytes; }

    int begin = 0;
    int end = 0;
    uint64_t constant_bytes = 0;
    uint64_t cache_bytes = 0;
    uint64_t finished_output_bytes = 0;
    uint64_t peak_live_bytes = 0;
  };

  const Node& NodeAt(int p) const { return problem_.graph.nodes[order_[p]]; }
  // A loose node that goes with its knot should not draw a cut towards itself.
  int PinAt(int p) const { return HomeOf(p) == p ? pins_[order_[p]] : kNone; }
  bool HasLeader(int p) const { return problem_.schedule.leaders[order_[p]] != kNone; }
  bool IsLoose(int p) const { return problem_.knots.is_loose[order_[p]]; }
  bool CanCut(int p) const { return p == length_ || (!HasLeader(p) && knots_across_[p] == 0); }

  // Where the node will in effect run: a loose one goes with its knot.
  int HomeOf(int p) const {
    const int anchor = problem_.knots.anchors[order_[p]];
    return IsLoose(p) && anchor != kNone ? positions_[anchor] : p;
  }

  void FindCuttablePlaces() {
    positions_.resize(problem_.graph.nodes.size());
    for (int p = 0; p < length_; ++p) positions_[order_[p]] = p;
    RangeSums across(length_);
    for (int p = 0; p < length_; ++p) {
      const int anchor = problem_.knots.anchors[order_[p]];
      if (anchor != kNone && !IsLoose(p)) across.Add(positions_[anchor] + 1, p, 1);
    }
    knots_across_ = std::move(across).Totals();
  }

  void MeasureNodes() {
    pinned_cost_.assign(stages_, 0);
    pinned_positions_.resize(stages_);
    free_cost_before_.assign(length_ + 1, 0);
    free_before_.assign(length_ + 1, 0);
    settled_before_.assign(length_ + 1, 0);
    double total = 0;
    for (int p = 0; p < length_; ++p) {
      const double cost = problem_.costs.NodeCost(NodeAt(p), problem_.sizes);
      const bool is_free = PinAt(p) == kNone;
      total += cost;
      free_cost_before_[p + 1] = free_cost_before_[p] + (is_free ? cost : 0);
      free_before_[p + 1] = free_before_[p] + (is_free ? 1 : 0);
      settled_before_[p + 1] = settled_before_[p] + (is_free && !IsLoose(p) ? 1 : 0);
      if (is_free) continue;
      pinned_cost_[PinAt(p)] += cost;
      pinned_positions_[PinAt(p)].push_back(p);
    }
    mean_cost_ = total > 0 ? total / stages_ : 1;
  }

  void MeasureValues() {
    struct Life {
      int born = kNone;  // A graph input is born with its first reader.
      int first_use = kNone;
      int last_use = kNone;
    };
    const Graph& graph = problem_.graph;
    std::vector<Life> lives(graph.values.size());
    for (int p = 0; p < length_; ++p) {
      for (const ValueId id : NodeAt(p).inputs) {
        if (id == kNoValue || problem_.schedule.is_constant[id]) continue;
        if (lives[id].born == kNone) lives[id].born = p;
        if (lives[id].first_use == kNone && !HasLeader(p)) lives[id].first_use = p;
        lives[id].last_use = p;
      }
      for (const ValueId id : NodeAt(p).outputs) {
        if (id != kNoValue) lives[id] = {.born = p, .last_use = p};
      }
    }
    std::vector<bool> is_output(graph.values.size());
    for (const ValueId id : graph.outputs) is_output[id] = true;

    cache_bytes_.assign(length_, 0);
    finished_output_bytes_.assign(length_, 0);
    RangeSums live(length_);
    RangeSums crossing_bytes(length_);
    RangeSums crossing_tensors(length_);
    for (ValueId id = 0; id < std::ssize(lives); ++id) {
      const auto [born, first_use, last_use] = lives[id];
      if (born == kNone) continue;
      const uint64_t bytes = problem_.sizes.bytes(id);
      const int home = HomeOf(born);
      if (problem_.knots.is_cache[id] || (home != born && is_output[id])) {
        cache_bytes_[home] += bytes;
        continue;
      }
      if (home != born) {
        live.Add(home, std::max(home, last_use), bytes);
        continue;
      }
      live.Add(born, last_use, bytes);
      if (is_output[id]) finished_output_bytes_[last_use] += bytes;
      crossing_bytes.Add(born + 1, last_use, bytes);
      crossing_tensors.Add(born + 1, last_use, 1);
      if (first_use != kNone && last_use - born <= kFusionReach &&
          std::ranges::count(kFusedWithProducer, NodeAt(first_use).op) > 0) {
        crossing_bytes.Add(born + 1, last_use, kFusionPenalty * bytes);
      }
    }
    live_bytes_ = std::move(live).Totals();
    const std::vector<uint64_t> bytes = std::move(crossing_bytes).Totals();
    const std::vector<uint64_t> tensors = std::move(crossing_tensors).Totals();
    for (int p = 0; p <= length_; ++p) {
      const double share = problem_.costs.TransferCost(tensors[p], bytes[p]) / mean_cost_;
      cut_scores_.push_back(kCutWeight * std::log1p(share / kFreeShare));
    }
  }

  void ChooseCandidates() {
    candidates_ = {0, length_};
    AddBestOfEachPart([&](int p) { return free_cost_before_[p] / (mean_cost_ * stages_); });
    AddBestOfEachPart([&](int p) { return free_before_[p] / (free_before_[length_] + 1.0); });

    // Cuts that must not be missed: where the pins change, and where each stage is as full as can
    // be.
    int changes = 0;
    for (int p = 0, last = kNone; p < length_ && changes < kParts; ++p) {
      if (PinAt(p) == kNone) continue;
      if (last == kNone || PinAt(last) != PinAt(p)) {
        ++changes;
        candidates_.insert(candidates_.end(), {last + 1, p});
      }
      last = p;
    }
    for (int stage = 0, end = 0; is_limited_ && stage < stages_; ++stage) {
      for (Run run = StartRun(end); run.end < length_;) {
        Extend(run, run.end + 1);
        if (Fullness(stage, run) > 1) break;
        if (CanCut(run.end)) end = run.end;
      }
      candidates_.push_back(end);
    }

    std::erase_if(candidates_, [&](int p) { return !CanCut(p); });
    std::ranges::sort(candidates_);
    candidates_.erase(std::ranges::unique(candidates_).begin(), candidates_.end());
  }

  // `progress` rises from 0 to at most 1 along the schedule.
  void AddBestOfEachPart(auto progress) {
    const int parts = kParts + (4 * stages_);
    int current = kNone;
    for (int p = 1; p < length_; ++p) {
      if (!CanCut(p)) continue;
      const int part = length_ <= 2 * parts ? p : static_cast<int>(progress(p) * parts);
      if (part != current) {
        current = part;
        candidates_.push_back(p);
      } else if (cut_scores_[p] < cut_scores_[candidates_.back()]) {
        candidates_.back() = p;
      }
    }
  }

  // Only the run that was started last may be extended.
  Run StartRun(int begin) {
    constants_.Clear();
    return {.begin = begin, .end = begin};
  }

  void Extend(Run& run, int end) {
    for (int p = run.end; is_limited_ && p < end; ++p) {
      for (const ValueId id : NodeAt(p).inputs) constants_.Add(id);
      run.cache_bytes += cache_bytes_[p];
      run.peak_live_bytes =
          std::max(run.peak_live_bytes, live_bytes_[p] + run.finished_output_bytes);
      run.finished_output_bytes += finished_output_bytes_[p];
    }
    run.constant_bytes = constants_.bytes();
    run.end = end;
  }

  double Fullness(int stage, const Run& run) const {
    const uint64_t limit = problem_.memory_limits[stage];
    return limit == 0 ? 0 : static_cast<double>(run.memory()) / static_cast<double>(limit);
  }

  // The stage's cost over the mean.
  double Load(int stage, const Run& run) const {
    return (pinned_cost_[stage] + free_cost_before_[run.end] - free_cost_before_[run.begin]) /
           mean_cost_;
  }

  double Score(int stage, const Run& run, double balance_weight) const {
    if (Fullness(stage, run) > 1) return kInfinity;
    const double load = Load(stage, run);
    double score =
        (balance_weight * load * load) + (run.end > run.begin ? cut_scores_[run.end] : 0);
    score += std::max(0.0, 1 - (load / kLowLoad));

    // A stray pin outweighs any imbalance, and an empty stage all stray pins.
    const double stray_weight = (4.0 * stages_ * stages_) + 8;
    const std::vector<int>& own = pinned_positions_[stage];
    const int free = free_before_[run.end] - free_before_[run.begin];
    if (const int pinned = run.end - run.begin - free; pinned > 0) {
      const auto at_home =
          std::ranges::lower_bound(own, run.end) - std::ranges::lower_bound(own, run.begin);
      score += stray_weight * static_cast<double>(pinned - at_home);
    }
    // If some must be empty, the last are.
    if (settled_before_[run.end] == settled_before_[run.begin] && own.empty()) {
      score += (stray_weight * (length_ + 1)) + (stages_ - stage);
    }
    return score;
  }

  // The bounds of the runs that minimise `extend(total so far, stage, run)`, if any is finite.
  std::optional<std::vector<int>> Minimize(auto extend) {
    struct Best {
      double total = kInfinity;
      size_t from = 0;
    };
    // best[c][s]: the first s stages end at candidate c.
    std::vector<std::vector<Best>> best(candidates_.size(), std::vector<Best>(stages_ + 1));
    best[0][0].total = 0;
    for (size_t from = 0; from < candidates_.size(); ++from) {
      Run run = StartRun(candidates_[from]);
      bool fits = true;
      for (size_t to = from; fits && to < candidates_.size(); ++to) {
        Extend(run, candidates_[to]);
        fits = false;
        for (int stage = 0; stage < stages_; ++stage) {
          if (best[from][stage].total == kInfinity) continue;
          const double total = extend(best[from][stage].total, stage, run);
          fits = fits || total != kInfinity;
          if (total < best[to][stage + 1].total) best[to][stage + 1] = {total, from};
        }
      }
    }
    size_t candidate = candidates_.size() - 1;
    if (best[candidate][stages_].total == kInfinity) return std::nullopt;
    std::vector<int> bounds(stages_ + 1);
    for (int stage = stages_; stage > 0; --stage) {
      bounds[stage] = candidates_[candidate];
      candidate = best[candidate][stage].from;
    }
    return bounds;
  }

  const Problem& problem_;
  const std::vector<int>& order_;
  const int length_;
  const int stages_;
  const std::span<const int> pins_;
  const bool is_limited_;
  ConstantSet constants_;

  double mean_cost_ = 1;
  std::vector<int> positions_;  // By node.
  // By stage.
  std::vector<double> pinned_cost_;
  std::vector<std::vector<int>> pinned_positions_;
  // By position. A free node is one with no pin.
  std::vector<double> free_cost_before_;
  std::vector<int> free_before_;
  std::vector<int> settled_before_;  // Free, and not loose.
  std::vector<uint64_t> knots_across_;
  std::vector<uint64_t> live_bytes_;             // In all stages, so at least those in any one.
  std::vector<uint64_t> cache_bytes_;            // Which its stage holds for the whole step.
  std::vector<uint64_t> finished_output_bytes_;  // Which it holds, unread, to the step's end.
  std::vector<double> cut_scores_;

  std::vector<int> candidates_;
};

}  // namespace

std::vector<int> SearchCuts(const Problem& problem, std::span<const int> pins) {
  return CutSearch(problem, pins).Solve();
}

}  // namespace weft::placement
