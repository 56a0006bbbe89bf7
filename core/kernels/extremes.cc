// ArgMin, ArgMax and Hardmax.

#include <algorithm>

#include "core/base/parallel_for.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/lines.h"
#include "core/kernels/scalar_math.h"

namespace weft::kernels {
namespace {

struct Search {
  bool greatest;
  bool last;  // Of equal elements.
};

// As in NumPy, a NaN is both the least and the greatest.
template <typename T>
int64_t FindExtreme(const T* x, int64_t length, int64_t stride, Search search) {
  const int64_t step = search.last ? -1 : 1;
  int64_t found = search.last ? length - 1 : 0;
  T best = x[found * stride];
  for (int64_t i = found + step; i >= 0 && i < length && !IsNan(best); i += step) {
    const T value = x[i * stride];
    if (search.greatest ? value <= best : value >= best) continue;
    best = value;
    found = i;
  }
  return found;
}

absl::Status ArgExtreme(int64_t given, bool keep_dims, Search search, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  const Lines lines(x.shape(), axis, axis + 1);
  Shape shape = ReducedShape(x.shape(), AxisSet().set(axis), keep_dims);
  if (lines.length == 0 && NumElements(shape) > 0) {
    return InvalidArgument("axis ", axis, " of ", x.type_string(), " has no element to choose");
  }
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, std::move(shape)));
  return WithWideType(x.dtype(), [&]<typename T>(T) {
    ParallelFor(0, out->size(), GrainFor(lines.length), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        out->mutable_data<int64_t>()[i] =
            FindExtreme(x.data<T>() + lines.Start(i), lines.length, lines.inner, search);
      }
    });
    return absl::OkStatus();
  });
}

KernelFactory Searching(bool greatest) {
  return [greatest](KernelSetup& setup) -> KernelOr {
    WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", 0));
    WEFT_ASSIGN_OR_RETURN(const bool keep_dims, ReadFlag(setup, "keepdims", true));
    WEFT_ASSIGN_OR_RETURN(const bool last, ReadFlag(setup, "select_last_index", false));
    return MakeKernel([=](KernelContext& context) {
      return ArgExtreme(axis, keep_dims, {greatest, last}, context);
    });
  };
}

// With `flatten`, the axes from `given` on count as one.
absl::Status Hardmax(int64_t given, bool flatten, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  const Lines lines(x.shape(), axis, flatten ? x.rank() : axis + 1);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), x.shape()));
  std::ranges::fill(out->mutable_bytes(), std::byte{0});
  return WithFloatType(x.dtype(), [&]<typename T>(T) {
    const int64_t count = x.size() == 0 ? 0 : lines.outer * lines.inner;
    ParallelFor(0, count, GrainFor(lines.length), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t found = FindExtreme(x.data<T>() + lines.Start(i), lines.length, lines.inner,
                                          {.greatest = true, .last = false});
        out->mutable_data<T>()[lines.Start(i) + (found * lines.inner)] = 1;
      }
    });
    return absl::OkStatus();
  });
}

KernelOr CreateHardmax(KernelSetup& setup) {
  const bool flatten = setup.opset() < 13;
  WEFT_ASSIGN_OR_RETURN(const int64_t axis,
                        setup.attributes().Get<int64_t>("axis", flatten ? 1 : -1));
  return MakeKernel([=](KernelContext& context) { return Hardmax(axis, flatten, context); });
}

}  // namespace

void RegisterExtremes(KernelRegistry& registry) {
  registry.Register(Taking(kWideTypes, PureOp("ArgMin", 1, 1, Searching(/*greatest=*/false))));
  registry.Register(Taking(kWideTypes, PureOp("ArgMax", 1, 1, Searching(/*greatest=*/true))));
  registry.Register(Taking(kFloatTypes, PureOp("Hardmax", 1, 1, CreateHardmax)));
}

}  // namespace weft::kernels
