#include "core/kernels/gradients/families.h"

#include <algorithm>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/graph/graph.h"
#include "core/kernels/gradients/register.h"

namespace weft {
namespace gradients {
namespace {

absl::Status BroadcastAxes(KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Shape from, kernels::ReadInts(context.input(0), "from"));
  WEFT_ASSIGN_OR_RETURN(const Shape to, kernels::ReadInts(context.input(1), "to"));
  const int64_t added = std::ssize(to) - std::ssize(from);
  bool fits = added >= 0;
  Shape axes;
  for (int64_t axis = 0; fits && axis < std::ssize(to); ++axis) {
    const int64_t size = axis < added ? 1 : from[axis - added];
    if (size != to[axis]) axes.push_back(axis);
    fits = size == to[axis] || size == 1;
  }
  if (!fits) return InvalidArgument(FormatShape(from), " does not broadcast to ", FormatShape(to));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, {std::ssize(axes)}));
  std::ranges::copy(axes, out->mutable_data<int64_t>());
  return absl::OkStatus();
}

}  // namespace

void Define(KernelRegistry& registry, std::string_view op, dnn::Arity arity, KernelFactory create) {
  dnn::Define(registry, op, kInternalDomain, arity, std::move(create));
}

absl::Status CheckGradient(const KernelContext& context, const Shape& shape) {
  WEFT_RETURN_IF_ERROR(kernels::RequireType(context.input(0), DType::kFloat32, "the gradient"));
  return dnn::RequireShape(context.input(0), shape, "the gradient");
}

absl::StatusOr<Shape> ReadShape(const Tensor& input) {
  WEFT_ASSIGN_OR_RETURN(Shape shape, kernels::ReadInts(input, "shape"));
  WEFT_RETURN_IF_ERROR(ByteSize(DType::kFloat32, shape).status());
  return shape;
}

void FillWithZeros(Tensor& tensor) {
  ParallelFor(0, tensor.size(), kernels::kGrainElements, [&](int64_t begin, int64_t end) {
    std::fill_n(tensor.mutable_data<float>() + begin, end - begin, 0.0f);
  });
}

}  // namespace gradients

void RegisterGradientKernels(KernelRegistry& registry) {
  constexpr DType kShapeTypes[] = {DType::kInt64};
  dnn::Define(registry, gradients::kBroadcastAxes, kInternalDomain, {2, 2},
              kernels::Stateless(gradients::BroadcastAxes), kShapeTypes);
  gradients::RegisterConv(registry);
  gradients::RegisterPooling(registry);
  gradients::RegisterRows(registry);
  gradients::RegisterScatter(registry);
}

}  // namespace weft
