// The places of MaxPool's maxima, and MaxUnpool, which puts values back at them.

#include "core/kernels/dnn/max_indices.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/taps.h"

namespace weft::dnn {
namespace {

int64_t ToColumnMajor(const Window& window, int64_t offset) {
  int64_t result = 0;
  for (size_t axis = window.size(); axis-- > 0; offset /= window[axis].input) {
    result = (result * window[axis].input) + (offset % window[axis].input);
  }
  return result;
}

// The first NaN wins, or else the first maximum. A window wholly in the padding has the index -1.
template <typename T>
void FindMaxima(const T* x, const Window& window, bool column_major, Tensor& y, int64_t* indices) {
  using Limits = std::numeric_limits<T>;
  const int64_t positions = Volume(window, &WindowAxis::output);
  const int64_t area = Volume(window, &WindowAxis::input);
  ParallelFor(0, y.size(), GrainFor(16), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i / positions * area;
      T largest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
      int64_t place = -1;
      ForEachTap(window, i % positions, [&](int64_t, int64_t offset) {
        const T value = x[start + offset];
        if (place >= 0 && (std::isnan(largest) || value <= largest)) return;
        largest = value;
        place = offset;
      });
      y.mutable_data<T>()[i] = largest;
      if (indices == nullptr) continue;
      indices[i] = place < 0 ? -1 : start + (column_major ? ToColumnMajor(window, place) : place);
    }
  });
}

absl::Status Unpool(KernelContext& context, const WindowAttributes& attributes) {
  const Tensor& x = context.input(0);
  const Tensor& indices = context.input(1);
  WEFT_RETURN_IF_ERROR(kernels::RequireType(indices, DType::kInt64, "the indices"));
  WEFT_RETURN_IF_ERROR(RequireShape(indices, x.shape(), "the indices"));
  WEFT_ASSIGN_OR_RETURN(const Window window,
                        attributes.PlaceTransposed(x.shape(), attributes.kernel_shape(), {}, {}));
  // Indices count within this. A larger output_shape only adds zeros at the end of each axis.
  Shape natural = {x.dim(0), x.dim(1)};
  for (const WindowAxis& axis : window) natural.push_back(axis.input);
  Shape shape = natural;
  if (context.input(2)) {
    WEFT_ASSIGN_OR_RETURN(shape, kernels::ReadInts(context.input(2), "output_shape"));
    if (!std::ranges::equal(shape, natural, std::ranges::greater_equal())) {
      return InvalidArgument("output_shape is ", FormatShape(shape), ", but must be at least ",
                             FormatShape(natural));
    }
  }
  WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, x.dtype(), shape));
  std::ranges::fill(y->mutable_bytes(), std::byte{0});
  const Strided places = {nullptr, natural, kernels::StridesOf(shape)};
  const int64_t count = NumElements(natural);
  const size_t width = SizeOf(x.dtype());
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t index = indices.data<int64_t>()[i];
    if (index < 0 || index >= count) {
      return InvalidArgument("index ", index, " is out of range for ", FormatShape(natural));
    }
    std::memcpy(y->mutable_data() + (places.OffsetOf(index, places.rank()) * width),
                x.data() + (i * width), width);
  }
  return absl::OkStatus();
}

KernelOr CreateMaxUnpool(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const WindowAttributes attributes,
                        WindowAttributes::Read(setup.attributes()));
  if (attributes.kernel_shape().empty()) {
    return InvalidArgument("the attribute kernel_shape is missing");
  }
  return kernels::MakeKernel([=](KernelContext& context) { return Unpool(context, attributes); });
}

}  // namespace

absl::Status MaxPoolWithIndices(KernelContext& context, const Window& window, bool column_major) {
  const Tensor& x = context.input(0);
  if (std::ranges::count(kMaxPoolTypes, x.dtype()) == 0) {
    return kernels::UnsupportedType(x.dtype(), "float32, float64, int8, uint8");
  }
  const Shape shape = OutputShape(x.dim(0), x.dim(1), window);
  WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, x.dtype(), shape));
  int64_t* indices = nullptr;
  if (context.has_output(1)) {
    WEFT_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(1, DType::kInt64, shape));
    indices = output->mutable_data<int64_t>();
  }
  const auto find = [&]<typename T>(T) {
    FindMaxima(x.data<T>(), InThreeAxes(window), column_major, *y, indices);
    return absl::OkStatus();
  };
  if (x.dtype() == DType::kFloat32) return find(float{});
  if (x.dtype() == DType::kFloat64) return find(double{});
  return x.dtype() == DType::kInt8 ? find(int8_t{}) : find(uint8_t{});
}

void RegisterMaxUnpool(KernelRegistry& registry) {
  Define(registry, "MaxUnpool", Form::kStandard, {2, 3}, CreateMaxUnpool, kernels::kFloatTypes);
}

}  // namespace weft::dnn
