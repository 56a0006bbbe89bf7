#include "tools/weft/elements.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"

namespace weft::cli {
namespace {

float HalfToFloat(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const auto fraction = static_cast<float>(bits & 0x3ff);
  float magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

}  // namespace

long double ElementAt(const Tensor& tensor, int64_t i) {
  switch (tensor.dtype()) {
    case DType::kFloat16:
      return HalfToFloat(tensor.data<uint16_t>()[i]);
    case DType::kBfloat16:
      return std::bit_cast<float>(uint32_t{tensor.data<uint16_t>()[i]} << 16);
    case DType::kFloat32:
      return tensor.data<float>()[i];
    case DType::kFloat64:
      return tensor.data<double>()[i];
    case DType::kInt8:
      return tensor.data<int8_t>()[i];
    case DType::kInt16:
      return tensor.data<int16_t>()[i];
    case DType::kInt32:
      return tensor.data<int32_t>()[i];
    case DType::kInt64:
      return tensor.data<int64_t>()[i];
    case DType::kUint16:
      return tensor.data<uint16_t>()[i];
    case DType::kUint32:
      return tensor.data<uint32_t>()[i];
    case DType::kUint64:
      return tensor.data<uint64_t>()[i];
    default:
      return tensor.data<uint8_t>()[i];
  }
}

std::string FormatElement(DType dtype, long double value) {
  if (std::isnan(value)) return "nan";
  if (dtype == DType::kBool) return value != 0 ? "true" : "false";
  return IsFloat(dtype) ? absl::StrFormat("%.6g", value) : absl::StrFormat("%.0f", value);
}

bool IsFloat(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64;
}

}  // namespace weft::cli
