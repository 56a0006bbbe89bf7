#include "tools/weft/picture/bundles.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace weft::cli {
namespace {

// The stages beside which one stage's bundles run.
struct Stretch {
  bool Overlaps(const Stretch& other) const { return first <= other.last && other.first <= last; }

  int from = 0;
  int first = 0;
  int last = 0;
};

// By source. Short stretches get the inner lanes, so that one inside another crosses nothing.
std::map<int, int> AssignLanes(const std::vector<Bundle>& bundles) {
  std::vector<Stretch> stretches;
  for (const Bundle& bundle : bundles) {
    if (!bundle.skips()) continue;
    if (stretches.empty() || stretches.back().from != bundle.from) {
      stretches.push_back({bundle.from, bundle.from, bundle.from});
    }
    stretches.back().first = std::min(stretches.back().first, bundle.to);
    stretches.back().last = std::max(stretches.back().last, bundle.to);
  }
  std::ranges::stable_sort(stretches, {}, [](const Stretch& s) { return s.last - s.first; });

  std::vector<std::vector<Stretch>> lanes;
  std::map<int, int> lane_of;
  for (const Stretch& stretch : stretches) {
    const auto is_free = [&](const std::vector<Stretch>& lane) {
      return std::ranges::none_of(lane, std::bind_front(&Stretch::Overlaps, stretch));
    };
    const auto lane = static_cast<int>(std::ranges::find_if(lanes, is_free) - lanes.begin());
    if (lane == std::ssize(lanes)) lanes.emplace_back();
    lanes[lane].push_back(stretch);
    lane_of[stretch.from] = lane;
  }
  return lane_of;
}

}  // namespace

std::vector<Bundle> BundleEdges(const Plan& plan) {
  std::map<std::pair<int, int>, std::vector<Plan::Edge>> by_ends;
  for (const Plan::Edge& edge : plan.edges) by_ends[{edge.from, edge.to}].push_back(edge);

  std::vector<Bundle> bundles;
  for (auto& [ends, edges] : by_ends) {
    std::ranges::stable_sort(edges, std::greater(), &Plan::Edge::bytes);
    uint64_t bytes = 0;
    // --dim can make sizes whose sum does not fit.
    for (const Plan::Edge& edge : edges) bytes += std::min(edge.bytes, UINT64_MAX - bytes);
    bundles.push_back({ends.first, ends.second, bytes, std::move(edges)});
  }
  const std::map<int, int> lanes = AssignLanes(bundles);
  for (Bundle& bundle : bundles) {
    if (bundle.skips()) bundle.lane = lanes.at(bundle.from);
  }
  std::ranges::stable_sort(bundles, {}, [](const Bundle& b) { return std::pair(b.to, b.lane); });
  return bundles;
}

}  // namespace weft::cli
