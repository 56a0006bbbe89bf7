#ifndef CORE_SESSION_GRAPH_BUILDER_H_
#define CORE_SESSION_GRAPH_BUILDER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/attributes.h"
#include "core/session/model.h"

namespace weft {

// Makes a Model in code, from ONNX's operators and your own.
//
//   GraphBuilder builder;
//   auto x = builder.Input("x", DType::kFloat32, {"batch", 4});
//   builder.Output("y", builder.Op("Relu", {x}));
//   absl::StatusOr<Model> model = builder.Build();
//
// Mistakes are reported by Build. Not thread-safe.
class GraphBuilder {
 public:
  // A value of the graph. A default-constructed one is an optional input that is left out.
  class Value {
   public:
    Value() = default;

   private:
    friend class GraphBuilder;
    Value(const Graph* graph, int id) : graph_(graph), id_(id) {}
    const Graph* graph_ = nullptr;
    int id_ = -1;
  };

  struct NodeOptions {
    std::string name;    // For errors and pins. Empty: one is made up.
    std::string domain;  // Empty for ONNX's operators. Others are taken at version 1.
    // Ascending stages go to workers in order. Unset: placement decides.
    std::optional<int> stage;
  };

  // ONNX's operators have the meaning that they have in `opset`.
  explicit GraphBuilder(int opset = 21);
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  // `shape` is empty for a scalar.
  Value Input(std::string name, DType dtype, std::vector<Dim> shape);
  Value InputOfAnyShape(std::string name, DType dtype);
  Value Constant(Tensor tensor);
  // A constant with a name, as an ONNX file's weights are. Training may change it.
  Value Initializer(std::string name, Tensor tensor);

  // Adds a node with one output.
  Value Op(std::string op, const std::vector<Value>& inputs, Attributes attributes = {},
           NodeOptions options = {});
  std::vector<Value> OpWithOutputs(int outputs, std::string op, const std::vector<Value>& inputs,
                                   Attributes attributes = {}, NodeOptions options = {});

  void Output(std::string name, Value value);

  // Null `kernels` are the built-in ones.
  absl::StatusOr<Model> Build(std::shared_ptr<const KernelRegistry> kernels = nullptr) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft

#endif  // CORE_SESSION_GRAPH_BUILDER_H_
