// Operators that rearrange elements of any type: Transpose, Expand, Tile, Slice, Split and Concat.

#include "core/kernels/layout.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/families.h"
#include "core/kernels/strided.h"
#include "core/kernels/support.h"

namespace weft::kernels {
namespace {

absl::Status CopyOnHost(KernelContext& context, int index, Shape shape, int64_t first,
                        const Shape& strides) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(index, x.dtype(), std::move(shape)));
  CopyStrided(x, first, out->shape(), strides, *out);
  return absl::OkStatus();
}

absl::Status Transpose(const std::vector<int64_t>& perm, const StridedCopy& copy,
                       KernelContext& context) {
  const Tensor& x = context.input(0);
  const int rank = x.rank();
  if (!perm.empty() && (perm.size() != rank || !NormalizeAxes(perm, rank).ok())) {
    return InvalidArgument("perm ", FormatShape(perm), " is not a permutation of the axes of ",
                           x.type_string());
  }
  const Shape dense = StridesOf(x.shape());
  Shape shape(rank);
  Shape strides(rank);
  bool keeps_order = true;
  int previous = -1;
  for (int i = 0; i < rank; ++i) {
    const int axis = perm.empty() ? rank - 1 - i : static_cast<int>(perm[i] + rank) % rank;
    shape[i] = x.dim(axis);
    strides[i] = dense[axis];
    if (shape[i] != 1) keeps_order &= std::exchange(previous, axis) < axis;
  }
  if (!keeps_order) return copy(context, 0, std::move(shape), 0, strides);
  context.SetOutput(0, x.View(std::move(shape)));
  return absl::OkStatus();
}

KernelOr CreateTranspose(const StridedCopy& copy, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto perm, setup.attributes().Get<std::vector<int64_t>>("perm", {}));
  return MakeKernel([=](KernelContext& context) { return Transpose(perm, copy, context); });
}

absl::Status Expand(const StridedCopy& copy, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape wanted, ReadInts(context.input(1), "shape"));
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(x.shape(), wanted));
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, ByteSize(x.dtype(), shape));
  if (bytes == x.byte_size()) {
    context.SetOutput(0, x.View(std::move(shape)));
    return absl::OkStatus();
  }
  const Shape strides = BroadcastStrides(x.shape(), shape.size());
  return copy(context, 0, std::move(shape), 0, strides);
}

KernelOr CreateExpand(const StridedCopy& copy, KernelSetup&) {
  return MakeKernel(std::bind_front(Expand, copy));
}

absl::Status Tile(KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape repeats, ReadInts(context.input(1), "repeats"));
  const auto refuse = [&](std::string_view why) {
    return InvalidArgument("cannot tile ", x.type_string(), " by ", FormatShape(repeats), ": ",
                           why);
  };
  if (repeats.size() != x.rank()) return refuse("there must be a count for each axis");
  // Each axis is copied as two: the repeat, which stands still in the input, then the axis itself.
  const Shape dense = StridesOf(x.shape());
  Shape shape(x.rank());
  Shape split;
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] < 0) return refuse("a count is negative");
    if (__builtin_mul_overflow(repeats[axis], x.dim(axis), &shape[axis])) {
      return refuse("the result is too large to exist");
    }
    split.push_back(repeats[axis]);
    strides.push_back(0);
    split.push_back(x.dim(axis));
    strides.push_back(dense[axis]);
  }
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
  CopyStrided(x, 0, split, strides, *out);
  return absl::OkStatus();
}

struct Extent {
  int64_t start;
  int64_t count;
};

// What a slice takes from an axis of size `dim`. Exporters write "to the end" as INT64_MAX or
// INT64_MIN, so no bound or step may be negated or added to before it is clamped.
Extent SliceExtent(int64_t dim, int64_t start, int64_t end, int64_t step) {
  if (dim == 0) return {0, 0};
  if (start < 0) start += dim;
  if (end < 0) end += dim;
  if (step > 0) {
    start = std::clamp<int64_t>(start, 0, dim);
    end = std::clamp<int64_t>(end, 0, dim);
    return start < end ? Extent{start, ((end - start - 1) / step) + 1} : Extent{0, 0};
  }
  start = std::clamp<int64_t>(start, 0, dim - 1);
  end = std::clamp<int64_t>(end, -1, dim - 1);
  return start > end ? Extent{start, ((end - start + 1) / step) + 1} : Extent{0, 0};
}

struct SliceArguments {
  IntsArgument starts, ends, axes, steps;
};

absl::Status Slice(const SliceArguments& arguments, const StridedCopy& copy,
                   KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape starts, arguments.starts.Read(context));
  WEFT_ASSIGN_OR_RETURN(const Shape ends, arguments.ends.Read(context));
  WEFT_ASSIGN_OR_RETURN(Shape axes, arguments.axes.Read(context));
  WEFT_ASSIGN_OR_RETURN(Shape steps, arguments.steps.Read(context));
  if (!arguments.axes.is_given()) {
    axes.resize(starts.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (!arguments.steps.is_given()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    return InvalidArgument("starts ", FormatShape(starts), ", ends ", FormatShape(ends), ", axes ",
                           FormatShape(axes), " and steps ", FormatShape(steps),
                           " must have the same length");
  }
  WEFT_RETURN_IF_ERROR(NormalizeAxes(axes, x.rank()).status());

  Shape shape = x.shape();
  Shape strides = StridesOf(shape);
  int64_t first = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + x.rank() : axes[i];
    if (steps[i] == 0) return InvalidArgument("the step along axis ", axis, " is 0");
    const Extent extent = SliceExtent(shape[axis], starts[i], ends[i], steps[i]);
    shape[axis] = extent.count;
    first += extent.start * strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (extent.count > 1) strides[axis] *= steps[i];
  }
  return copy(context, 0, std::move(shape), first, strides);
}

KernelOr CreateSlice(const StridedCopy& copy, KernelSetup& setup) {
  SliceArguments arguments;
  WEFT_ASSIGN_OR_RETURN(arguments.starts, IntsArgument::Create(setup, "starts", 1, 10));
  WEFT_ASSIGN_OR_RETURN(arguments.ends, IntsArgument::Create(setup, "ends", 2, 10));
  WEFT_ASSIGN_OR_RETURN(arguments.axes, IntsArgument::Create(setup, "axes", 3, 10));
  WEFT_ASSIGN_OR_RETURN(arguments.steps, IntsArgument::Create(setup, "steps", 4, 10));
  WEFT_RETURN_IF_ERROR(arguments.starts.Require());
  WEFT_RETURN_IF_ERROR(arguments.ends.Require());
  return MakeKernel([=](KernelContext& context) { return Slice(arguments, copy, context); });
}

// Sizes that are equal, but for a smaller last one if `uneven` allows it.
absl::StatusOr<Shape> EqualParts(int64_t dim, int parts, bool uneven) {
  const int64_t size = (dim / parts) + (dim % parts != 0 ? 1 : 0);
  const int64_t last = dim - (size * (parts - 1));
  if (last < 0 || (last != size && !uneven)) {
    return InvalidArgument("an axis of size ", dim, " does not split into ", parts, " equal parts");
  }
  Shape sizes(parts, size);
  sizes.back() = last;
  return sizes;
}

absl::Status RequireParts(const Shape& sizes, int64_t dim, int parts) {
  int64_t left = dim;
  for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (left == 0 && sizes.size() == parts) return absl::OkStatus();
  return InvalidArgument("split ", FormatShape(sizes), " does not divide an axis of size ", dim,
                         " among ", parts, " outputs");
}

KernelOr CreateSplit(const StridedCopy& copy, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t given, setup.attributes().Get<int64_t>("axis", 0));
  WEFT_ASSIGN_OR_RETURN(const auto split, IntsArgument::Create(setup, "split", 1, 13));
  const int parts = setup.num_outputs();
  WEFT_ASSIGN_OR_RETURN(const int64_t stated,
                        setup.attributes().Get<int64_t>("num_outputs", parts));
  if (stated != parts || parts == 0) {
    return InvalidArgument("num_outputs is ", stated, ", and the node has ", parts, " outputs");
  }
  const bool uneven = setup.opset() >= 18;
  return MakeKernel([=](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
    WEFT_ASSIGN_OR_RETURN(const Shape sizes, split.is_given()
                                                 ? split.Read(context)
                                                 : EqualParts(x.dim(axis), parts, uneven));
    WEFT_RETURN_IF_ERROR(RequireParts(sizes, x.dim(axis), parts));
    const Shape strides = StridesOf(x.shape());
    Shape shape = x.shape();
    int64_t start = 0;
    for (int i = 0; i < parts; start += sizes[i++]) {
      if (!context.has_output(i)) continue;
      shape[axis] = sizes[i];
      WEFT_RETURN_IF_ERROR(copy(context, i, shape, start * strides[axis], strides));
    }
    return absl::OkStatus();
  });
}

// PyTorch lets a tensor of shape [0] be joined to any other, and its exports of caches rely on
// that.
bool IsPlaceholder(const Tensor& x) { return x.rank() == 1 && x.size() == 0; }

// The shape of the inputs from number `model` on. If `lenient`, placeholders are skipped.
absl::StatusOr<Shape> JoinedShape(const KernelContext& context, int model, int axis, bool lenient) {
  const Tensor& first = context.input(model);
  Shape shape = first.shape();
  for (int i = model + 1; i < context.num_inputs(); ++i) {
    const Tensor& x = context.input(i);
    if (lenient && IsPlaceholder(x)) continue;
    bool fits = x.rank() == first.rank();
    for (int a = 0; fits && a < x.rank(); ++a) fits = a == axis || x.dim(a) == first.dim(a);
    if (!fits) {
      return InvalidArgument("input ", i, " is ", x.type_string(), ", but input ", model, " is ",
                             first.type_string(), "; they may differ only along axis ", axis);
    }
    if (__builtin_add_overflow(shape[axis], x.dim(axis), &shape[axis])) {
      return InvalidArgument("the result is too large to exist");
    }
  }
  return shape;
}

absl::Status Concat(int64_t given, KernelContext& context) {
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  int model = 0;
  while (model + 1 < context.num_inputs() && IsPlaceholder(context.input(model))) ++model;
  const Tensor& first = context.input(model);
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, first.rank()));
  WEFT_ASSIGN_OR_RETURN(Shape shape, JoinedShape(context, model, axis, /*lenient=*/true));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, first.dtype(), std::move(shape)));
  if (out->size() == 0) return absl::OkStatus();

  // Each row of the output is a piece of each input in turn. Threads share it by bytes, since there
  // is often only one row.
  const auto width = static_cast<int64_t>(SizeOf(out->dtype()));
  const int64_t unit = Product(out->shape(), axis + 1, out->rank()) * width;
  const int64_t row_bytes = out->dim(axis) * unit;
  ParallelFor(0, out->size() * width, kGrainElements * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin / row_bytes, at = row * row_bytes; at < end; ++row) {
      for (int i = 0; i < context.num_inputs(); ++i) {
        const Tensor& x = context.input(i);
        const int64_t piece = x.size() == 0 ? 0 : x.dim(axis) * unit;
        const int64_t from = std::max(at, begin);
        const int64_t to = std::min(at + piece, end);
        if (from < to) {
          std::memcpy(out->mutable_data() + from, x.data() + (row * piece) + (from - at),
                      to - from);
        }
        at += piece;
      }
    }
  });
  return absl::OkStatus();
}

KernelOr CreateConcat(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis"));
  return MakeKernel([axis](KernelContext& context) { return Concat(axis, context); });
}

}  // namespace

absl::StatusOr<Shape> ConcatShape(const KernelContext& context, int axis) {
  return JoinedShape(context, 0, axis, /*lenient=*/false);
}

void RegisterStridedCopies(KernelRegistry& registry, const StridedCopy& copy) {
  registry.Register(PureOp("Transpose", 1, 1, std::bind_front(CreateTranspose, copy)));
  registry.Register(PureOp("Expand", 2, 2, std::bind_front(CreateExpand, copy)));
  registry.Register(PureOp("Slice", 1, 1, std::bind_front(CreateSlice, copy)));
  registry.Register(Since(10, PureOp("Slice", 3, 5, std::bind_front(CreateSlice, copy))));

  KernelDef split = PureOp("Split", 1, 1, std::bind_front(CreateSplit, copy));
  split.max_outputs = INT_MAX;
  registry.Register(split);
  split.max_inputs = 2;
  registry.Register(Since(13, split));
}

void RegisterLayout(KernelRegistry& registry) {
  RegisterStridedCopies(registry, CopyOnHost);
  registry.Register(PureOp("Tile", 2, 2, Stateless(Tile)));
  registry.Register(PureOp("Concat", 1, INT_MAX, CreateConcat));
}

}  // namespace weft::kernels
