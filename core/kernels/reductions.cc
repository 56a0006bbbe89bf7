// The Reduce operators.
//
// Each result is computed by one thread in a fixed order, so it does not depend on the team's size.

#include "core/kernels/reductions.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <type_traits>

#include "absl/strings/str_join.h"
#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/lines.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/shared_loops.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

template <typename Function, typename T>
constexpr T IdentityOf() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<Function, Least>) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  } else if constexpr (std::is_same_v<Function, Greatest>) {
    return Limits::has_infinity ? static_cast<T>(0 - Limits::infinity()) : Limits::lowest();
  } else {
    return std::is_same_v<Function, Times> ? 1 : 0;
  }
}

template <typename Function, typename T>
void FoldRow(const void* in, int64_t count, void* out) {
  T result = IdentityOf<Function, T>();
  for (int64_t i = 0; i < count; ++i) result = Function{}(result, ElementAt<T>(in, i));
  *static_cast<T*>(out) = result;
}

// One way to combine elements of one type.
struct Folding {
  RowLoop combine;
  FoldLoop fold;
};

template <typename Function, typename T>
constexpr Folding kFolding = {MapRow<Function, T, T>, FoldRow<Function, T>};

template <typename Function>
absl::StatusOr<Folding> FoldingFor(DType dtype, const TypedLoops& combine, FoldLoop float32) {
  // These are not left to widening, which would get the result for no elements wrong.
  if constexpr (std::is_same_v<Function, Least> || std::is_same_v<Function, Greatest>) {
    if (dtype == DType::kBool) return kFolding<Function, bool>;
    if (dtype == DType::kInt8) return kFolding<Function, int8_t>;
    if (dtype == DType::kUint8) return kFolding<Function, uint8_t>;
    if (dtype == DType::kInt16) return kFolding<Function, int16_t>;
    if (dtype == DType::kUint16) return kFolding<Function, uint16_t>;
  }
  Folding folding = {.fold = float32};
  WEFT_ASSIGN_OR_RETURN(folding.combine, combine.For(dtype));
  WEFT_RETURN_IF_ERROR(WithWideType(dtype, [&]<typename T>(T) {
    if constexpr (!std::is_same_v<T, float>) folding.fold = FoldRow<Function, T>;
    return absl::OkStatus();
  }));
  return folding;
}

void ReduceLines(const Tensor& x, Lines lines, Folding folding, Tensor& out) {
  const auto [combine, fold] = folding;
  const auto width = static_cast<int64_t>(SizeOf(x.dtype()));
  ParallelFor(0, out.size(), GrainFor(lines.length), [&](int64_t begin, int64_t end) {
    if (lines.inner == 1 || lines.length == 0) {
      for (int64_t i = begin; i < end; ++i) {
        fold(x.data() + (i * lines.length * width), lines.length, out.mutable_data() + (i * width));
      }
      return;
    }
    // Neighbouring results advance together, few enough that they stay in the first-level cache.
    constexpr int64_t kBlock = 2048;
    while (begin < end) {
      const int64_t count = std::min({kBlock, end - begin, lines.inner - (begin % lines.inner)});
      const std::byte* from = x.data() + (lines.Start(begin) * width);
      std::byte* to = out.mutable_data() + (begin * width);
      std::memcpy(to, from, count * width);
      for (int64_t i = 1; i < lines.length; ++i) {
        const Operand operands[] = {{to, 1}, {from + (i * lines.inner * width), 1}};
        combine(operands, to, count);
      }
      begin += count;
    }
  });
}

// Reduces a tensor whose `axes` may not be neighbours. If not, a copy first puts them last.
absl::Status ReduceAxes(const Tensor& x, AxisSet axes, const absl::StatusOr<Folding>& folding,
                        Allocator& allocator, Tensor& out) {
  WEFT_RETURN_IF_ERROR(folding.status());
  if (out.size() == 0) return absl::OkStatus();
  int begin = 0;
  int end = x.rank();
  const auto is_reduced = [&](int axis) { return axes[axis] && x.dim(axis) != 1; };
  while (begin < end && !is_reduced(begin)) ++begin;
  while (begin < end && !is_reduced(end - 1)) --end;
  bool adjacent = true;
  for (int axis = begin; axis < end; ++axis) adjacent &= axes[axis] || x.dim(axis) == 1;
  if (adjacent) {
    ReduceLines(x, Lines(x.shape(), begin, end), *folding, out);
    return absl::OkStatus();
  }
  const Shape dense = StridesOf(x.shape());
  Shape shape;
  Shape strides;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes[axis] != reduced) continue;
      shape.push_back(x.dim(axis));
      strides.push_back(dense[axis]);
    }
  }
  WEFT_ASSIGN_OR_RETURN(Tensor moved, Tensor::Allocate(x.dtype(), shape, allocator));
  CopyStrided(x, 0, shape, strides, moved);
  ReduceLines(moved, Lines(shape, shape.size() - axes.count(), shape.size()), *folding, out);
  return absl::OkStatus();
}

// Each of these fills `out`, which has the type of `x` and an element for each result.
using Reduction = absl::Status (*)(const Tensor& x, AxisSet axes, Allocator& allocator,
                                   Tensor& out);

absl::Status ProductOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  const auto folding =
      FoldingFor<Times>(x.dtype(), SharedLoops::Get().multiply, BestFloatLoops().fold_product);
  return ReduceAxes(x, axes, folding, allocator, out);
}

absl::Status MinOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  const auto folding =
      FoldingFor<Least>(x.dtype(), SharedLoops::Get().min, BestFloatLoops().fold_min);
  return ReduceAxes(x, axes, folding, allocator, out);
}

absl::Status MaxOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  const auto folding =
      FoldingFor<Greatest>(x.dtype(), SharedLoops::Get().max, BestFloatLoops().fold_max);
  return ReduceAxes(x, axes, folding, allocator, out);
}

// The mean of nothing is a NaN, or 0 for integers.
absl::Status MeanOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  WEFT_RETURN_IF_ERROR(SumOf(x, axes, allocator, out));
  return WithWideType(x.dtype(), [&]<typename T>(T) {
    const int64_t count = x.size() / std::max<int64_t>(out.size(), 1);
    for (T& sum : out.mutable_values<T>()) {
      if constexpr (std::is_integral_v<T>) {
        sum = static_cast<T>(sum / std::max<int64_t>(count, 1));
      } else {
        sum /= static_cast<T>(count);
      }
    }
    return absl::OkStatus();
  });
}

absl::Status Apply(const TypedLoops& loops, std::initializer_list<const Tensor*> inputs,
                   Tensor& out) {
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop, loops.For(out.dtype()));
  RunRows(loop, inputs, out);
  return absl::OkStatus();
}

absl::Status L1Of(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  WEFT_ASSIGN_OR_RETURN(Tensor terms, Tensor::Allocate(x.dtype(), x.shape(), allocator));
  WEFT_RETURN_IF_ERROR(Apply(SharedLoops::Get().abs, {&x}, terms));
  return SumOf(terms, axes, allocator, out);
}

absl::Status SumSquareOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  WEFT_ASSIGN_OR_RETURN(Tensor terms, Tensor::Allocate(x.dtype(), x.shape(), allocator));
  WEFT_RETURN_IF_ERROR(Apply(SharedLoops::Get().multiply, {&x, &x}, terms));
  return SumOf(terms, axes, allocator, out);
}

absl::Status L2Of(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  WEFT_RETURN_IF_ERROR(SumSquareOf(x, axes, allocator, out));
  return Apply(SharedLoops::Get().sqrt, {&out}, out);
}

absl::Status LogSumOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  WEFT_RETURN_IF_ERROR(SumOf(x, axes, allocator, out));
  return Apply(SharedLoops::Get().log, {&out}, out);
}

// The greatest term is taken out first, so that no exponential overflows.
absl::Status LogSumExpOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  using FiniteOrZero = decltype([](auto value) { return std::isfinite(value) ? value : 0; });
  const SharedLoops& loops = SharedLoops::Get();
  WEFT_ASSIGN_OR_RETURN(
      Tensor peaks,
      Tensor::Allocate(x.dtype(), ReducedShape(x.shape(), axes, /*keep_dims=*/true), allocator));
  WEFT_RETURN_IF_ERROR(MaxOf(x, axes, allocator, peaks));
  WEFT_RETURN_IF_ERROR(
      Apply({MapRow<FiniteOrZero, float>, MapRow<FiniteOrZero, double>}, {&peaks}, peaks));
  WEFT_ASSIGN_OR_RETURN(Tensor terms, Tensor::Allocate(x.dtype(), x.shape(), allocator));
  WEFT_RETURN_IF_ERROR(Apply(loops.subtract, {&x, &peaks}, terms));
  WEFT_RETURN_IF_ERROR(Apply(loops.exp, {&terms}, terms));
  WEFT_RETURN_IF_ERROR(LogSumOf(terms, axes, allocator, out));
  peaks = peaks.View(out.shape());
  return Apply(loops.add, {&out, &peaks}, out);
}

struct Reducer {
  const char* op;
  Reduction reduce;
  std::span<const DType> types = kWideTypes;
  bool keeps_one = false;  // The result for one element is that element.
  bool real = false;       // Integers are computed as float64.
  int input_opset = 18;    // From which the axes are an input.
};

absl::Status Reduce(const Reducer& reducer, AxisSet axes, bool keep_dims, KernelContext& context) {
  const Tensor& x = context.input(0);
  if (std::ranges::count(reducer.types, x.dtype()) == 0) {
    return UnsupportedType(x.dtype(), absl::StrJoin(reducer.types, ", "));
  }
  Allocator& allocator = context.allocator();
  Shape shape = ReducedShape(x.shape(), axes, keep_dims);
  if (reducer.keeps_one && NumElements(shape) == x.size()) {
    context.SetOutput(0, x.View(std::move(shape)));
    return absl::OkStatus();
  }
  if (!reducer.real || IsReal(x.dtype())) {
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
    return reducer.reduce(x, axes, allocator, *out);
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor real, Convert(x, DType::kFloat64, allocator));
  WEFT_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kFloat64, std::move(shape), allocator));
  WEFT_RETURN_IF_ERROR(reducer.reduce(real, axes, allocator, out));
  return SetConverted(context, 0, out, x.dtype());
}

KernelOr CreateReduce(const Reducer& reducer, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto argument,
                        IntsArgument::Create(setup, "axes", 1, reducer.input_opset));
  WEFT_ASSIGN_OR_RETURN(const bool keep_dims, ReadFlag(setup, "keepdims", true));
  WEFT_ASSIGN_OR_RETURN(const bool noop, ReadFlag(setup, "noop_with_empty_axes", false));
  return MakeKernel([=](KernelContext& context) -> absl::Status {
    const int rank = context.input(0).rank();
    WEFT_ASSIGN_OR_RETURN(const Shape listed, argument.Read(context));
    WEFT_ASSIGN_OR_RETURN(AxisSet axes, NormalizeAxes(listed, rank));
    if (listed.empty() && !noop) axes = (uint64_t{1} << rank) - 1;
    return Reduce(reducer, axes, keep_dims, context);
  });
}

constexpr DType kOrderedTypes[] = {DType::kFloat32, DType::kFloat64, DType::kInt8,  DType::kInt16,
                                   DType::kInt32,   DType::kInt64,   DType::kUint8, DType::kUint16,
                                   DType::kUint32,  DType::kUint64,  DType::kBool};

}  // namespace

absl::Status SumOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out) {
  const auto folding =
      FoldingFor<Plus>(x.dtype(), SharedLoops::Get().add, BestFloatLoops().fold_sum);
  return ReduceAxes(x, axes, folding, allocator, out);
}

void RegisterReductions(KernelRegistry& registry) {
  const Reducer reducers[] = {
      {.op = "ReduceSum", .reduce = SumOf, .keeps_one = true, .input_opset = 13},
      {.op = "ReduceMean", .reduce = MeanOf, .keeps_one = true},
      {.op = "ReduceProd", .reduce = ProductOf, .keeps_one = true},
      {.op = "ReduceMin", .reduce = MinOf, .types = kOrderedTypes, .keeps_one = true},
      {.op = "ReduceMax", .reduce = MaxOf, .types = kOrderedTypes, .keeps_one = true},
      {.op = "ReduceL1", .reduce = L1Of},
      {.op = "ReduceSumSquare", .reduce = SumSquareOf},
      {.op = "ReduceL2", .reduce = L2Of, .real = true},
      {.op = "ReduceLogSum", .reduce = LogSumOf, .real = true},
      {.op = "ReduceLogSumExp", .reduce = LogSumExpOf, .real = true},
  };
  for (const Reducer& reducer : reducers) {
    KernelDef def =
        Taking(reducer.types, PureOp(reducer.op, 1, 1, std::bind_front(CreateReduce, reducer)));
    registry.Register(def);
    def.max_inputs = 2;
    registry.Register(Since(reducer.input_opset, def));
  }
}

}  // namespace weft::kernels
