#include "plugins/cuda/kernels/gpu.h"

#include <algorithm>
#include <cstring>

#include "core/kernels/product_shape.h"

namespace weft::cuda {
namespace {

using kernels::BatchOf;
using kernels::BroadcastShapes;

// Doubles the width of a copy's words, if each operand's pair up in aligned twos.
bool Widen(CopyKernel& copy) {
  Layout<2>& layout = copy.layout;
  if (copy.width == kWidestWord || layout.rank == 0) return false;
  int64_t evens = layout.dims[0] | copy.from_first | copy.to_first;
  for (const int k : {0, 1}) {
    const auto address = reinterpret_cast<uintptr_t>((k == 0 ? copy.from : copy.to).data);
    if (layout.strides[0][k] != 1 || address / copy.width % 2 != 0) return false;
    for (int axis = 1; axis < layout.rank; ++axis) evens |= layout.strides[axis][k];
  }
  if (evens % 2 != 0) return false;
  copy.width *= 2;
  for (int64_t* value : {&layout.count, &layout.dims[0], &copy.from_first, &copy.to_first}) {
    *value /= 2;
  }
  for (int axis = 1; axis < layout.rank; ++axis) {
    for (int64_t& stride : layout.strides[axis]) stride /= 2;
  }
  return true;
}

// How cuBLAS can read the matrices of a stack where they lie, if it can.
std::optional<MatrixProducts::Operand> AsOperand(const View& stack) {
  for (const bool is_transposed : {false, true}) {
    const int inner = stack.rank() - (is_transposed ? 2 : 1);
    const int outer = stack.rank() - (is_transposed ? 1 : 2);
    const int64_t pitch = stack.shape[outer] == 1 ? stack.shape[inner] : stack.strides[outer];
    if ((stack.shape[inner] == 1 || stack.strides[inner] == 1) && pitch >= stack.shape[inner]) {
      return {{stack.tensor.data<float>() + stack.first, is_transposed, pitch}};
    }
  }
  return std::nullopt;
}

View WithBatch(const View& stack, Shape batch) {
  batch.insert(batch.end(), stack.shape.end() - 2, stack.shape.end());
  return stack.BroadcastTo(batch);
}

// cuBLAS steps along one axis of a batch, so the others take a call each. Returns false, having
// done nothing, if that would be too slow or is not possible.
absl::StatusOr<bool> MultiplyViews(Compute& compute, float alpha, const View& a, const View& b,
                                   float* out) {
  constexpr int64_t kMostCalls = 8;
  const std::optional<MatrixProducts::Operand> left = AsOperand(a);
  const std::optional<MatrixProducts::Operand> right = AsOperand(b);
  const absl::StatusOr<Layout<2>> batch = MakeLayout<2>(BatchOf(a.shape), {a.strides, b.strides});
  if (!left || !right || !batch.ok()) return false;
  const int64_t count = batch->rank > 0 ? batch->dims[0] : 1;
  if (batch->count / count > kMostCalls) return false;

  for (int64_t first = 0; first < batch->count; first += count) {
    MatrixProducts products = {.count = count,
                               .rows = a.shape[a.rank() - 2],
                               .depth = a.shape.back(),
                               .columns = b.shape.back(),
                               .alpha = alpha,
                               .a = *left,
                               .b = *right};
    const Layout<2>::Offsets at = batch->Locate(first);
    products.a.data += at.of[0];
    products.b.data += at.of[1];
    products.a.step = batch->strides[0][0];
    products.b.step = batch->strides[0][1];
    products.c = out + (first * products.rows * products.columns);
    WEFT_RETURN_IF_ERROR(compute.Multiply(products));
  }
  return true;
}

}  // namespace

absl::StatusOr<View> View::Permuted(std::span<const int64_t> order) const {
  View result = *this;
  if (order.empty()) return result;
  if (order.size() != shape.size() || std::ranges::min(order) < 0 ||
      !kernels::NormalizeAxes(order, rank()).ok()) {
    return InvalidArgument("cannot transpose ", FormatShape(shape), " by ", FormatShape(order));
  }
  for (size_t i = 0; i < order.size(); ++i) {
    result.shape[i] = shape[order[i]];
    result.strides[i] = strides[order[i]];
  }
  return result;
}

View View::BroadcastTo(const Shape& target) const {
  View result = {tensor, target, Shape(target.size()), first};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) result.strides[target.size() - shape.size() + i] = strides[i];
  }
  return result;
}

absl::StatusOr<Tensor> Gpu::Upload(std::span<const int64_t> values) const {
  WEFT_ASSIGN_OR_RETURN(Tensor out, Allocate(DType::kInt64, {std::ssize(values)}));
  StoreKernel store = {.out = RegionOf(out)};
  for (; store.first < out.size(); store.first += store.count) {
    store.count = std::min<int64_t>(StoreKernel::kCapacity, out.size() - store.first);
    std::ranges::copy(values.subspan(store.first, store.count), store.values);
    WEFT_RETURN_IF_ERROR(ForElements(store.count, store));
  }
  return out;
}

absl::StatusOr<Tensor> Gpu::UploadScalar(const Tensor& value) const {
  int64_t word = 0;
  std::memcpy(&word, value.data(), SizeOf(value.dtype()));
  WEFT_ASSIGN_OR_RETURN(const Tensor words, Upload({&word, 1}));
  return Tensor(value.dtype(), {}, words.storage());
}

absl::Status Gpu::Copy(const View& from, const View& to) const {
  CopyKernel copy = {.width = static_cast<int>(SizeOf(from.tensor.dtype())),
                     .from_first = from.first,
                     .to_first = to.first,
                     .from = RegionOf(from.tensor),
                     .to = RegionOf(to.tensor)};
  WEFT_ASSIGN_OR_RETURN(copy.layout, MakeLayout<2>(to.shape, {from.strides, to.strides}));
  while (Widen(copy)) {
  }
  return ForElements(copy.layout.count, copy);
}

absl::StatusOr<Tensor> Gpu::Densify(const View& view) const {
  WEFT_ASSIGN_OR_RETURN(Tensor out, Allocate(view.tensor.dtype(), view.shape));
  WEFT_RETURN_IF_ERROR(Copy(view, View::Of(out)));
  return out;
}

absl::StatusOr<Tensor> Gpu::Cast(const Tensor& x, DType dtype) const {
  if (x.dtype() == dtype) return x;
  const std::optional<Scalar> to = ScalarOf(dtype);
  if (!to) return InvalidArgument("a GPU cannot cast to ", dtype);
  WEFT_ASSIGN_OR_RETURN(Tensor out, Allocate(dtype, x.shape()));
  WEFT_RETURN_IF_ERROR(ForElements(
      x.size(), CastKernel{*ScalarOf(x.dtype()), *to, x.size(), RegionOf(x), RegionOf(out)}));
  return out;
}

absl::StatusOr<Tensor> Gpu::Binary(BinaryOp op, const Tensor& a, const Tensor& b) const {
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(a.shape(), b.shape()));
  WEFT_ASSIGN_OR_RETURN(Tensor out, Allocate(a.dtype(), std::move(shape)));
  WEFT_ASSIGN_OR_RETURN(const Layout<2> layout, BroadcastLayout(out, a, b));
  WEFT_RETURN_IF_ERROR(ForElements(
      out.size(),
      BinaryKernel{op, *ScalarOf(a.dtype()), layout, RegionOf(a), RegionOf(b), RegionOf(out)}));
  return out;
}

absl::StatusOr<Tensor> Gpu::Finish(Tensor x, const Epilogue& epilogue) const {
  const auto& [bias, beta, activation, addend] = epilogue;
  if (!bias && !addend && activation == UnaryOp::kIdentity) return x;
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(x.shape(), bias.shape()));
  WEFT_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, addend.shape()));
  Tensor out = x;
  if (shape != x.shape()) {
    WEFT_ASSIGN_OR_RETURN(out, Allocate(DType::kFloat32, std::move(shape)));
  }
  WEFT_ASSIGN_OR_RETURN(const Layout<3> layout, BroadcastLayout(out, x, bias, addend));
  WEFT_RETURN_IF_ERROR(
      ForElements(out.size(), EpilogueKernel{activation, beta, layout, RegionOf(x), RegionOf(bias),
                                             RegionOf(addend), RegionOf(out)}));
  return out;
}

absl::Status Gpu::Softmax(const Tensor& x, const SoftmaxOptions& options, const Tensor& out) const {
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(options.axis, x.rank()));
  if (x.size() == 0) return absl::OkStatus();
  // Before opset 13, it works on all the axes from `axis` on together.
  const int end = options.opset < 13 ? x.rank() : axis + 1;
  const int64_t length = kernels::Product(x.shape(), axis, end);
  const Rows rows = {x.size() / length, length, kernels::Product(x.shape(), end, x.rank())};
  return ForRows(
      SoftmaxKernel{options.logarithm, options.zero_nans, rows, RegionOf(x), RegionOf(out)});
}

absl::StatusOr<Tensor> Gpu::Product(float alpha, View a, View b) const {
  WEFT_ASSIGN_OR_RETURN(Shape shape, kernels::ProductShape(a.shape, b.shape));
  const int64_t depth = a.shape.back();
  if (depth == 0) {
    WEFT_ASSIGN_OR_RETURN(const Tensor zero, UploadScalar(Tensor::Scalar(0.0f)));
    return Densify(View::Of(zero).BroadcastTo(shape));
  }
  WEFT_ASSIGN_OR_RETURN(Tensor out, Allocate(DType::kFloat32, std::move(shape)));
  if (out.size() == 0) return out;

  if (b.rank() == 1) b = {b.tensor, {depth, 1}, {b.strides[0], 1}, b.first};
  if (a.rank() == 1) a = a.BroadcastTo({1, depth});
  if (b.rank() == 2 && a.strides == kernels::StridesOf(a.shape)) {
    // One tall product is faster than many short ones.
    a = {a.tensor, {out.size() / b.shape[1], depth}, {depth, 1}, a.first};
  }
  const Shape batch = *BroadcastShapes(BatchOf(a.shape), BatchOf(b.shape));
  a = WithBatch(a, batch);
  b = WithBatch(b, batch);
  Compute& compute = device_->compute();
  WEFT_ASSIGN_OR_RETURN(const bool is_done,
                        MultiplyViews(compute, alpha, a, b, out.mutable_data<float>()));
  if (is_done) return out;

  // Dense stacks always take one call.
  for (View* operand : {&a, &b}) {
    if (operand->strides == kernels::StridesOf(operand->shape)) continue;
    WEFT_ASSIGN_OR_RETURN(const Tensor dense, Densify(*operand));
    *operand = View::Of(dense);
  }
  WEFT_RETURN_IF_ERROR(MultiplyViews(compute, alpha, a, b, out.mutable_data<float>()).status());
  return out;
}

std::optional<Scalar> ScalarOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return Scalar::kFloat32;
    case DType::kInt32:
      return Scalar::kInt32;
    case DType::kInt64:
      return Scalar::kInt64;
    case DType::kBool:
      return Scalar::kBool;
    case DType::kUint8:
      return Scalar::kUint8;
    case DType::kFloat64:
      return Scalar::kFloat64;
    default:
      return std::nullopt;
  }
}

absl::Status SetResult(KernelContext& context, absl::StatusOr<Tensor> result) {
  if (!result.ok()) return result.status();
  context.SetOutput(0, *std::move(result));
  return absl::OkStatus();
}

}  // namespace weft::cuda
