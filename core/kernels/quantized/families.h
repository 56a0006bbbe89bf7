// What the families of kernels in this folder share.

#ifndef CORE_KERNELS_QUANTIZED_FAMILIES_H_
#define CORE_KERNELS_QUANTIZED_FAMILIES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/kernels/dnn/families.h"

namespace weft::quantized {

using kernels::KernelOr;

void RegisterConversions(KernelRegistry& registry);
void RegisterIntegerConv(KernelRegistry& registry);
void RegisterIntegerMatMul(KernelRegistry& registry);
void RegisterMatMulNBits(KernelRegistry& registry);

inline constexpr DType kByteTypes[] = {DType::kInt8, DType::kUint8};

// Element number `index` of a zero point of an integer type, or 0 if that is left out.
int32_t ZeroPointAt(const Tensor& zero_point, int64_t index);

// y = saturate(round(x / scale) + zero_point), where `y` is of an 8-bit or 16-bit integer type.
void QuantizeRow(const float* x, float scale, int32_t zero_point, DType dtype, std::byte* y,
                 int64_t size);

// The outputs of DynamicQuantizeLinear.
struct DynamicallyQuantized {
  float scale;
  uint8_t zero_point;
};

// Fills `y`, which is uint8 and has the size of the float32 `x`. Uses ParallelFor.
DynamicallyQuantized QuantizeDynamically(const Tensor& x, Tensor& y);

}  // namespace weft::quantized

#endif  // CORE_KERNELS_QUANTIZED_FAMILIES_H_
