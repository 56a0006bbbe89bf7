#include "core/graph/placement/schedule.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace weft::placement {
namespace {

// Orders nodes depth first from the graph's ends, so that a branch is finished before the next is
// begun, whatever order the file had.
class Orderer {
 public:
  Orderer(const Graph& graph, const Schedule& schedule, const std::vector<int>& nodes)
      : graph_(graph),
        needs_(graph.nodes.size()),
        shape_readers_(graph.values.size()),
        placed_(graph.nodes.size()) {
    std::vector<int> depths(graph.nodes.size());
    std::vector<bool> is_needed(graph.nodes.size());
    const auto depth = [&](int node) { return depths[node]; };
    for (const int node : nodes) {
      for (const ValueId id : graph.nodes[node].inputs) {
        const int source = schedule.SourceOf(id);
        if (source == kNone) continue;
        needs_[node].push_back(source);
        is_needed[source] = true;
        depths[node] = std::max(depths[node], depths[source] + 1);
      }
      // The deepest operand is taken first, from the back: a shallow one would wait long.
      std::ranges::reverse(needs_[node]);
      std::ranges::stable_sort(needs_[node], std::less<>(), depth);
      if (ReadsOnlyShape(graph.nodes[node])) {
        shape_readers_[graph.nodes[node].inputs[0]].push_back(node);
      }
    }
    for (const int node : nodes) {
      if (!is_needed[node]) ends_.push_back(node);
    }
    std::ranges::stable_sort(ends_, std::less<>(), depth);
  }

  std::vector<int> Run() && {
    std::vector<int> stack(ends_.rbegin(), ends_.rend());
    while (!stack.empty()) {
      const int node = stack.back();
      if (placed_[node]) {
        stack.pop_back();
      } else if (needs_[node].empty()) {
        Place(node);
      } else {
        stack.push_back(needs_[node].back());
        needs_[node].pop_back();
      }
    }
    return std::move(order_);
  }

 private:
  // Places a node, and then those that read the shapes of the graph inputs that it reads.
  void Place(int node) {
    PlaceWithFollowers(node);
    for (const ValueId id : graph_.nodes[node].inputs) {
      for (const int reader : TakeShapeReaders(id)) PlaceWithFollowers(reader);
    }
  }

  void PlaceWithFollowers(int node) {
    if (placed_[node]) return;
    order_.push_back(node);
    for (size_t next = order_.size() - 1; next < order_.size(); ++next) {
      placed_[order_[next]] = true;
      for (const ValueId id : graph_.nodes[order_[next]].outputs) {
        for (const int reader : TakeShapeReaders(id)) order_.push_back(reader);
      }
    }
  }

  std::vector<int> TakeShapeReaders(ValueId id) {
    return id == kNoValue ? std::vector<int>() : std::exchange(shape_readers_[id], {});
  }

  const Graph& graph_;
  std::vector<std::vector<int>> needs_;          // By node: the sources still to visit.
  std::vector<std::vector<int>> shape_readers_;  // By value: those still to place.
  std::vector<bool> placed_;
  std::vector<int> ends_;
  std::vector<int> order_;
};

}  // namespace

bool ReadsOnlyShape(const Node& node) {
  return (node.Is("Shape") || node.Is("Size")) && node.inputs.size() == 1 &&
         node.inputs[0] != kNoValue;
}

Schedule::Schedule(const Graph& graph, const KernelCatalog& kernels)
    : leaders(graph.nodes.size(), kNone),
      producers(graph.values.size(), kNone),
      is_constant(graph.values.size()) {
  for (size_t id = 0; id < graph.values.size(); ++id) {
    is_constant[id] = graph.values[id].weight.has_value();
  }
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<bool> is_pure(count);
  std::vector<bool> folds(count);
  for (int index = 0; index < count; ++index) {
    const Node& node = graph.nodes[index];
    is_pure[index] = kernels.is_pure(node);
    folds[index] = is_pure[index] && std::ranges::all_of(node.inputs, [&](ValueId id) {
                     return id == kNoValue || is_constant[id];
                   });
    for (const ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      producers[id] = index;
      is_constant[id] = folds[index];
    }
    if (ReadsOnlyShape(node)) leaders[index] = SourceOf(node.inputs[0]);
  }

  std::vector<bool> is_needed(count);
  const auto need = [&](ValueId id) {
    if (SourceOf(id) != kNone) is_needed[SourceOf(id)] = true;
  };
  std::ranges::for_each(graph.outputs, need);
  std::vector<int> running;
  for (int index = count - 1; index >= 0; --index) {
    if (is_pure[index] && !is_needed[index]) continue;
    running.push_back(index);
    std::ranges::for_each(graph.nodes[index].inputs, need);
  }
  std::ranges::reverse(running);
  order = Orderer(graph, *this, running).Run();
}

void ConstantSet::Clear() {
  ++generation_;
  bytes_ = 0;
}

void ConstantSet::Add(ValueId id, std::vector<int>* nodes) {
  const auto is_new = [&](ValueId value) {
    return value != kNoValue && schedule_.is_constant[value] && added_in_[value] != generation_;
  };
  if (is_new(id)) pending_.push_back(id);
  while (!pending_.empty()) {
    const ValueId value = pending_.back();
    pending_.pop_back();
    if (!is_new(value)) continue;
    added_in_[value] = generation_;
    const int producer = schedule_.producers[value];
    if (producer == kNone) {
      bytes_ += sizes_.bytes(value);
      continue;
    }
    if (nodes != nullptr) nodes->push_back(producer);
    uint64_t read = 0;
    uint64_t written = 0;
    for (const ValueId input : graph_.nodes[producer].inputs) {
      read += sizes_.bytes(input);
      pending_.push_back(input);
    }
    for (const ValueId output : graph_.nodes[producer].outputs) {
      written += sizes_.bytes(output);
      if (output != kNoValue) added_in_[output] = generation_;
    }
    // Quantised weights are not folded.
    if (!graph_.nodes[producer].Is("DequantizeLinear")) bytes_ += written - std::min(read, written);
  }
}

}  // namespace weft::placement
