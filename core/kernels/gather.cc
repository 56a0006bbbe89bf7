// Gather, GatherElements and GatherND.

#include "core/kernels/gather.h"

#include <algorithm>
#include <cstring>

#include "core/base/parallel_for.h"
#include "core/kernels/families.h"
#include "core/kernels/strided.h"
#include "core/kernels/support.h"

namespace weft::kernels {
namespace {

// A memcpy that is a single move for the commonest elements.
void CopyBlock(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, bytes);
  }
}

absl::Status Gather(int axis, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, axis));
  Shape shape = GatherShape(data, given, axis);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, data.dtype(), std::move(shape)));
  if (out->size() == 0) return absl::OkStatus();

  const int64_t dim = data.dim(axis);
  const int64_t block = Product(data.shape(), axis + 1, data.rank());
  const int64_t bytes = block * static_cast<int64_t>(SizeOf(data.dtype()));
  ParallelFor(0, out->size() / block, GrainFor(block), [&](int64_t begin, int64_t end) {
    const std::byte* from = data.data() + (begin / given.size() * dim * bytes);
    for (int64_t n = begin, i = begin % given.size(); n < end; ++n, ++i) {
      if (i == given.size()) {
        i = 0;
        from += dim * bytes;
      }
      CopyBlock(out->mutable_data() + (n * bytes), from + (indices.At(i, dim) * bytes), bytes);
    }
  });
  return absl::OkStatus();
}

absl::Status GatherElements(int axis, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_RETURN_IF_ERROR(CheckGatherElements(data, given, axis));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, axis));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, data.dtype(), given.shape()));
  if (out->size() == 0) return absl::OkStatus();

  Shape strides = StridesOf(data.shape());
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  const int64_t dim = data.dim(axis);
  const auto width = static_cast<int64_t>(SizeOf(data.dtype()));
  const RowWalker walker(given.shape(), {&strides, 1});
  ParallelFor(0, out->size(), kGrainElements, [&](int64_t begin, int64_t end) {
    walker.Walk(begin, end, [&](int64_t first, const RowWalker::Offsets& at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t source =
            at[0] + (i * walker.stride(0, 0)) + (indices.At(first + i, dim) * axis_stride);
        CopyBlock(out->mutable_data() + ((first + i) * width), data.data() + (source * width),
                  width);
      }
    });
  });
  return absl::OkStatus();
}

absl::Status GatherNd(int64_t batch_dims, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_ASSIGN_OR_RETURN(Shape shape, GatherNdShape(data, given, batch_dims));
  const auto batch = static_cast<int>(batch_dims);
  const auto depth = static_cast<int>(given.shape().back());
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, batch, depth));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, data.dtype(), std::move(shape)));
  if (out->size() == 0) return absl::OkStatus();

  const int64_t block = Product(data.shape(), batch + depth, data.rank());
  const int64_t bytes = block * static_cast<int64_t>(SizeOf(data.dtype()));
  const int64_t per_batch = Product(given.shape(), batch, given.rank() - 1);
  ParallelFor(0, out->size() / block, GrainFor(block), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      int64_t source = n / per_batch;
      for (int k = 0; k < depth; ++k) {
        const int64_t dim = data.dim(batch + k);
        source = (source * dim) + indices.At((n * depth) + k, dim);
      }
      CopyBlock(out->mutable_data() + (n * bytes), data.data() + (source * bytes), bytes);
    }
  });
  return absl::OkStatus();
}

KernelOr CreateGatherNd(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t batch, setup.attributes().Get<int64_t>("batch_dims", 0));
  return MakeKernel([batch](KernelContext& context) { return GatherNd(batch, context); });
}

}  // namespace

absl::StatusOr<Indices> Indices::Check(const Tensor& indices, const Tensor& data, int axis,
                                       int count) {
  WEFT_RETURN_IF_ERROR(RequireInts(indices, "indices"));
  const Indices result(indices);
  for (int64_t i = 0; i < indices.size();) {
    for (int a = axis; a < axis + count; ++a, ++i) {
      const int64_t index = result.Raw(i);
      const int64_t dim = data.dim(a);
      if (index < -dim || index >= dim) {
        return InvalidArgument("index ", index, " (element ", i,
                               " of the indices) is out of range [", -dim, ", ", dim - 1,
                               "] for axis ", a, " of ", data.type_string());
      }
    }
  }
  return result;
}

Shape GatherShape(const Tensor& data, const Tensor& given, int axis) {
  Shape shape(data.shape().begin(), data.shape().begin() + axis);
  for (const int64_t dim : given.shape()) shape.push_back(dim);
  for (int a = axis + 1; a < data.rank(); ++a) shape.push_back(data.dim(a));
  return shape;
}

absl::Status CheckGatherElements(const Tensor& data, const Tensor& given, int axis) {
  bool fits = given.rank() == data.rank();
  for (int a = 0; fits && a < data.rank(); ++a) fits = a == axis || given.dim(a) <= data.dim(a);
  if (!fits) {
    return InvalidArgument("indices ", FormatShape(given.shape()), " must have the rank of ",
                           data.type_string(), ", and be no larger except along axis ", axis);
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> GatherNdShape(const Tensor& data, const Tensor& given, int64_t batch_dims) {
  const auto refuse = [&](std::string_view why) {
    return InvalidArgument("indices ", FormatShape(given.shape()), " do not fit ",
                           data.type_string(), " with batch_dims ", batch_dims, ": ", why);
  };
  if (batch_dims < 0 || batch_dims >= std::min(data.rank(), given.rank())) {
    return refuse("batch_dims must be at least 0, and less than both ranks");
  }
  const auto batch = static_cast<int>(batch_dims);
  if (!std::equal(data.shape().begin(), data.shape().begin() + batch, given.shape().begin())) {
    return refuse("their batch dimensions differ");
  }
  if (given.shape().back() < 1 || given.shape().back() > data.rank() - batch) {
    return refuse("their last size must be from 1 to the number of axes after the batch");
  }
  const auto depth = static_cast<int>(given.shape().back());
  Shape shape(given.shape().begin(), given.shape().end() - 1);
  for (int a = batch + depth; a < data.rank(); ++a) shape.push_back(data.dim(a));
  return shape;
}

KernelFactory AlongAxis(std::function<absl::Status(int axis, KernelContext&)> compute) {
  return [compute = std::move(compute)](KernelSetup& setup) -> KernelOr {
    WEFT_ASSIGN_OR_RETURN(const int64_t given, setup.attributes().Get<int64_t>("axis", 0));
    return MakeKernel([compute, given](KernelContext& context) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, context.input(0).rank()));
      return compute(axis, context);
    });
  };
}

void RegisterGather(KernelRegistry& registry) {
  registry.Register(PureOp("Gather", 2, 2, AlongAxis(Gather)));
  registry.Register(PureOp("GatherElements", 2, 2, AlongAxis(GatherElements)));
  registry.Register(PureOp("GatherND", 2, 2, CreateGatherNd));
}

}  // namespace weft::kernels
