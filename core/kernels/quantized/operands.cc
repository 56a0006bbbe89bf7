#include "core/kernels/quantized/operands.h"

#include <algorithm>

#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/quantized/families.h"

namespace weft::quantized {
namespace {

absl::Status RequireTypeIfGiven(const Tensor& tensor, DType dtype, std::string_view name) {
  return tensor ? kernels::RequireType(tensor, dtype, name) : absl::OkStatus();
}

// Writes the entries that `count` neighbouring columns have, from number `first` on.
template <typename Stored, typename T>
void Gather(const Tensor& parameter, int64_t first, int64_t count, T* out) {
  if (parameter.size() <= 1) {
    std::fill_n(out, count, parameter ? *parameter.data<Stored>() : 0);
  } else {
    std::copy_n(parameter.data<Stored>() + (first % parameter.size()), count, out);
  }
}

template <typename T>
void Scatter(const T* row, int count, T* out, int64_t stride) {
  if (stride == 1) {
    std::copy_n(row, count, out);
  } else {
    for (int j = 0; j < count; ++j) out[j * stride] = row[j];
  }
}

}  // namespace

absl::Status RequireBytes(DType dtype, std::string_view name) {
  if (dtype == DType::kInt8 || dtype == DType::kUint8) return absl::OkStatus();
  return InvalidArgument(name, " is ", dtype, ", but must be int8 or uint8");
}

absl::Status RequireOneOrEach(const Tensor& parameter, int64_t count, const Shape& each,
                              std::string_view name) {
  if (!parameter || parameter.size() == 1 || parameter.shape() == Shape{count} ||
      parameter.shape() == each) {
    return absl::OkStatus();
  }
  return InvalidArgument(name, " is ", FormatShape(parameter.shape()),
                         ", but must have one element", count == 1 ? "" : " or be ",
                         count == 1 ? "" : FormatShape({{count}}));
}

Operands::Operands(const KernelContext& context, const Signature& signature)
    : a(context.input(0)),
      a_scale(context.input(signature.a_scale)),
      b_scale(context.input(signature.b_scale)),
      a_zero(context.input(signature.a_zero)),
      b_zero(context.input(signature.b_zero)),
      bias(context.input(signature.bias)),
      y_scale(context.input(signature.y_scale)),
      y_zero(context.input(signature.y_zero)) {}

absl::Status Operands::Check(DType b_dtype, int64_t columns) const {
  WEFT_RETURN_IF_ERROR(RequireBytes(a.dtype(), "the first operand"));
  WEFT_RETURN_IF_ERROR(RequireBytes(b_dtype, "the second operand"));
  WEFT_RETURN_IF_ERROR(RequireTypeIfGiven(a_zero, a.dtype(), "the first operand's zero point"));
  WEFT_RETURN_IF_ERROR(RequireTypeIfGiven(b_zero, b_dtype, "the second operand's zero point"));
  WEFT_RETURN_IF_ERROR(RequireTypeIfGiven(a_scale, DType::kFloat32, "the first operand's scale"));
  WEFT_RETURN_IF_ERROR(RequireTypeIfGiven(b_scale, DType::kFloat32, "the second operand's scale"));
  WEFT_RETURN_IF_ERROR(
      RequireTypeIfGiven(bias, y_scale ? DType::kInt32 : DType::kFloat32, "the bias"));
  WEFT_RETURN_IF_ERROR(dnn::RequireShape(bias, {columns}, "the bias"));
  if (!y_scale) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(kernels::RequireScalar(y_scale, DType::kFloat32, "the result's scale"));
  WEFT_RETURN_IF_ERROR(RequireBytes(y_zero.dtype(), "the result's zero point"));
  return kernels::RequireScalar(y_zero, y_zero.dtype(), "the result's zero point");
}

DType Operands::result_dtype() const {
  if (y_scale) return y_zero.dtype();
  return a_scale ? DType::kFloat32 : DType::kInt32;
}

int32_t Operands::ZeroOfRow(int64_t row) const {
  return ZeroPointAt(a_zero, a_zero.size() > 1 ? row % a_zero.size() : 0);
}

void Operands::ComputeTile(const CentredRows& rows, const PackedMatrices& b, int64_t matrix,
                           int64_t first, int64_t columns, const TilePlace& place,
                           Tensor& y) const {
  int32_t zero_points[Tile::kColumns];
  const int64_t count = std::min<int64_t>(Tile::kColumns, columns - first);
  if (b.dtype() == DType::kInt8) {
    Gather<int8_t>(b_zero, place.b_column, count, zero_points);
  } else {
    Gather<uint8_t>(b_zero, place.b_column, count, zero_points);
  }
  Tile tile;
  b.Multiply(rows, matrix, first, zero_points, tile);
  Store(tile, place, y);
}

void Operands::Store(Tile& tile, const TilePlace& place, Tensor& y) const {
  const int count = tile.columns;
  const auto row_of = [&]<typename T>(T* data, int i) {
    return data + place.offset + (i * place.row_stride);
  };
  if (!a_scale) {
    for (int i = 0; i < tile.rows; ++i) {
      Scatter(tile.sums[i], count, row_of(y.mutable_data<int32_t>(), i), place.column_stride);
    }
    return;
  }

  float scales[Tile::kColumns];
  float float_bias[Tile::kColumns] = {};
  uint32_t integer_bias[Tile::kColumns] = {};
  Gather<float>(b_scale, place.b_column, count, scales);
  if (y_scale) {
    Gather<uint32_t>(bias, place.b_column, count, integer_bias);
  } else {
    Gather<float>(bias, place.b_column, count, float_bias);
  }
  const float divisor = y_scale ? *y_scale.data<float>() : 1;
  for (int i = 0; i < tile.rows; ++i) {
    const float scale =
        a_scale.data<float>()[a_scale.size() > 1 ? (place.a_row + i) % a_scale.size() : 0];
    const int32_t* sums = tile.sums[i];
    float floats[Tile::kColumns];
    if (!y_scale) {
      float* row = row_of(y.mutable_data<float>(), i);
      dnn::Vectorized([&] {
        dnn::Fill(place.column_stride == 1 ? row : floats, count, [&](int64_t j) {
          return (static_cast<float>(sums[j]) * (scale * scales[j])) + float_bias[j];
        });
      });
      if (place.column_stride != 1) Scatter(floats, count, row, place.column_stride);
      continue;
    }
    dnn::Vectorized([&] {
      dnn::Fill(floats, count, [&](int64_t j) {
        const auto sum = static_cast<int32_t>(sums[j] + integer_bias[j]);
        return static_cast<float>(sum) * (scale * scales[j] / divisor);
      });
    });
    std::byte levels[Tile::kColumns];
    QuantizeRow(floats, 1, ZeroPointAt(y_zero, 0), y.dtype(), levels, count);
    Scatter(levels, count, row_of(y.mutable_data(), i), place.column_stride);
  }
}

}  // namespace weft::quantized
