// MatMulInteger, QLinearMatMul, DynamicQuantizeMatMul and the fused QuantizedMatMul.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/quantized/families.h"
#include "core/kernels/quantized/operands.h"

namespace weft::quantized {
namespace {

using kernels::BatchOf;

constexpr Signature kDynamicSignature = {.b_scale = 2, .b_zero = 3, .bias = 4};

// The multiplications that repay waking another thread.
constexpr int64_t kGrainProducts = int64_t{1} << 18;

// The right operand. A vector counts as one column.
struct Right {
  static absl::StatusOr<Right> Pack(const Tensor& b, bool transposed, Allocator& allocator) {
    WEFT_RETURN_IF_ERROR(RequireBytes(b.dtype(), "the second operand"));
    if (b.rank() == 0 || (transposed && b.rank() != 2)) {
      return InvalidArgument("the second operand is ", FormatShape(b.shape()),
                             ", which is not a matrix");
    }
    Right right{b.shape()};
    if (transposed) std::swap(right.shape[0], right.shape[1]);
    const std::span<const int64_t> batch = BatchOf(right.shape);
    WEFT_ASSIGN_OR_RETURN(right.packed,
                          PackedMatrices::Pack(b, NumElements(batch), right.shape[batch.size()],
                                               right.columns(), transposed, allocator));
    return right;
  }

  int64_t columns() const { return shape.size() > 1 ? shape.back() : 1; }

  Shape shape;
  PackedMatrices packed;
};

absl::Status CheckParameters(const Operands& operands, const Right& b) {
  WEFT_RETURN_IF_ERROR(operands.Check(b.packed.dtype(), b.columns()));
  Shape each_row = operands.a.shape();
  each_row.back() = 1;
  const int64_t rows = each_row.size() > 1 ? each_row[each_row.size() - 2] : 1;
  Shape each_column = b.shape;
  each_column[BatchOf(b.shape).size()] = 1;
  WEFT_RETURN_IF_ERROR(
      RequireOneOrEach(operands.a_scale, rows, each_row, "the first operand's scale"));
  WEFT_RETURN_IF_ERROR(
      RequireOneOrEach(operands.a_zero, rows, each_row, "the first operand's zero point"));
  WEFT_RETURN_IF_ERROR(
      RequireOneOrEach(operands.b_scale, b.columns(), each_column, "the second operand's scale"));
  return RequireOneOrEach(operands.b_zero, b.columns(), each_column,
                          "the second operand's zero point");
}

// For each matrix of a result whose leading sizes are `batch`, OffsetOf gives an operand's.
dnn::Strided MatrixNumbers(const Shape& operand, const Shape& batch) {
  return {nullptr, batch, kernels::BroadcastStrides(BatchOf(operand), batch.size())};
}

absl::Status Multiply(const Operands& operands, const Right& b, Tensor& y, Allocator& allocator) {
  const Tensor& a = operands.a;
  const int64_t depth = a.shape().back();
  const int64_t columns = b.columns();
  // Against a single matrix, all of A is one tall matrix.
  Shape batch;
  if (NumElements(BatchOf(b.shape)) != 1) {
    batch = *kernels::BroadcastShapes(BatchOf(a.shape()), BatchOf(b.shape));
  }
  const dnn::Strided a_numbers = MatrixNumbers(batch.empty() ? Shape{} : a.shape(), batch);
  const dnn::Strided b_numbers = MatrixNumbers(batch.empty() ? Shape{} : b.shape, batch);
  const int64_t rows = y.size() / columns / NumElements(batch);

  const int64_t down = (rows + Tile::kRows - 1) / Tile::kRows;
  const int64_t across = (columns + Tile::kColumns - 1) / Tile::kColumns;
  const int64_t height = (rows + down - 1) / down;
  const int64_t tiles = NumElements(batch) * down * across;
  // With few rows, reading B costs as much as several.
  const int64_t cost = std::max<int64_t>(height, 4) * Tile::kColumns * (depth + 1);
  const int64_t parts =
      std::clamp<int64_t>(tiles / (1 + (kGrainProducts / cost)), 1, MaxParallelThreads());
  const int64_t stride = CentredRows::Stride(depth);
  WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                        Tensor::Allocate(DType::kInt16, {parts, height, stride}, allocator));

  return dnn::RunInParts(tiles, parts, [&](int64_t part, int64_t begin, int64_t end) {
    int16_t* centred = scratch.mutable_data<int16_t>() + (part * height * stride);
    CentredRows left{centred};
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t matrix = tile / (down * across);
      const int64_t top = tile / across % down * height;
      const int64_t first = tile % across * Tile::kColumns;
      const int64_t a_row = (a_numbers.OffsetOf(matrix, a_numbers.rank()) * rows) + top;
      if (tile == begin || first == 0) {
        left.count = static_cast<int>(std::min(height, rows - top));
        for (int i = 0; i < left.count; ++i) {
          Centre(a, (a_row + i) * depth, depth, operands.ZeroOfRow(a_row + i),
                 centred + (i * stride));
        }
        left.Sum(depth);
      }
      const int64_t b_matrix = b_numbers.OffsetOf(matrix, b_numbers.rank());
      operands.ComputeTile(left, b.packed, b_matrix, first, columns,
                           {.a_row = a_row,
                            .b_column = (b_matrix * columns) + first,
                            .offset = (((matrix * rows) + top) * columns) + first,
                            .row_stride = columns,
                            .column_stride = 1},
                           y);
    }
    return absl::OkStatus();
  });
}

// Replaces a float32 A by what DynamicQuantizeLinear makes of it.
absl::Status QuantizeLeft(Operands& operands, Allocator& allocator) {
  const Tensor a = operands.a;
  WEFT_RETURN_IF_ERROR(kernels::RequireType(a, DType::kFloat32, "the first operand"));
  WEFT_ASSIGN_OR_RETURN(operands.a, Tensor::Allocate(DType::kUint8, a.shape(), allocator));
  const DynamicallyQuantized found = QuantizeDynamically(a, operands.a);
  operands.a_scale = Tensor::Scalar(found.scale);
  operands.a_zero = Tensor::Scalar(found.zero_point);
  return absl::OkStatus();
}

class IntegerMatMul final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, const Signature& signature, bool quantizes) {
    auto kernel = std::make_unique<IntegerMatMul>();
    kernel->signature_ = signature;
    kernel->quantizes_ = quantizes;
    WEFT_ASSIGN_OR_RETURN(kernel->transposed_,
                          kernels::ReadFlag(setup, "transB", /*fallback=*/false));
    WEFT_ASSIGN_OR_RETURN(const Tensor b, setup.TakeConstant(signature.b));
    if (b) {
      WEFT_ASSIGN_OR_RETURN(kernel->weights_,
                            Right::Pack(b, kernel->transposed_, SystemAllocator()));
    }
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    if (weights_) return ComputeWith(context, *weights_);
    WEFT_ASSIGN_OR_RETURN(
        const Right b, Right::Pack(context.input(signature_.b), transposed_, context.allocator()));
    return ComputeWith(context, b);
  }

 private:
  absl::Status ComputeWith(KernelContext& context, const Right& b) const {
    Operands operands(context, signature_);
    WEFT_ASSIGN_OR_RETURN(const Shape shape, kernels::ProductShape(operands.a.shape(), b.shape));
    if (quantizes_) WEFT_RETURN_IF_ERROR(QuantizeLeft(operands, context.allocator()));
    WEFT_RETURN_IF_ERROR(CheckParameters(operands, b));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, operands.result_dtype(), shape));
    if (y->size() == 0) return absl::OkStatus();
    return Multiply(operands, b, *y, context.allocator());
  }

  Signature signature_;
  bool quantizes_ = false;
  bool transposed_ = false;
  std::optional<Right> weights_;
};

KernelFactory With(const Signature& signature, bool quantizes = false) {
  return [=](KernelSetup& setup) { return IntegerMatMul::Create(setup, signature, quantizes); };
}

}  // namespace

void RegisterIntegerMatMul(KernelRegistry& registry) {
  dnn::Define(registry, "MatMulInteger", "", {2, 4}, With(kIntegerSignature), kByteTypes);
  dnn::Define(registry, "QLinearMatMul", "", {8, 8}, With(kQLinearSignature), kernels::kOnlyFloat32,
              kQLinearSignature.a_scale);
  dnn::Define(registry, "DynamicQuantizeMatMul", dnn::kMicrosoftDomain, {3, 5},
              With(kDynamicSignature, /*quantizes=*/true));
  dnn::Define(registry, fused::kQuantizedMatMul, dnn::Form::kFused, {4, 7}, With(kFusedSignature),
              kByteTypes);
}

}  // namespace weft::quantized
