#include "core/graph/onnx/vendor_ops.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/graph/onnx/schema.h"

namespace weft::onnx_import {
namespace {

// One for every output that the operator can have.
using Outputs = absl::StatusOr<std::vector<Facts>>;

Facts TypeOf(const Facts& facts) { return {facts.dtype, facts.shape}; }

bool IsSet(const Node& node, std::string_view flag) {
  return node.attributes.Get<int64_t>(flag, 0).value_or(0) != 0;
}

// A normalisation's mean or deviation over the axes from `axis` on.
absl::StatusOr<Facts> StatisticOf(const Facts& input, int64_t axis) {
  Facts statistic{DType::kFloat32, input.shape};
  if (!input.shape) return statistic;
  const int64_t rank = std::ssize(*input.shape);
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("its input has ", rank, " dimensions, and so no axis ", axis);
  }
  std::fill(statistic.shape->begin() + (axis < 0 ? axis + rank : axis), statistic.shape->end(), 1);
  return statistic;
}

Outputs ProductOf(DType dtype, std::optional<std::vector<Dim>> a,
                  std::optional<std::vector<Dim>> b) {
  const Facts left{DType::kFloat32, std::move(a)};
  const Facts right{DType::kFloat32, std::move(b)};
  const Node product{.op = "MatMul", .opset = NewestOpset(), .inputs = {0, 1}, .outputs = {2}};
  WEFT_ASSIGN_OR_RETURN(std::vector<Facts> outputs,
                        InferOutputs(product, std::array{&left, &right}));
  outputs[0].dtype = dtype;
  return outputs;
}

Outputs InferActivation(const Node&, InputFacts inputs) { return std::vector{TypeOf(*inputs[0])}; }

Outputs InferNormalization(const Node& node, InputFacts inputs) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, node.attributes.Get<int64_t>("axis", -1));
  WEFT_ASSIGN_OR_RETURN(const Facts statistic, StatisticOf(*inputs[0], axis));
  return std::vector{TypeOf(*inputs[0]), statistic};
}

Outputs InferSkipNormalization(const Node&, InputFacts inputs) {
  WEFT_ASSIGN_OR_RETURN(const Facts statistic, StatisticOf(*inputs[0], -1));
  return std::vector{TypeOf(*inputs[0]), statistic, statistic, TypeOf(*inputs[0])};
}

Outputs InferQuantizedProduct(const Node&, InputFacts inputs) {
  return ProductOf(DType::kFloat32, inputs[0]->shape, inputs[1]->shape);
}

Outputs InferBlockProduct(const Node& node, InputFacts inputs) {
  WEFT_ASSIGN_OR_RETURN(const int64_t rows, node.attributes.Get<int64_t>("K"));
  WEFT_ASSIGN_OR_RETURN(const int64_t columns, node.attributes.Get<int64_t>("N"));
  if (rows < 0 || columns < 0) return InvalidArgument("K and N must not be negative");
  return ProductOf(inputs[0]->dtype, inputs[0]->shape, std::vector<Dim>{rows, columns});
}

Outputs InferFusedProduct(const Node& node, InputFacts inputs) {
  const auto arranged = [&](const Facts& input, std::string_view batch, std::string_view matrix) {
    std::optional<std::vector<Dim>> dims = input.shape;
    if (!dims || dims->size() < 2) return dims;
    if (IsSet(node, batch)) std::rotate(dims->begin(), dims->begin() + 1, dims->end() - 1);
    if (IsSet(node, matrix)) std::iter_swap(dims->end() - 2, dims->end() - 1);
    return dims;
  };
  return ProductOf(inputs[0]->dtype, arranged(*inputs[0], "transBatchA", "transA"),
                   arranged(*inputs[1], "transBatchB", "transB"));
}

struct VendorOp {
  std::string_view op;
  size_t inputs_read;  // By `infer`.
  Outputs (*infer)(const Node&, InputFacts);
  std::string_view domain = "com.microsoft";
};

constexpr VendorOp kVendorOps[] = {
    {"BiasGelu", 1, InferActivation},
    {"DynamicQuantizeMatMul", 2, InferQuantizedProduct},
    {"FastGelu", 1, InferActivation},
    {"FusedMatMul", 2, InferFusedProduct},
    {"Gelu", 1, InferActivation},
    {"MatMulIntegerToFloat", 2, InferQuantizedProduct},
    {"MatMulNBits", 1, InferBlockProduct},
    {"QuickGelu", 1, InferActivation},
    {"SimplifiedLayerNormalization", 1, InferNormalization, ""},
    {"SkipLayerNormalization", 1, InferSkipNormalization},
    {"SkipSimplifiedLayerNormalization", 1, InferSkipNormalization},
};

const VendorOp* Find(const Node& node) {
  for (const VendorOp& known : kVendorOps) {
    if (node.Is(known.op, known.domain)) return &known;
  }
  return nullptr;
}

}  // namespace

bool IsKnownVendorOp(const Node& node) { return Find(node) != nullptr; }

absl::StatusOr<std::vector<Facts>> InferVendorOutputs(const Node& node, InputFacts inputs) {
  const VendorOp& known = *Find(node);
  for (size_t i = 0; i < known.inputs_read; ++i) {
    if (i >= inputs.size() || inputs[i] == nullptr) {
      return InvalidArgument("the required input ", i, " is left out");
    }
  }
  WEFT_ASSIGN_OR_RETURN(std::vector<Facts> outputs, known.infer(node, inputs));
  outputs.resize(node.outputs.size());
  return outputs;
}

}  // namespace weft::onnx_import
