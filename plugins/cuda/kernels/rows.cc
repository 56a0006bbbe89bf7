// Softmax, LogSoftmax, LayerNormalization and the reductions.

#include <algorithm>

#include "core/kernels/product_shape.h"
#include "plugins/cuda/kernels/families.h"

namespace weft::cuda {
namespace {

using kernels::AxisSet;
using kernels::IntsArgument;
using kernels::KernelOr;
using kernels::Product;
using kernels::PureOp;

absl::Status Softmax(const Gpu& gpu, const Gpu::SoftmaxOptions& options, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(DType::kFloat32, x.shape()));
  context.SetOutput(0, out);
  return gpu.Softmax(x, options, out);
}

KernelOr CreateSoftmax(const Gpu& gpu, bool logarithm, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis,
                        setup.attributes().Get<int64_t>("axis", setup.opset() < 13 ? 1 : -1));
  return Calling(Softmax, gpu, Gpu::SoftmaxOptions{axis, setup.opset(), logarithm})(setup);
}

struct NormOptions {
  bool is_fused = false;
  int64_t axis = -1;
  float epsilon = 0;
};

// Whether `operand` is absent, or has exactly the elements of one row of `x`.
bool IsRowOf(const Tensor& operand, const Tensor& x, int axis) {
  const Shape& shape = operand.shape();
  const size_t inner = std::max(0, operand.rank() - (x.rank() - axis));
  return !operand || (kernels::BroadcastsTo(shape, x.shape()) && Product(shape, 0, inner) == 1 &&
                      operand.size() == Product(x.shape(), axis, x.rank()));
}

absl::Status Normalize(const Gpu& gpu, const NormOptions& options, KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& scale = context.input(1);
  const Tensor& bias = context.input(2);
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(options.axis, x.rank()));
  for (const Tensor* operand : {&scale, &bias}) {
    if (options.is_fused || kernels::BroadcastsTo(operand->shape(), x.shape())) continue;
    return InvalidArgument(operand == &scale ? "the scale" : "the bias", " is ",
                           FormatShape(operand->shape()),
                           ", which cannot be broadcast to the input's ", FormatShape(x.shape()));
  }
  WEFT_ASSIGN_OR_RETURN(Tensor out, gpu.Allocate(DType::kFloat32, x.shape()));
  LayerNormKernel kernel = {
      .epsilon = options.epsilon,
      .rows = {Product(x.shape(), 0, axis), Product(x.shape(), axis, x.rank())},
      .x = RegionOf(x),
      .out = RegionOf(out)};
  Shape reduced = x.shape();
  std::fill(reduced.begin() + axis, reduced.end(), 1);
  for (const int index : {1, 2}) {
    if (!context.has_output(index)) continue;
    WEFT_ASSIGN_OR_RETURN(const Tensor statistic, gpu.Allocate(DType::kFloat32, reduced));
    (index == 1 ? kernel.means : kernel.inverse_deviations) = RegionOf(statistic);
    context.SetOutput(index, statistic);
  }
  // There may be any number of empty rows.
  if (x.size() == 0 && !context.has_output(1) && !context.has_output(2)) kernel.rows.count = 0;

  const bool in_one_pass = IsRowOf(scale, x, axis) && IsRowOf(bias, x, axis);
  if (in_one_pass) {
    kernel.scale = RegionOf(scale);
    kernel.bias = RegionOf(bias);
  }
  WEFT_RETURN_IF_ERROR(gpu.ForRows(kernel));
  if (in_one_pass) return SetResult(context, std::move(out));
  WEFT_ASSIGN_OR_RETURN(out, gpu.Binary(BinaryOp::kMul, out, scale));
  return SetResult(context, gpu.Finish(std::move(out), {.bias = bias}));
}

KernelOr CreateLayerNorm(const Gpu& gpu, bool is_fused, KernelSetup& setup) {
  NormOptions options = {.is_fused = is_fused};
  WEFT_ASSIGN_OR_RETURN(options.axis, setup.attributes().Get<int64_t>("axis", -1));
  WEFT_ASSIGN_OR_RETURN(options.epsilon, setup.attributes().Get<float>("epsilon", 1e-5f));
  return Calling(Normalize, gpu, options)(setup);
}

struct Reducer {
  BinaryOp op;
  bool mean;
  int input_opset;  // From which the axes are an input.
};

struct ReduceOptions {
  Reducer reducer;
  IntsArgument axes;
  bool keep_dims = true;
  bool none_means_none = false;
};

absl::Status Reduce(const Gpu& gpu, const ReduceOptions& options, KernelContext& context) {
  Tensor x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape listed, options.axes.Read(context));
  WEFT_ASSIGN_OR_RETURN(AxisSet axes, kernels::NormalizeAxes(listed, x.rank()));
  if (listed.empty() && !options.none_means_none) axes.set();

  Shape shape;
  Shape kept;
  Shape reduced;
  Rows rows = {.length = 1};
  for (int axis = 0; axis < x.rank(); ++axis) {
    (axes[axis] ? reduced : kept).push_back(axis);
    if (!axes[axis] || options.keep_dims) shape.push_back(axes[axis] ? 1 : x.dim(axis));
    if (axes[axis]) rows.length *= x.dim(axis);
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(x.dtype(), std::move(shape)));
  context.SetOutput(0, out);
  rows.count = out.size();
  if (!reduced.empty() && reduced.back() - reduced.front() + 1 == std::ssize(reduced)) {
    rows.inner = Product(x.shape(), reduced.back() + 1, x.rank());
  } else if (!reduced.empty()) {
    // The axes are not neighbours, so a copy first puts them last.
    kept.insert(kept.end(), reduced.begin(), reduced.end());
    WEFT_ASSIGN_OR_RETURN(const View moved, View::Of(x).Permuted(kept));
    WEFT_ASSIGN_OR_RETURN(x, gpu.Densify(moved));
  }
  return gpu.ForRows(ReduceKernel{options.reducer.op, options.reducer.mean, *ScalarOf(x.dtype()),
                                  rows, RegionOf(x), RegionOf(out)});
}

KernelOr CreateReduce(const Gpu& gpu, const Reducer& reducer, KernelSetup& setup) {
  ReduceOptions options = {reducer};
  WEFT_ASSIGN_OR_RETURN(options.axes, IntsArgument::Create(setup, "axes", 1, reducer.input_opset));
  WEFT_ASSIGN_OR_RETURN(options.keep_dims, kernels::ReadFlag(setup, "keepdims", /*fallback=*/true));
  WEFT_ASSIGN_OR_RETURN(options.none_means_none,
                        kernels::ReadFlag(setup, "noop_with_empty_axes", /*fallback=*/false));
  return Calling(Reduce, gpu, options)(setup);
}

}  // namespace

void RegisterRows(const Gpu& gpu, KernelRegistry& registry) {
  registry.Register(PureOp("Softmax", 1, 1, std::bind_front(CreateSoftmax, gpu, false)));
  registry.Register(PureOp("LogSoftmax", 1, 1, std::bind_front(CreateSoftmax, gpu, true)));
  for (const bool is_fused : {false, true}) {
    KernelDef norm =
        PureOp("LayerNormalization", 2, 3, std::bind_front(CreateLayerNorm, gpu, is_fused));
    norm.max_outputs = 3;
    registry.Register(is_fused ? Fused(norm) : norm);
  }

  static constexpr std::pair<const char*, Reducer> kReducers[] = {
      {"ReduceMax", {BinaryOp::kMax, false, 18}}, {"ReduceMean", {BinaryOp::kAdd, true, 18}},
      {"ReduceMin", {BinaryOp::kMin, false, 18}}, {"ReduceProd", {BinaryOp::kMul, false, 18}},
      {"ReduceSum", {BinaryOp::kAdd, false, 13}},
  };
  for (const auto& [name, reducer] : kReducers) {
    const KernelFactory create = std::bind_front(CreateReduce, gpu, reducer);
    registry.Register(PureOp(name, 1, 1, create));
    registry.Register(kernels::Since(reducer.input_opset, PureOp(name, 1, 2, create)));
  }
}

}  // namespace weft::cuda
