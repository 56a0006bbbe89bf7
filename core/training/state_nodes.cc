#include "core/training/state_nodes.h"

#include "core/base/status.h"
#include "core/executor/state_ops.h"

namespace weft::internal {

Node StateNode(std::string_view op, const StateKey& key, ValueId input, ValueId output, int stage) {
  Node node{
      .name = absl::StrCat(op, " ", key.name),
      .op = std::string(op),
      .domain = std::string(kStateDomain),
      .opset = 1,
      .attributes = {{kStateScope, static_cast<int64_t>(key.scope)}, {kStateName, key.name}},
      .pipeline_stage = stage,
  };
  if (input != kNoValue) node.inputs = {input};
  if (output != kNoValue) node.outputs = {output};
  // Variables and sums live on the GPU. What is saved stays where it is.
  if (input != kNoValue && op != state_op::kSave) node.attributes.Set(kWantsDevice, int64_t{1});
  return node;
}

Node CheckGradientNode(const std::string& name, ValueId gradient, ValueId shape, int stage) {
  Node node = StateNode(state_op::kCheckGradient, {.name = name}, kNoValue, kNoValue, stage);
  node.inputs = {gradient, shape};
  return node;
}

absl::Status CheckGradientType(std::string_view name, const Tensor& gradient, const Shape& shape) {
  if (gradient.dtype() == DType::kFloat32 && gradient.shape() == shape) return absl::OkStatus();
  if (name.empty()) {
    return InvalidArgument("one output was given gradients of ", FormatType(DType::kFloat32, shape),
                           " and of ", gradient.type_string());
  }
  return InvalidArgument("the gradient of \"", name, "\" is ", gradient.type_string(),
                         ", but the output is ", FormatType(DType::kFloat32, shape));
}

}  // namespace weft::internal
