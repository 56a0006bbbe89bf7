// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <type_traits>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/quantized/families.h"

namespace weft::quantized {
namespace {

using dnn::Fill;
using dnn::Vectorized;

bool IsNarrowInteger(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kUint8 || dtype == DType::kInt16 ||
         dtype == DType::kUint16;
}

// Calls `visit` with a value of the C++ type for `dtype`, which IsNarrowInteger.
template <typename Visit>
auto WithNarrowInteger(DType dtype, Visit visit) {
  if (dtype == DType::kInt8) return visit(int8_t{});
  if (dtype == DType::kUint8) return visit(uint8_t{});
  if (dtype == DType::kInt16) return visit(int16_t{});
  return visit(uint16_t{});
}

// Halves round to even. NaN becomes the least value.
template <typename T>
inline T Quantize(float x, float scale, int32_t zero_point) {
  constexpr float kLeast = std::numeric_limits<T>::min();
  constexpr float kMost = std::numeric_limits<T>::max();
  const float level = std::nearbyint(x / scale) + static_cast<float>(zero_point);
  const float raised = level > kLeast ? level : kLeast;
  return static_cast<T>(static_cast<int32_t>(raised < kMost ? raised : kMost));
}

template <typename T>
inline float Dequantize(T x, float scale, T zero_point) {
  using Difference = std::conditional_t<sizeof(T) < 4, int32_t, int64_t>;
  return static_cast<float>(Difference{x} - zero_point) * scale;
}

// The floats, the scale and the result may each be of a different one, which the general widening
// of float16 and bfloat16 does not allow for.
constexpr DType kScaleTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBfloat16};

absl::StatusOr<Tensor> Widen(const Tensor& tensor, std::string_view name, Allocator& allocator) {
  if (std::ranges::count(kScaleTypes, tensor.dtype()) == 0 && tensor.dtype() != DType::kInt32) {
    return InvalidArgument(name, " is ", tensor.type_string(),
                           ", but must be float32, float16, bfloat16 or int32");
  }
  return kernels::Convert(tensor, DType::kFloat32, allocator);
}

// Those that are floats are float32.
struct Inputs {
  Tensor x;
  Tensor scale;
  Tensor zero_point;
};

// Neighbouring elements that share one scale, or that each have the next.
struct Run {
  int64_t first;
  int64_t size;
  int64_t parameter;
  bool shares;
};

// Which scale and zero point each element has: one for all, one for each index along an axis, or
// one for each block along it.
class Granularity {
 public:
  static absl::StatusOr<Granularity> Read(const KernelSetup& setup) {
    Granularity result;
    WEFT_ASSIGN_OR_RETURN(result.axis_, setup.attributes().Get<int64_t>("axis", 1));
    WEFT_ASSIGN_OR_RETURN(result.block_, setup.attributes().Get<int64_t>("block_size", 0));
    if (result.block_ < 0) {
      return InvalidArgument("block_size is ", result.block_, ", but must not be negative");
    }
    return result;
  }

  // Checks the shapes, and covers x with runs, in parallel.
  absl::Status ForEachRun(const Inputs& inputs, absl::FunctionRef<void(const Run&)> visit) const {
    const auto& [x, scale, zero_point] = inputs;
    if (scale.size() != 1 || zero_point.size() != 1) {
      WEFT_RETURN_IF_ERROR(dnn::RequireShape(zero_point, scale.shape(), "the zero point"));
    }
    if (scale.size() == 1) {
      ParallelFor(0, x.size(), kernels::kGrainElements,
                  [&](int64_t begin, int64_t end) { visit({begin, end - begin, 0, true}); });
      return absl::OkStatus();
    }

    WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(axis_, x.rank()));
    const int64_t length = x.dim(axis);
    const int64_t blocks = block_ == 0 ? length : (length / block_) + (length % block_ != 0);
    Shape expected = block_ == 0 ? Shape{length} : x.shape();
    if (block_ != 0) expected[axis] = blocks;
    WEFT_RETURN_IF_ERROR(dnn::RequireShape(scale, expected, "the scale"));
    if (x.size() == 0) return absl::OkStatus();

    const int64_t inner = kernels::Product(x.shape(), axis + 1, x.rank());
    const int64_t row = inner == 1 ? length : inner;
    const auto visit_row = [&](int64_t i) {
      if (block_ == 0) return visit({i * row, row, inner == 1 ? 0 : i % length, inner != 1});
      if (inner != 1) {
        return visit({i * row, row, ((i / length * blocks) + (i % length / block_)) * row, false});
      }
      for (int64_t b = 0; b < blocks; ++b) {
        const int64_t start = b * block_;
        visit({(i * row) + start, std::min(block_, row - start), (i * blocks) + b, true});
      }
    };
    ParallelFor(0, x.size() / row, kernels::GrainFor(row), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) visit_row(i);
    });
    return absl::OkStatus();
  }

 private:
  int64_t axis_ = 1;
  int64_t block_ = 0;
};

// y[i] = convert(x[i], scale, zero point) over a run, where the zero points are Q.
template <typename Q, typename X, typename Y, typename Convert>
void ConvertRun(const Inputs& inputs, const Run& run, const X* x, Y* y, Convert convert) {
  const float* scale = inputs.scale.data<float>() + run.parameter;
  const Q* zero = inputs.zero_point ? inputs.zero_point.data<Q>() + run.parameter : nullptr;
  x += run.first;
  y += run.first;
  Vectorized([=, size = run.size, shares = run.shares] {
    if (shares) {
      Fill(y, size, [=, s = *scale, z = zero != nullptr ? *zero : Q{}](int64_t i) {
        return convert(x[i], s, z);
      });
    } else if (zero != nullptr) {
      Fill(y, size, [=](int64_t i) { return convert(x[i], scale[i], zero[i]); });
    } else {
      Fill(y, size, [=](int64_t i) { return convert(x[i], scale[i], Q{}); });
    }
  });
}

// kUnknown if the attribute is absent or 0.
absl::StatusOr<DType> ReadOutputType(const KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool named,
                        kernels::ReadFlag(setup, "output_dtype", /*fallback=*/false));
  return named ? kernels::ReadType(setup, "output_dtype", DType::kUnknown) : DType::kUnknown;
}

absl::Status RequireNarrowInteger(DType dtype) {
  if (IsNarrowInteger(dtype)) return absl::OkStatus();
  return InvalidArgument("cannot quantise to ", dtype, ", but only to 8-bit and 16-bit integers");
}

KernelOr CreateQuantize(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Granularity granularity, Granularity::Read(setup));
  WEFT_ASSIGN_OR_RETURN(const DType named, ReadOutputType(setup));
  if (named != DType::kUnknown) WEFT_RETURN_IF_ERROR(RequireNarrowInteger(named));
  return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Tensor x,
                          Widen(context.input(0), "the input", context.allocator()));
    Inputs inputs = {x, {}, context.input(2)};
    WEFT_ASSIGN_OR_RETURN(inputs.scale, Widen(context.input(1), "the scale", context.allocator()));
    DType dtype = named == DType::kUnknown ? DType::kUint8 : named;
    if (const Tensor& zero_point = context.input(2)) {
      if (named == DType::kUnknown) dtype = zero_point.dtype();
      WEFT_RETURN_IF_ERROR(kernels::RequireType(zero_point, dtype, "the zero point"));
    }
    WEFT_RETURN_IF_ERROR(RequireNarrowInteger(dtype));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, dtype, x.shape()));
    return granularity.ForEachRun(inputs, [&](const Run& run) {
      WithNarrowInteger(dtype, [&]<typename T>(T) {
        ConvertRun<T>(
            inputs, run, x.data<float>(), y->mutable_data<T>(),
            [](float value, float scale, T zero) { return Quantize<T>(value, scale, zero); });
      });
    });
  });
}

KernelOr CreateDequantize(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Granularity granularity, Granularity::Read(setup));
  WEFT_ASSIGN_OR_RETURN(const DType named, ReadOutputType(setup));
  if (named != DType::kUnknown && std::ranges::count(kScaleTypes, named) == 0) {
    return InvalidArgument("output_dtype is ", named, ", but must be float32, float16 or bfloat16");
  }
  return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    if (!IsNarrowInteger(x.dtype()) && x.dtype() != DType::kInt32) {
      return kernels::UnsupportedType(x.dtype(), "int8, uint8, int16, uint16, int32");
    }
    if (const Tensor& zero_point = context.input(2)) {
      WEFT_RETURN_IF_ERROR(kernels::RequireType(zero_point, x.dtype(), "the zero point"));
    }
    Inputs inputs = {x, {}, context.input(2)};
    WEFT_ASSIGN_OR_RETURN(inputs.scale, Widen(context.input(1), "the scale", context.allocator()));
    const DType dtype = named != DType::kUnknown ? named : context.input(1).dtype();
    Tensor wide;
    Tensor* y = &wide;
    if (dtype == DType::kFloat32) {
      WEFT_ASSIGN_OR_RETURN(y, context.AllocateOutput(0, dtype, x.shape()));
    } else {
      WEFT_ASSIGN_OR_RETURN(wide,
                            Tensor::Allocate(DType::kFloat32, x.shape(), context.allocator()));
    }
    WEFT_RETURN_IF_ERROR(granularity.ForEachRun(inputs, [&](const Run& run) {
      const auto convert = [&]<typename T>(T) {
        ConvertRun<T>(inputs, run, x.data<T>(), y->mutable_data<float>(),
                      [](T value, float scale, T zero) { return Dequantize(value, scale, zero); });
      };
      x.dtype() == DType::kInt32 ? convert(int32_t{}) : WithNarrowInteger(x.dtype(), convert);
    }));
    return wide ? kernels::SetConverted(context, 0, wide, dtype) : absl::OkStatus();
  });
}

absl::Status DynamicQuantize(KernelContext& context) {
  WEFT_RETURN_IF_ERROR(dnn::RequireFloats(context));
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, DType::kUint8, x.shape()));
  const DynamicallyQuantized found = QuantizeDynamically(x, *y);
  WEFT_ASSIGN_OR_RETURN(float* scale, dnn::AllocateIfWanted(context, 1, {}));
  if (scale != nullptr) *scale = found.scale;
  if (context.has_output(2)) {
    WEFT_ASSIGN_OR_RETURN(Tensor * zero_point, context.AllocateOutput(2, DType::kUint8, {}));
    *zero_point->mutable_data<uint8_t>() = found.zero_point;
  }
  return absl::OkStatus();
}

// Includes 0, and passes over NaN.
std::pair<float, float> RangeOf(const float* x, int64_t size) {
  return Vectorized([=] {
    float least = 0;
    float most = 0;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t i = 0; i < size; ++i) {
      least = x[i] < least ? x[i] : least;
      most = x[i] > most ? x[i] : most;
    }
    return std::pair(least, most);
  });
}

}  // namespace

int32_t ZeroPointAt(const Tensor& zero_point, int64_t index) {
  if (!zero_point) return 0;
  return WithNarrowInteger(zero_point.dtype(),
                           [&]<typename T>(T) -> int32_t { return zero_point.data<T>()[index]; });
}

void QuantizeRow(const float* x, float scale, int32_t zero_point, DType dtype, std::byte* y,
                 int64_t size) {
  WithNarrowInteger(dtype, [=]<typename T>(T) {
    Vectorized([=] {
      Fill(reinterpret_cast<T*>(y), size,
           [=](int64_t i) { return Quantize<T>(x[i], scale, zero_point); });
    });
  });
}

DynamicallyQuantized QuantizeDynamically(const Tensor& x, Tensor& y) {
  std::mutex mutex;
  float least = 0;
  float most = 0;
  ParallelFor(0, x.size(), kernels::kGrainElements, [&](int64_t begin, int64_t end) {
    const auto [low, high] = RangeOf(x.data<float>() + begin, end - begin);
    const std::lock_guard lock(mutex);
    least = std::min(least, low);
    most = std::max(most, high);
  });
  const float scale = most == least ? 1 : (most - least) / 255;
  const auto zero_point = Quantize<uint8_t>(-least, scale, 0);
  ParallelFor(0, x.size(), kernels::kGrainElements, [&](int64_t begin, int64_t end) {
    QuantizeRow(x.data<float>() + begin, scale, zero_point, DType::kUint8, y.mutable_data() + begin,
                end - begin);
  });
  return {scale, zero_point};
}

void RegisterConversions(KernelRegistry& registry) {
  dnn::Define(registry, "QuantizeLinear", "", {2, 3}, CreateQuantize, kScaleTypes,
              /*typed_input=*/1);
  dnn::Define(registry, "DequantizeLinear", "", {2, 3}, CreateDequantize, kScaleTypes,
              /*typed_input=*/1);
  dnn::Define(registry, "DynamicQuantizeLinear", "", {1, 1, 3},
              kernels::Stateless(DynamicQuantize));
}

}  // namespace weft::quantized
