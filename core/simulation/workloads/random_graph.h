#ifndef CORE_SIMULATION_WORKLOADS_RANDOM_GRAPH_H_
#define CORE_SIMULATION_WORKLOADS_RANDOM_GRAPH_H_

#include <array>
#include <cstdint>
#include <vector>

#include "core/session/graph_builder.h"
#include "core/simulation/trial.h"

namespace weft::simulation {

// A graph from inputs "x0" and "x1" to some outputs, all float32 [rows, columns], with edges
// between stages in every direction. It evaluates itself without the library.
class RandomGraph {
 public:
  // Inputs up to this size keep every value exact.
  static constexpr float kLargestInput = 2000;

  RandomGraph(Dice& dice, int stages);

  int64_t columns() const { return columns_; }
  const PlanOptions& placement() const { return placement_; }
  Model Build() const;
  std::vector<Values> Evaluate(const std::array<Values, 2>& inputs) const;

 private:
  enum class Op : uint8_t { kAdd, kSub, kMax, kNeg, kIdentity, kScale, kRotate, kCount };

  // Its operands are numbers of values: the two inputs, and then each node's.
  struct Node {
    Op op;
    int left;
    int right;  // The same, if it takes one.
  };

  float Apply(Op op, const Values& left, const Values& right, int64_t index) const;

  int64_t columns_;
  Values scale_;  // One for each column.
  std::vector<Node> nodes_;
  std::vector<int> outputs_;
  PlanOptions placement_;
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_WORKLOADS_RANDOM_GRAPH_H_
