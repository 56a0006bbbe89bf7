// What a gradient rule knows about its node, and what it writes with.

#ifndef CORE_GRAPH_GRADIENTS_BACKWARD_H_
#define CORE_GRAPH_GRADIENTS_BACKWARD_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/emitter.h"
#include "core/graph/graph.h"

namespace weft::gradients {

// Unset if even the rank is unknown.
using Dims = std::optional<std::vector<Dim>>;

// Whether they are equal in every step. As in ONNX, dimensions with one name have one size.
bool SameSize(const Dim& a, const Dim& b);

// An Emitter that is turned to one forward node after another. In rules, x is an input of that
// node, y its output and dy the gradient of y.
class Backward : public Emitter {
 public:
  // `varies` tells which of the graph's values depend on those that gradients are wanted for.
  Backward(Graph& graph, std::vector<bool> varies);

  // `output_gradients` has kNoValue for each output that no gradient reaches.
  void TurnTo(Node node, std::vector<ValueId> output_gradients);

  // Why the node's rule gave up, if it did.
  const std::string& refusal() const { return refusal_; }

  // Whether the node is one that ShapeOf added, and so belongs to the forward pass.
  bool IsForwardShape(const Node& node) const;

  // Records that `gradient` has the type and shape of `of`, which inference often cannot tell.
  void Declare(ValueId gradient, ValueId of);

  // The node.

  const Node& node() const { return node_; }
  // kNoValue if it is left out.
  ValueId x(int index = 0) const;
  ValueId y() const { return node_.outputs[0]; }
  ValueId dy(int index = 0) const { return output_gradients_[index]; }

  template <typename T>
  T Get(std::string_view attribute, T fallback) const {
    const T* value = node_.attributes.Find<T>(attribute);
    return value != nullptr ? *value : fallback;
  }

  // A list that is the attribute `name` in older opsets and the input `index` in newer ones.
  // kNoValue if it is neither.
  ValueId ListArgument(std::string_view name, int index);

  // Gives up on a form of the operator. `why` follows its name, as in "Pad with mode wrap".
  ValueId Refuse(std::string why);

  // What `make` returned when the first of the node's inputs asked. A rule may share one value.
  ValueId Shared(absl::FunctionRef<ValueId()> make);

  // What is known of values.

  // float32 if it is unknown.
  DType TypeOf(ValueId id) const;
  Dims DimsOf(ValueId id) const;
  // -1 if it is unknown.
  int RankOf(ValueId id) const;
  std::optional<int64_t> FixedSize(ValueId id, int64_t axis) const;
  // The elements of a constant int64 tensor.
  std::optional<Shape> ConstantInts(ValueId id) const;
  // The value of a float32 scalar that no training changes.
  std::optional<float> ConstantFloat(ValueId id) const;
  // A copy of the node that makes the value, if it is ONNX's `op` and in this node's stage.
  std::optional<Node> Producer(ValueId id, std::string_view op) const;

  // Writing.

  // A scalar of dy's type.
  ValueId Number(double value);
  ValueId Cast(ValueId id, DType to);
  ValueId Add(ValueId a, ValueId b) { return Op("Add", {a, b}); }
  ValueId Sub(ValueId a, ValueId b) { return Op("Sub", {a, b}); }
  ValueId Mul(ValueId a, ValueId b) { return Op("Mul", {a, b}); }
  ValueId Div(ValueId a, ValueId b) { return Op("Div", {a, b}); }
  ValueId Scale(ValueId id, double factor) { return factor == 1 ? id : Mul(id, Number(factor)); }
  // `id` where `condition` holds, and otherwise 0.
  ValueId Mask(ValueId condition, ValueId id) { return Op("Where", {condition, id, Number(0)}); }

  // The shape of a forward value, without keeping that value for the backward pass.
  ValueId ShapeOf(ValueId id);
  // Its size along one axis, as a list of one.
  ValueId SizeOf(ValueId id, int64_t axis);
  ValueId FullLike(ValueId id, double value);
  ValueId Reshape(ValueId id, ValueId shape);
  ValueId ReshapeLike(ValueId id, ValueId forward);

  // One of the operators in gradient_ops.h, whose result has the shape `dims` and dy's type.
  ValueId Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                 Dims dims);

 private:
  const Node* ProducerOf(ValueId id) const;

  Graph& graph_;
  const std::vector<bool> varies_;  // By forward value.
  std::vector<int> producers_;      // Likewise; -1 for none.
  const size_t forward_nodes_;
  std::map<std::pair<ValueId, std::optional<int>>, ValueId> shapes_;  // By value and stage.

  Node node_;
  std::vector<ValueId> output_gradients_;
  DType dtype_ = DType::kFloat32;
  ValueId shared_ = kNoValue;
  std::string refusal_;
};

}  // namespace weft::gradients

#endif  // CORE_GRAPH_GRADIENTS_BACKWARD_H_
