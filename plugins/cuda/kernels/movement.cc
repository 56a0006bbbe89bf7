// Operators that move elements of any type. They share their checks with the CPU's kernels.
//
// Indices are read on the host. So a bad one is the CPU's own error, where on the GPU it would be
// an illegal access that ends all of the process's GPU work, or a flag that a step must wait for.

#include <algorithm>
#include <climits>
#include <vector>

#include "core/kernels/families.h"
#include "core/kernels/gather.h"
#include "core/kernels/layout.h"
#include "plugins/cuda/kernels/families.h"

namespace weft::cuda {
namespace {

using kernels::Indices;
using kernels::KernelOr;
using kernels::Product;
using kernels::PureOp;

absl::Status CopyStrided(const Gpu& gpu, KernelContext& context, int index, Shape shape,
                         int64_t first, const Shape& strides) {
  WEFT_ASSIGN_OR_RETURN(Tensor out,
                        gpu.Densify({context.input(0), std::move(shape), strides, first}));
  context.SetOutput(index, std::move(out));
  return absl::OkStatus();
}

absl::Status Concat(const Gpu& gpu, int axis, KernelContext& context) {
  WEFT_RETURN_IF_ERROR(kernels::RequireOneType(context));
  WEFT_ASSIGN_OR_RETURN(Shape shape, kernels::ConcatShape(context, axis));
  WEFT_ASSIGN_OR_RETURN(Tensor out, gpu.Allocate(context.input(0).dtype(), std::move(shape)));
  View piece = View::Of(out);
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& x = context.input(i);
    piece.shape = x.shape();
    WEFT_RETURN_IF_ERROR(gpu.Copy(View::Of(x), piece));
    piece.first += x.dim(axis) * piece.strides[axis];
  }
  return SetResult(context, std::move(out));
}

// Fills `out` as GatherKernel does, where `block` counts elements.
absl::Status Pick(const Gpu& gpu, const Tensor& data, const std::vector<int64_t>& picks,
                  int64_t choices, int64_t block, const Tensor& out) {
  WEFT_ASSIGN_OR_RETURN(const Tensor indices, gpu.Upload(picks));
  const uint64_t bytes = block * SizeOf(data.dtype());
  // The widest word to which every block is aligned.
  const uint64_t multiple = bytes | reinterpret_cast<uintptr_t>(data.data()) | kWidestWord;
  const auto width = static_cast<int>(multiple & -multiple);
  const auto count = static_cast<int64_t>(out.byte_size() / width);
  return gpu.ForElements(count, GatherKernel{width, count, choices, indices.size(),
                                             static_cast<int64_t>(bytes / width), RegionOf(data),
                                             RegionOf(indices), RegionOf(out)});
}

absl::Status Gather(const Gpu& gpu, int axis, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, axis));
  WEFT_ASSIGN_OR_RETURN(const Tensor out,
                        gpu.Allocate(data.dtype(), kernels::GatherShape(data, given, axis)));
  context.SetOutput(0, out);
  if (out.size() == 0) return absl::OkStatus();
  std::vector<int64_t> picks(given.size());
  for (int64_t i = 0; i < given.size(); ++i) picks[i] = indices.At(i, data.dim(axis));
  return Pick(gpu, data, picks, data.dim(axis), Product(data.shape(), axis + 1, data.rank()), out);
}

absl::Status GatherElements(const Gpu& gpu, int axis, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_RETURN_IF_ERROR(kernels::CheckGatherElements(data, given, axis));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, axis));
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(data.dtype(), given.shape()));
  context.SetOutput(0, out);
  Shape strides = kernels::StridesOf(data.shape());
  const int64_t stride = std::exchange(strides[axis], 0);
  WEFT_ASSIGN_OR_RETURN(const Layout<1> layout, MakeLayout<1>(given.shape(), {strides}));
  std::vector<int64_t> picks(given.size());
  for (int64_t i = 0; i < given.size(); ++i) {
    picks[i] = layout.Locate(i).of[0] + (indices.At(i, data.dim(axis)) * stride);
  }
  return Pick(gpu, data, picks, data.size(), /*block=*/1, out);
}

absl::Status GatherNd(const Gpu& gpu, int64_t batch_dims, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(Shape shape, kernels::GatherNdShape(data, given, batch_dims));
  const auto batch = static_cast<int>(batch_dims);
  const auto depth = static_cast<int>(given.shape().back());
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, batch, depth));
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(data.dtype(), std::move(shape)));
  context.SetOutput(0, out);
  if (out.size() == 0) return absl::OkStatus();
  const int64_t per_batch = Product(given.shape(), batch, given.rank() - 1);
  std::vector<int64_t> picks(given.size() / depth);
  for (int64_t n = 0; n < std::ssize(picks); ++n) {
    picks[n] = n / per_batch;
    for (int k = 0; k < depth; ++k) {
      const int64_t dim = data.dim(batch + k);
      picks[n] = (picks[n] * dim) + indices.At((n * depth) + k, dim);
    }
  }
  const int64_t block = Product(data.shape(), batch + depth, data.rank());
  return Pick(gpu, data, picks, data.size() / block, block, out);
}

KernelOr CreateGatherNd(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t batch, setup.attributes().Get<int64_t>("batch_dims", 0));
  return Calling(GatherNd, gpu, batch)(setup);
}

absl::Status Trilu(const Gpu& gpu, bool upper, KernelContext& context) {
  const Tensor& x = context.input(0);
  if (x.rank() < 2) {
    return InvalidArgument("the input is ", x.type_string(), ", but needs at least two dimensions");
  }
  WEFT_ASSIGN_OR_RETURN(const int64_t diagonal,
                        context.input(1) ? kernels::ReadInt(context.input(1), "k") : 0);
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(x.dtype(), x.shape()));
  context.SetOutput(0, out);
  const int64_t rows = x.dim(x.rank() - 2);
  const int64_t columns = x.dim(x.rank() - 1);
  const int64_t shift = std::clamp(diagonal, -rows, columns) + (upper ? 0 : 1);
  return gpu.ForElements(
      x.size(), TriangleKernel{static_cast<int>(SizeOf(x.dtype())), upper, x.size(), rows, columns,
                               shift, RegionOf(x), RegionOf(out)});
}

KernelOr CreateTrilu(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool upper, kernels::ReadFlag(setup, "upper", /*fallback=*/true));
  return Calling(Trilu, gpu, upper)(setup);
}

absl::Status ConstantOfShape(const Gpu& gpu, const Tensor& value, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Shape shape, kernels::ReadInts(context.input(0), "the shape"));
  return SetResult(context, gpu.Densify(View::Of(value).BroadcastTo(shape)));
}

KernelOr CreateConstantOfShape(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(Tensor value,
                        setup.attributes().Get<Tensor>("value", Tensor::Scalar(0.0f)));
  WEFT_RETURN_IF_ERROR(kernels::RequireScalar(value, value.dtype(), "value"));
  WEFT_ASSIGN_OR_RETURN(value, gpu.UploadScalar(value));
  return Calling(ConstantOfShape, gpu, value)(setup);
}

}  // namespace

void RegisterMovement(const Gpu& gpu, KernelRegistry& registry) {
  // The CPU's kernels for these never look at the elements of input 0.
  KernelRegistry generators;
  kernels::RegisterGenerators(generators);
  for (const char* op : {"Shape", "Size"}) registry.Register(*generators.Find("", op, 1));
  kernels::RegisterViews(registry);
  kernels::RegisterStridedCopies(registry, std::bind_front(CopyStrided, gpu));

  const auto along_axis = [&](auto* compute) {
    return kernels::AlongAxis(std::bind_front(compute, gpu));
  };
  registry.Register(PureOp("Concat", 1, INT_MAX, along_axis(Concat)));
  registry.Register(PureOp("Gather", 2, 2, along_axis(Gather)));
  registry.Register(PureOp("GatherElements", 2, 2, along_axis(GatherElements)));
  registry.Register(PureOp("GatherND", 2, 2, std::bind_front(CreateGatherNd, gpu)));
  registry.Register(PureOp("Trilu", 1, 2, std::bind_front(CreateTrilu, gpu)));
  registry.Register(PureOp("ConstantOfShape", 1, 1, std::bind_front(CreateConstantOfShape, gpu)));
}

}  // namespace weft::cuda
