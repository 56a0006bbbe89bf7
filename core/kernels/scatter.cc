// Operators that overwrite parts of a tensor: ScatterElements, Scatter, ScatterND and
// TensorScatter.
//
// Updates are applied in order by one thread, so repeated indices give the same result every time.

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/kernels/cast.h"
#include "core/kernels/choice.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/gather.h"
#include "core/kernels/shared_loops.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

enum class Merge : uint8_t { kNone, kAdd, kMul, kMax, kMin };

absl::StatusOr<Merge> ReadMerge(const KernelSetup& setup) {
  return ReadChoice<Merge>(setup, "reduction", {"none", "add", "mul", "max", "min"});
}

const TypedLoops& LoopsOf(Merge merge) {
  const SharedLoops& loops = SharedLoops::Get();
  if (merge == Merge::kAdd) return loops.add;
  if (merge == Merge::kMul) return loops.multiply;
  return merge == Merge::kMax ? loops.max : loops.min;
}

// Merges runs of elements of the updates into the output.
struct Writer {
  void Put(int64_t to, int64_t from, int64_t count) const {
    std::byte* target = out + (to * width);
    const std::byte* source = updates + (from * width);
    if (merge == nullptr) {
      std::memcpy(target, source, count * width);
    } else {
      const Operand operands[] = {{target, 1}, {source, 1}};
      merge(operands, target, count);
    }
  }

  std::byte* out;
  const std::byte* updates;
  int64_t width;
  RowLoop merge = nullptr;
};

// Sets the output to input 0 as changed by `write`, which is called only if there are updates.
absl::Status Update(KernelContext& context, const Tensor& updates, Merge merge,
                    absl::FunctionRef<void(const Writer&)> write) {
  const Tensor& data = context.input(0);
  WEFT_RETURN_IF_ERROR(RequireType(updates, data.dtype(), "updates"));
  if (updates.size() == 0) {
    context.SetOutput(0, data);
    return absl::OkStatus();
  }
  const DType dtype = merge == Merge::kNone ? data.dtype() : WideType(data.dtype());
  Writer writer = {.updates = updates.data(), .width = static_cast<int64_t>(SizeOf(dtype))};
  if (merge != Merge::kNone) {
    WEFT_ASSIGN_OR_RETURN(writer.merge, LoopsOf(merge).For(dtype));
  }
  if (dtype == data.dtype()) {
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutputOver({0}, 0, dtype, data.shape()));
    if (out->data() != data.data()) CopyStrided(data, 0, Shape{data.size()}, {1}, *out);
    writer.out = out->mutable_data();
    write(writer);
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(Tensor wide, Convert(data, dtype, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(const Tensor wide_updates, Convert(updates, dtype, context.allocator()));
  writer.out = wide.mutable_data();
  writer.updates = wide_updates.data();
  write(writer);
  return SetConverted(context, 0, wide, data.dtype());
}

absl::Status RequireUpdates(const Tensor& updates, const Shape& shape) {
  if (updates.shape() == shape) return absl::OkStatus();
  return InvalidArgument("updates is ", updates.type_string(), ", but must have the shape ",
                         FormatShape(shape));
}

absl::Status ScatterElements(Merge merge, int axis, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  WEFT_RETURN_IF_ERROR(CheckGatherElements(data, given, axis));
  WEFT_RETURN_IF_ERROR(RequireUpdates(context.input(2), given.shape()));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, axis));
  return Update(context, context.input(2), merge, [&](const Writer& writer) {
    Shape strides = StridesOf(data.shape());
    const int64_t axis_stride = std::exchange(strides[axis], 0);
    const RowWalker walker(given.shape(), {&strides, 1});
    walker.Walk(0, given.size(), [&](int64_t first, const RowWalker::Offsets& at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices.At(first + i, data.dim(axis));
        writer.Put(at[0] + (i * walker.stride(0, 0)) + (index * axis_stride), first + i, 1);
      }
    });
  });
}

KernelOr CreateScatterElements(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Merge merge, ReadMerge(setup));
  return AlongAxis(std::bind_front(ScatterElements, merge))(setup);
}

absl::Status ScatterNd(Merge merge, KernelContext& context) {
  const Tensor& data = context.input(0);
  const Tensor& given = context.input(1);
  const Tensor& updates = context.input(2);
  if (given.rank() == 0 || given.shape().back() > data.rank()) {
    return InvalidArgument("indices ", FormatShape(given.shape()),
                           " must end with a size that is at most the rank of ",
                           data.type_string());
  }
  const auto depth = static_cast<int>(given.shape().back());
  Shape shape(given.shape().begin(), given.shape().end() - 1);
  for (int axis = depth; axis < data.rank(); ++axis) shape.push_back(data.dim(axis));
  WEFT_RETURN_IF_ERROR(RequireUpdates(updates, shape));
  WEFT_ASSIGN_OR_RETURN(const Indices indices, Indices::Check(given, data, 0, depth));
  return Update(context, updates, merge, [&](const Writer& writer) {
    const int64_t block = Product(data.shape(), depth, data.rank());
    for (int64_t n = 0; n * block < updates.size(); ++n) {
      int64_t target = 0;
      for (int k = 0; k < depth; ++k) {
        target = (target * data.dim(k)) + indices.At((n * depth) + k, data.dim(k));
      }
      writer.Put(target * block, n * block, block);
    }
  });
}

KernelOr CreateScatterNd(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Merge merge, ReadMerge(setup));
  return MakeKernel([merge](KernelContext& context) { return ScatterNd(merge, context); });
}

enum class Overflow : uint8_t { kRefuse, kWrap };

// Where each sample's update starts, given that it is `length` long and the cache holds `capacity`.
absl::StatusOr<Shape> ReadStarts(const Tensor& given, int64_t batch, int64_t length,
                                 int64_t capacity, Overflow overflow) {
  WEFT_ASSIGN_OR_RETURN(Shape starts, ReadInts(given, "write_indices"));
  if (std::ssize(starts) != batch) {
    return InvalidArgument("write_indices is ", given.type_string(), ", but the batch is ", batch);
  }
  for (const int64_t start : starts) {
    if (start < 0 || (overflow == Overflow::kRefuse && start > capacity - length)) {
      return InvalidArgument("an update of length ", length, " at ", start,
                             " does not fit in a cache of length ", capacity);
    }
  }
  return starts;
}

absl::Status TensorScatter(int64_t given, Overflow overflow, KernelContext& context) {
  const Tensor& cache = context.input(0);
  const Tensor& update = context.input(1);
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, cache.rank()));
  if (axis == 0) return InvalidArgument("axis ", given, " is the batch, and not a sequence");
  const int64_t capacity = cache.dim(axis);
  Shape shape = cache.shape();
  if (update.rank() == cache.rank()) shape[axis] = std::min(update.dim(axis), capacity);
  WEFT_RETURN_IF_ERROR(RequireUpdates(update, shape));
  const int64_t length = shape[axis];
  Shape starts;
  if (context.input(2)) {
    WEFT_ASSIGN_OR_RETURN(starts,
                          ReadStarts(context.input(2), shape[0], length, capacity, overflow));
  }
  return Update(context, update, Merge::kNone, [&](const Writer& writer) {
    const int64_t per_sample = Product(shape, 1, axis);
    const int64_t inner = Product(shape, axis + 1, shape.size());
    for (int64_t n = 0; n < shape[0] * per_sample; ++n) {
      const int64_t start = starts.empty() ? 0 : starts[n / per_sample] % capacity;
      const int64_t head = std::min(length, capacity - start);
      writer.Put(((n * capacity) + start) * inner, n * length * inner, head * inner);
      writer.Put(n * capacity * inner, ((n * length) + head) * inner, (length - head) * inner);
    }
  });
}

KernelOr CreateTensorScatter(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", -2));
  WEFT_ASSIGN_OR_RETURN(const auto overflow,
                        ReadChoice<Overflow>(setup, "mode", {"linear", "circular"}));
  return MakeKernel([=](KernelContext& context) { return TensorScatter(axis, overflow, context); });
}

}  // namespace

void RegisterScatter(KernelRegistry& registry) {
  registry.Register(PureOp("Scatter", 3, 3, CreateScatterElements));
  registry.Register(PureOp("ScatterElements", 3, 3, CreateScatterElements));
  registry.Register(PureOp("ScatterND", 3, 3, CreateScatterNd));
  registry.Register(PureOp("TensorScatter", 2, 3, CreateTensorScatter));
}

}  // namespace weft::kernels
