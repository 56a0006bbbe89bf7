// Small graphs made in code, for this folder's tests.

#ifndef CORE_KERNELS_DNN_TESTING_H_
#define CORE_KERNELS_DNN_TESTING_H_

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/executor/evaluate.h"
#include "core/kernels/builtin.h"
#include "core/kernels/testing.h"

namespace weft::testing {

// As after a cut between stages, values have a type but no shape, unless a test gives them one.
struct TestGraph {
  Tensor Random(Shape shape) { return RandomFloats(std::move(shape), random); }

  ValueId Feed(Tensor tensor) {
    graph.inputs.push_back(graph.AddValue({{.dtype = tensor.dtype()}}));
    feeds.push_back(std::move(tensor));
    return graph.inputs.back();
  }
  ValueId Input(Shape shape) { return Feed(Random(std::move(shape))); }

  ValueId Constant(Tensor tensor) {
    return graph.AddValue({{.dtype = tensor.dtype()}, weft::Weight::Of(tensor)});
  }
  ValueId Weight(Shape shape) { return Constant(Random(std::move(shape))); }
  ValueId Scalar(float value) { return Constant(Tensor::Scalar(value)); }

  // Nodes are named after their operator and position: "Add3".
  ValueId operator()(const std::string& op, std::vector<ValueId> inputs,
                     Attributes attributes = {}) {
    const ValueId output =
        graph.AddValue({{.dtype = op == "IsNaN" ? DType::kBool : DType::kFloat32}});
    graph.nodes.push_back({op + std::to_string(graph.nodes.size()),
                           op,
                           "",
                           opset,
                           std::move(inputs),
                           {output},
                           std::move(attributes)});
    return output;
  }

  void Output(ValueId id) { graph.outputs.push_back(id); }

  // The first output.
  absl::StatusOr<Tensor> Run() const {
    WEFT_ASSIGN_OR_RETURN(const auto outputs, EvaluateGraph(BuiltinKernels(), graph, feeds));
    return outputs.front();
  }

  Graph graph;
  std::vector<Tensor> feeds;
  int opset = 20;
  std::mt19937 random{1};
};

using IntList = std::vector<int64_t>;

// Runs `op` with all but its first input as constants, which kernels may pack.
inline absl::StatusOr<Tensor> RunWithWeights(const Op& op, const std::vector<Tensor>& inputs) {
  TestGraph g;
  std::vector<ValueId> ids;
  for (const Tensor& input : inputs) {
    ids.push_back(!input ? kNoValue : ids.empty() ? g.Feed(input) : g.Constant(input));
  }
  g.Output(g(op.op, ids, op.attributes));
  g.graph.nodes.back().domain = op.domain;
  g.graph.values.back().dtype = DType::kUnknown;
  return g.Run();
}

}  // namespace weft::testing

#endif  // CORE_KERNELS_DNN_TESTING_H_
