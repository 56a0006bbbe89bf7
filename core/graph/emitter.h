// Appends nodes to a graph, for passes that write computations of their own.
//
//   Emitter emit(graph);
//   emit.SetScope("loss", stage);
//   const ValueId error = emit.Op("Sub", {output, target});
//   const ValueId loss = emit.Op("ReduceMean", {emit.Op("Mul", {error, error})}, {{"keepdims",
//   0}});

#ifndef CORE_GRAPH_EMITTER_H_
#define CORE_GRAPH_EMITTER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/graph/graph.h"

namespace weft {

// What it adds has a name that nothing else in the graph has, and the type and shape that ONNX
// infers. It checks nothing: an invalid node fails when it is compiled or run.
//
// Each call may move the graph's values and nodes, so hold ids and not references.
class Emitter {
 public:
  // The version of ONNX's domain by which the nodes of Op are read.
  static constexpr int kOpset = 21;

  // `graph` must outlive this.
  explicit Emitter(Graph& graph);

  // Later nodes are named "`prefix`/Op", and have this `pipeline_stage`.
  void SetScope(std::string prefix, std::optional<int> stage = std::nullopt);

  // Adds a node of ONNX's domain, and returns its one output.
  ValueId Op(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});

  // The same in the internal domain, where nothing is inferred. The name in `result` is ignored.
  ValueId Internal(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                   ValueInfo result);

  // Adds any node, giving it a name, a stage and `outputs` new outputs, which it returns.
  std::vector<ValueId> Emit(Node node, int outputs);

  // Adds an input to the graph. It gets a suffix if its name is taken.
  ValueId Input(ValueInfo info);

  // Weights. Equal ones of at most Weight::kSmallBytes are one value.
  ValueId Constant(Tensor tensor);
  ValueId Float(float value) { return Constant(Tensor::Scalar(value)); }
  ValueId Int(int64_t value) { return Constant(Tensor::Scalar(value)); }
  ValueId Ints(const Shape& values);

 private:
  class Names {
   public:
    void Reserve(const std::string& name) { next_suffix_.emplace(name, 1); }
    std::string Invent(const std::string& wanted);

   private:
    std::unordered_map<std::string, int> next_suffix_;
  };

  ValueId AddValue(ValueInfo info);

  Graph& graph_;
  std::string prefix_ = "weft";
  std::optional<int> stage_;
  Names node_names_;
  Names value_names_;
  std::map<std::string, ValueId> constants_;  // By type and bytes.
};

}  // namespace weft

#endif  // CORE_GRAPH_EMITTER_H_
