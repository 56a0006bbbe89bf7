#include "core/graph/placement/knots.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/match.h"

namespace weft::placement {
namespace {

// Disjoint sets of caches.
class Unions {
 public:
  explicit Unions(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  int Find(int cache) {
    while (parents_[cache] != cache) cache = parents_[cache] = parents_[parents_[cache]];
    return cache;
  }

  // Adds `cache`, if it is one, to `set`, which may be kNone so far.
  void Join(int& set, int cache) {
    if (cache == kNone) return;
    if (set == kNone) set = cache;
    const int root = Find(set);
    parents_[Find(cache)] = root;
  }

 private:
  std::vector<int> parents_;
};

bool IsProduct(const Node& node) {
  return absl::StrContains(node.op, "MatMul") || absl::StrContains(node.op, "Conv") ||
         node.Is("Gemm") || node.Is("Einsum") || node.Is("LSTM") || node.Is("GRU") ||
         node.Is("RNN");
}

// Whether an output of a node that reads a cache still has an element for each cached position.
// `carried` is the cache of each such value so far.
bool PassesOn(const Node& node, size_t output, const Schedule& schedule,
              const std::vector<int>& carried) {
  if (ReadsOnlyShape(node)) return false;
  if (node.op.ends_with("Attention")) return output > 0;
  if (!IsProduct(node) || node.inputs.size() < 2) return true;
  // Queries times keys do. Scores times values sum the positions away, and a product with a weight
  // is taken to begin the next part of the network.
  const ValueId left = node.inputs[0];
  const ValueId right = node.inputs[1];
  if (left == kNoValue || right == kNoValue) return false;
  return !schedule.is_constant[left] && !schedule.is_constant[right] &&
         (carried[left] == kNone || carried[right] == kNone);
}

}  // namespace

Knots::Knots(const Graph& graph, const Schedule& schedule, std::span<const Cache> caches)
    : anchors(graph.nodes.size(), kNone),
      is_loose(graph.nodes.size()),
      is_cache(graph.values.size()),
      has_caches(!caches.empty()) {
  Unions unions(caches.size());
  std::vector<int> carried(graph.values.size(), kNone);
  std::vector<int> sets(graph.nodes.size(), kNone);
  for (int cache = 0; cache < std::ssize(caches); ++cache) {
    is_cache[caches[cache].input] = true;
    carried[caches[cache].input] = cache;
  }
  for (int cache = 0; cache < std::ssize(caches); ++cache) {
    const ValueId output = caches[cache].output;
    if (const int source = schedule.SourceOf(output); source != kNone) {
      unions.Join(sets[source], cache);
    } else if (output != kNoValue && !schedule.is_constant[output]) {
      unions.Join(carried[output], cache);  // It is an input too.
    }
  }

  const auto is_at_hand = [&](ValueId id) {
    if (id == kNoValue || schedule.is_constant[id] || is_cache[id]) return true;
    return carried[id] != kNone && schedule.SourceOf(id) != kNone &&
           is_loose[schedule.SourceOf(id)];
  };
  for (const int index : schedule.order) {
    const Node& node = graph.nodes[index];
    int read = kNone;
    for (const ValueId id : node.inputs) unions.Join(read, id == kNoValue ? kNone : carried[id]);
    unions.Join(sets[index], read);
    is_loose[index] = (read != kNone && std::ranges::all_of(node.inputs, is_at_hand)) ||
                      (ReadsOnlyShape(node) && schedule.leaders[index] == kNone);
    for (size_t i = 0; read != kNone && i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNoValue && PassesOn(node, i, schedule, carried)) {
        carried[node.outputs[i]] = read;
      }
    }
  }

  std::vector<int> anchor_of_set(caches.size(), kNone);
  // If all of a knot's nodes are loose, one must stand for it.
  for (const bool may_be_loose : {false, true}) {
    for (const int index : schedule.order) {
      if (sets[index] == kNone || is_loose[index] != may_be_loose) continue;
      int& anchor = anchor_of_set[unions.Find(sets[index])];
      if (anchor == kNone) {
        anchor = index;
        is_loose[index] = false;
      }
      anchors[index] = anchor;
    }
  }
}

}  // namespace weft::placement
