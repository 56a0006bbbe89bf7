// The gradients of Gather, GatherElements and GatherND.

#include <algorithm>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/gather.h"
#include "core/kernels/gradients/families.h"
#include "core/kernels/strided.h"

namespace weft::gradients {
namespace {

using kernels::Indices;
using kernels::Product;

// Both tensors are `groups` groups of rows of `width`. Adds each row i of dY's group g to the row
// `target(g, i)` of the same group of `out`, which starts as zeros.
//
// Each thread owns a range of the result, so that repeated targets need no lock and keep their
// order.
template <typename Target>
void ScatterRows(const Tensor& dy, int64_t groups, int64_t width, Target target, Tensor& out) {
  if (out.size() == 0) return;
  const int64_t sources = dy.size() / width / groups;
  const int64_t targets = out.size() / width / groups;
  float* const sums = out.mutable_data<float>();
  ParallelFor(0, groups * targets, kernels::GrainFor(width), [&](int64_t begin, int64_t end) {
    std::fill(sums + (begin * width), sums + (end * width), 0.0f);
    for (int64_t group = begin / targets; group * targets < end; ++group) {
      for (int64_t i = 0; i < sources; ++i) {
        const int64_t row = (group * targets) + target(group, i);
        if (row < begin || row >= end) continue;
        const float* from = dy.data<float>() + (((group * sources) + i) * width);
        if (width == 1) {
          sums[row] += *from;
        } else {
          dnn::AddRows(sums + (row * width), from, sums + (row * width), width);
        }
      }
    }
  });
}

absl::Status GatherGradient(int64_t given_axis, KernelContext& context, Tensor& out) {
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(given_axis, out.rank()));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, out, axis));
  WEFT_RETURN_IF_ERROR(CheckGradient(context, kernels::GatherShape(out, given, axis)));
  const int64_t dim = out.dim(axis);
  ScatterRows(
      context.input(0), Product(out.shape(), 0, axis), Product(out.shape(), axis + 1, out.rank()),
      [&](int64_t, int64_t i) { return indices.At(i, dim); }, out);
  return absl::OkStatus();
}

absl::Status GatherNdGradient(int64_t batch_dims, KernelContext& context, Tensor& out) {
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const Shape gathered, kernels::GatherNdShape(out, given, batch_dims));
  WEFT_RETURN_IF_ERROR(CheckGradient(context, gathered));
  const auto batch = static_cast<int>(batch_dims);
  const auto depth = static_cast<int>(given.shape().back());
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, out, batch, depth));
  const int64_t per_batch = Product(given.shape(), batch, given.rank() - 1);
  const auto target = [&](int64_t group, int64_t i) {
    int64_t row = 0;
    for (int k = 0; k < depth; ++k) {
      const int64_t dim = out.dim(batch + k);
      row = (row * dim) + indices.At((((group * per_batch) + i) * depth) + k, dim);
    }
    return row;
  };
  ScatterRows(context.input(0), Product(out.shape(), 0, batch),
              Product(out.shape(), batch + depth, out.rank()), target, out);
  return absl::OkStatus();
}

absl::Status GatherElementsGradient(int64_t given_axis, KernelContext& context, Tensor& out) {
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(given_axis, out.rank()));
  WEFT_RETURN_IF_ERROR(kernels::CheckGatherElements(out, given, axis));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, out, axis));
  WEFT_RETURN_IF_ERROR(CheckGradient(context, given.shape()));
  FillWithZeros(out);
  if (given.size() == 0) return absl::OkStatus();

  Shape strides = kernels::StridesOf(out.shape());
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  const int64_t dim = out.dim(axis);
  const float* dy = context.input(0).data<float>();
  const kernels::RowWalker walker(given.shape(), {&strides, 1});
  const auto add_row = [&](int64_t first, const kernels::RowWalker::Offsets& at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t target =
          at[0] + (i * walker.stride(0, 0)) + (indices.At(first + i, dim) * axis_stride);
      out.mutable_data<float>()[target] += dy[first + i];
    }
  };
  // Elements that differ before the axis never meet.
  const int64_t block = Product(given.shape(), axis, given.rank());
  ParallelFor(0, given.size() / block, kernels::GrainFor(block), [&](int64_t begin, int64_t end) {
    walker.Walk(begin * block, end * block, add_row);
  });
  return absl::OkStatus();
}

KernelFactory Scattering(const char* attribute,
                         absl::Status (*scatter)(int64_t, KernelContext&, Tensor&)) {
  return [=](KernelSetup& setup) -> KernelOr {
    WEFT_ASSIGN_OR_RETURN(const int64_t setting, setup.attributes().Get<int64_t>(attribute, 0));
    return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(Shape shape, ReadShape(context.input(2)));
      WEFT_ASSIGN_OR_RETURN(Tensor * out,
                            context.AllocateOutput(0, DType::kFloat32, std::move(shape)));
      return scatter(setting, context, *out);
    });
  };
}

}  // namespace

void RegisterScatter(KernelRegistry& registry) {
  Define(registry, kGatherGradient, {3, 3}, Scattering("axis", GatherGradient));
  Define(registry, kGatherElementsGradient, {3, 3}, Scattering("axis", GatherElementsGradient));
  Define(registry, kGatherNdGradient, {3, 3}, Scattering("batch_dims", GatherNdGradient));
}

}  // namespace weft::gradients
