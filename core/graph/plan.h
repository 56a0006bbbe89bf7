#ifndef CORE_GRAPH_PLAN_H_
#define CORE_GRAPH_PLAN_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/tensor/shape.h"

namespace weft {

// What guides the cutting of a model into stages. Sizes here only steer the cut: a session runs
// inputs of any size that the model allows.
struct PlanOptions {
  // The shapes of typical inputs, by name.
  std::map<std::string, Shape> input_shapes;
  // Sizes for the model's named dimensions. They take precedence over `input_shapes`.
  std::map<std::string, int64_t> dims;
  // The stage for a node, by name. A '*' in the name matches any text; an exact name wins over a
  // pattern, and a longer pattern over a shorter one.
  std::map<std::string, int> pins;
  // Inputs that are fed an output of the step before, as a decoder's cache is: the output's name,
  // by the input's. Each pair shares a stage. Pairs with the exporters' usual names need no entry.
  std::map<std::string, std::string> feedback;
};

// How a model is cut. Costs and byte counts are estimates for the planned sizes.
struct Plan {
  // A node that runs on the CPU, in a stage that has a GPU.
  struct HostNode {
    std::string name;
    std::string op;
    // Whether it only works out shapes. Otherwise the GPU has no kernel for it.
    bool is_shape_arithmetic = false;
  };
  // A value that each step copies between the host and the GPU.
  struct Copy {
    std::string value;
    bool to_device = false;
  };
  struct Stage {
    std::vector<std::string> nodes;
    uint64_t weight_bytes = 0;
    uint64_t activation_bytes = 0;  // The most that one step holds at once.
    double cost = 0;                // Roughly in floating-point operations.
    // Unless this is the CPU, all nodes but `host_nodes` run on it, or are folded at load.
    std::string device = "cpu";
    std::vector<HostNode> host_nodes;
    std::vector<Copy> copies;
  };
  struct Edge {
    std::string value;
    int from = 0;  // Stages.
    int to = 0;
    uint64_t bytes = 0;
  };

  std::vector<Stage> stages;
  std::vector<Edge> edges;
  // One sentence for each size that had to be guessed, for people to read.
  std::vector<std::string> assumptions;
};

}  // namespace weft

#endif  // CORE_GRAPH_PLAN_H_
