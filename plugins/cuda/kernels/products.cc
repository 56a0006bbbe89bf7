// MatMul and Gemm, plain and fused, and the fused Attention.

#include <array>
#include <string>
#include <vector>

#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/product_shape.h"
#include "plugins/cuda/kernels/families.h"

namespace weft::cuda {
namespace {

using kernels::KernelOr;
using kernels::PureOp;
using kernels::ReadFlag;

struct ProductOptions {
  bool is_gemm = false;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 1;
  UnaryOp activation = UnaryOp::kIdentity;
};

absl::StatusOr<UnaryOp> ReadActivation(const Attributes& attributes) {
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        attributes.Get<std::string>(fused::kActivation, ""));
  if (name == fused::kRelu) return UnaryOp::kRelu;
  if (name == fused::kGeluErf) return UnaryOp::kGeluErf;
  if (name == fused::kGeluTanh) return UnaryOp::kGeluTanh;
  if (name.empty()) return UnaryOp::kIdentity;
  return InvalidArgument("there is no activation \"", name, "\"");
}

absl::StatusOr<View> OperandOf(const Tensor& x, bool must_be_matrix, bool transpose) {
  if ((must_be_matrix || transpose) && x.rank() != 2) {
    return InvalidArgument("the operands must be matrices, but one is ", FormatShape(x.shape()));
  }
  return transpose ? View::Of(x).Permuted(Shape{1, 0}) : View::Of(x);
}

absl::Status Multiply(const Gpu& gpu, const ProductOptions& options, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const View a,
                        OperandOf(context.input(0), options.is_gemm, options.transpose_a));
  WEFT_ASSIGN_OR_RETURN(const View b,
                        OperandOf(context.input(1), options.is_gemm, options.transpose_b));
  WEFT_ASSIGN_OR_RETURN(Tensor product, gpu.Product(options.alpha, a, b));
  const Tensor& bias = context.input(fused::kBiasInput);
  if (options.is_gemm && !kernels::BroadcastsTo(bias.shape(), product.shape())) {
    return InvalidArgument("C is ", FormatShape(bias.shape()),
                           ", which cannot be broadcast to the product's ",
                           FormatShape(product.shape()));
  }
  return SetResult(context, gpu.Finish(std::move(product),
                                       {options.beta != 0 ? bias : Tensor(), options.beta,
                                        options.activation, context.input(fused::kAddendInput)}));
}

KernelOr CreateProduct(const Gpu& gpu, bool is_gemm, KernelSetup& setup) {
  ProductOptions options = {.is_gemm = is_gemm};
  const Attributes& attributes = setup.attributes();
  WEFT_ASSIGN_OR_RETURN(options.activation, ReadActivation(attributes));
  WEFT_ASSIGN_OR_RETURN(options.transpose_b, ReadFlag(setup, "transB", /*fallback=*/false));
  if (is_gemm) {
    WEFT_ASSIGN_OR_RETURN(options.transpose_a, ReadFlag(setup, "transA", /*fallback=*/false));
    WEFT_ASSIGN_OR_RETURN(options.alpha, attributes.Get<float>("alpha", 1));
    WEFT_ASSIGN_OR_RETURN(options.beta, attributes.Get<float>("beta", 1));
  }
  WEFT_RETURN_IF_ERROR(gpu.device().compute().StartBlas());
  return Calling(Multiply, gpu, options)(setup);
}

struct AttentionOptions {
  std::array<std::vector<int64_t>, 3> operand_orders;
  std::vector<int64_t> result_order;
  float scale = 1;
  Gpu::SoftmaxOptions softmax;
};

// cuBLAS reads the heads where they lie, and the scores are masked and normalised in place.
absl::Status Attend(const Gpu& gpu, const AttentionOptions& options, KernelContext& context) {
  std::array<View, 3> operands;
  for (int i = 0; i < std::ssize(operands); ++i) {
    WEFT_ASSIGN_OR_RETURN(operands[i],
                          View::Of(context.input(i)).Permuted(options.operand_orders[i]));
  }
  const auto& [q, k, v] = operands;
  WEFT_ASSIGN_OR_RETURN(Tensor scores, gpu.Product(options.scale, q, k));
  WEFT_ASSIGN_OR_RETURN(scores, gpu.Finish(scores, {.addend = context.input(3)}));
  WEFT_RETURN_IF_ERROR(gpu.Softmax(scores, options.softmax, scores));
  WEFT_ASSIGN_OR_RETURN(Tensor result, gpu.Product(1, View::Of(scores), v));
  if (options.result_order.empty()) return SetResult(context, std::move(result));
  WEFT_ASSIGN_OR_RETURN(const View permuted, View::Of(result).Permuted(options.result_order));
  return SetResult(context, gpu.Densify(permuted));
}

KernelOr CreateAttention(const Gpu& gpu, KernelSetup& setup) {
  using Order = std::vector<int64_t>;
  AttentionOptions options;
  const Attributes& attributes = setup.attributes();
  for (size_t i = 0; i < options.operand_orders.size(); ++i) {
    WEFT_ASSIGN_OR_RETURN(options.operand_orders[i],
                          attributes.Get<Order>(fused::kOperandPermutations[i], {}));
  }
  WEFT_ASSIGN_OR_RETURN(options.result_order, attributes.Get<Order>(fused::kResultPermutation, {}));
  WEFT_ASSIGN_OR_RETURN(options.scale, attributes.Get<float>(fused::kScale, 1));
  WEFT_ASSIGN_OR_RETURN(options.softmax.axis, attributes.Get<int64_t>("axis"));
  WEFT_ASSIGN_OR_RETURN(options.softmax.opset, attributes.Get<int64_t>(fused::kSoftmaxOpset));
  WEFT_ASSIGN_OR_RETURN(options.softmax.zero_nans,
                        ReadFlag(setup, fused::kZeroNans, /*fallback=*/false));
  WEFT_RETURN_IF_ERROR(gpu.device().compute().StartBlas());
  return Calling(Attend, gpu, options)(setup);
}

}  // namespace

void RegisterProducts(const Gpu& gpu, KernelRegistry& registry) {
  const KernelFactory matmul = std::bind_front(CreateProduct, gpu, false);
  const KernelFactory gemm = std::bind_front(CreateProduct, gpu, true);
  registry.Register(PureOp("MatMul", 2, 2, matmul));
  registry.Register(PureOp("Gemm", 2, 3, gemm));
  registry.Register(Fused(PureOp("MatMul", 2, 4, matmul)));
  registry.Register(Fused(PureOp("Gemm", 2, 4, gemm)));
  registry.Register(Fused(PureOp(fused::kAttention, 3, 4, std::bind_front(CreateAttention, gpu))));
}

}  // namespace weft::cuda
