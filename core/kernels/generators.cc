// Operators that make a tensor from sizes: Shape, Size, ConstantOfShape, Range, EyeLike and
// OneHot.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/kernels/cast.h"
#include "core/kernels/families.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/strided.h"
#include "core/kernels/support.h"

namespace weft::kernels {
namespace {

KernelOr CreateShape(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t start, setup.attributes().Get<int64_t>("start", 0));
  WEFT_ASSIGN_OR_RETURN(const int64_t end, setup.attributes().Get<int64_t>("end", kMaxRank));
  return MakeKernel([start, end](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    const auto clamp = [rank = x.rank()](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const int64_t count = std::max<int64_t>(0, clamp(end) - clamp(start));
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, {count}));
    std::copy_n(x.shape().begin() + clamp(start), count, out->mutable_data<int64_t>());
    return absl::OkStatus();
  });
}

absl::Status Size(KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, {}));
  *out->mutable_data<int64_t>() = context.input(0).size();
  return absl::OkStatus();
}

KernelOr CreateConstantOfShape(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Tensor value,
                        setup.attributes().Get<Tensor>("value", Tensor::Of<float>({1}, {0})));
  WEFT_RETURN_IF_ERROR(RequireScalar(value, value.dtype(), "value"));
  return MakeKernel([value](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Shape shape, ReadInts(context.input(0), "the shape"));
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, value.dtype(), std::move(shape)));
    CopyStrided(value, 0, Shape{out->size()}, {0}, *out);
    return absl::OkStatus();
  });
}

template <typename T>
absl::StatusOr<int64_t> RangeLength(T start, T limit, T delta) {
  if (delta == 0) return InvalidArgument("delta is 0, so the range would never end");
  if constexpr (std::is_integral_v<T>) {
    const __int128 distance = static_cast<__int128>(limit) - start;
    const __int128 length = (distance + delta + (delta > 0 ? -1 : 1)) / delta;
    if (length <= INT64_MAX) return length < 0 ? 0 : static_cast<int64_t>(length);
  } else {
    const double length = std::ceil(static_cast<double>(limit - start) / delta);
    if (length < 0x1p63) return length < 0 ? 0 : static_cast<int64_t>(length);
  }
  return InvalidArgument("the range from ", start, " to ", limit, " in steps of ", delta,
                         " has no length that a tensor can have");
}

template <typename T>
absl::Status RangeOf(KernelContext& context) {
  WEFT_RETURN_IF_ERROR(RequireScalar(context.input(0), kDTypeOf<T>, "start"));
  WEFT_RETURN_IF_ERROR(RequireScalar(context.input(1), kDTypeOf<T>, "limit"));
  WEFT_RETURN_IF_ERROR(RequireScalar(context.input(2), kDTypeOf<T>, "delta"));
  const T start = *context.input(0).data<T>();
  const T delta = *context.input(2).data<T>();
  WEFT_ASSIGN_OR_RETURN(const int64_t length,
                        RangeLength(start, *context.input(1).data<T>(), delta));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, kDTypeOf<T>, {length}));
  T* values = out->mutable_data<T>();
  for (int64_t i = 0; i < length; ++i) values[i] = Plus{}(start, Times{}(static_cast<T>(i), delta));
  return absl::OkStatus();
}

absl::Status Range(KernelContext& context) {
  return WithNumberType(context.input(0).dtype(),
                        [&]<typename T>(T) { return RangeOf<T>(context); });
}

KernelOr CreateEyeLike(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const DType wanted, ReadType(setup, "dtype", DType::kUnknown));
  WEFT_ASSIGN_OR_RETURN(const int64_t k, setup.attributes().Get<int64_t>("k", 0));
  return MakeKernel([wanted, k](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    if (x.rank() != 2) {
      return InvalidArgument("the input is ", x.type_string(), ", but must be a matrix");
    }
    const DType dtype = wanted == DType::kUnknown ? x.dtype() : wanted;
    WEFT_ASSIGN_OR_RETURN(const Tensor one, Convert(Tensor::Scalar(1), dtype, context.allocator()));
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, dtype, x.shape()));
    std::ranges::fill(out->mutable_bytes(), std::byte{0});
    const int64_t shift = std::clamp(k, -x.dim(0), x.dim(1));
    for (int64_t row = std::max<int64_t>(0, -shift), column = row + shift;
         row < x.dim(0) && column < x.dim(1); ++row, ++column) {
      std::memcpy(out->mutable_data() + (((row * x.dim(1)) + column) * SizeOf(dtype)), one.data(),
                  SizeOf(dtype));
    }
    return absl::OkStatus();
  });
}

// An index that is out of range gives a line that is all off.
absl::Status OneHot(int64_t given, bool counts_from_end, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Tensor indices,
                        Convert(context.input(0), DType::kInt64, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(const double number, ReadNumber(context.input(1), "depth"));
  const auto depth = Saturate<int64_t>(number);
  if (depth < 0) return InvalidArgument("depth is ", number, ", but must not be negative");
  const Tensor& values = context.input(2);
  if (values.size() != 2) {
    return InvalidArgument("values is ", values.type_string(), ", but must hold two elements");
  }
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, indices.rank() + 1));
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, values.dtype(), std::move(shape)));
  CopyStrided(values, 0, Shape{out->size()}, {0}, *out);

  const size_t width = SizeOf(values.dtype());
  const int64_t inner = Product(indices.shape(), axis, indices.rank());
  for (int64_t i = 0; i < indices.size(); ++i) {
    int64_t index = indices.data<int64_t>()[i];
    if (index < 0 && counts_from_end) index += depth;
    if (index < 0 || index >= depth) continue;
    const int64_t place = (((i / inner * depth) + index) * inner) + (i % inner);
    std::memcpy(out->mutable_data() + (place * width), values.data() + width, width);
  }
  return absl::OkStatus();
}

KernelOr CreateOneHot(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", -1));
  return MakeKernel([axis, counts_from_end = setup.opset() >= 11](KernelContext& context) {
    return OneHot(axis, counts_from_end, context);
  });
}

}  // namespace

void RegisterGenerators(KernelRegistry& registry) {
  registry.Register(PureOp("Shape", 1, 1, CreateShape));
  registry.Register(PureOp("Size", 1, 1, Stateless(Size)));
  registry.Register(PureOp("ConstantOfShape", 1, 1, CreateConstantOfShape));
  registry.Register(Taking(kNumberTypes, PureOp("Range", 3, 3, Stateless(Range))));
  registry.Register(PureOp("EyeLike", 1, 1, CreateEyeLike));
  registry.Register(PureOp("OneHot", 3, 3, CreateOneHot));
}

}  // namespace weft::kernels
