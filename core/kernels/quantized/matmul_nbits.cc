// ONNX Runtime's MatMulNBits: floats times weights of a few bits. It always computes in float32,
// which every accuracy_level allows.

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <optional>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/quantized/block_weights.h"
#include "core/kernels/quantized/families.h"

namespace weft::quantized {
namespace {

constexpr int kLevels = 1;
constexpr int kScales = 2;
constexpr int kZeroPoints = 3;
constexpr int kGroupIndices = 4;
constexpr int kBias = 5;

constexpr int kPanelColumns = BlockWeights::kPanelColumns;

// Above this many rows, it is cheaper to turn levels into floats once than for each row.
constexpr int64_t kFewRows = 4;

// How many panels are floats at a time, on each thread.
constexpr int64_t kPanelsInStrip = 4;

absl::StatusOr<BlockFormat> ReadFormat(const Attributes& attributes) {
  constexpr int64_t kLargest = int64_t{1} << 31;
  BlockFormat format;
  WEFT_ASSIGN_OR_RETURN(format.depth, attributes.Get<int64_t>("K"));
  WEFT_ASSIGN_OR_RETURN(format.columns, attributes.Get<int64_t>("N"));
  WEFT_ASSIGN_OR_RETURN(format.bits, attributes.Get<int64_t>("bits", 4));
  WEFT_ASSIGN_OR_RETURN(format.block_size, attributes.Get<int64_t>("block_size"));
  if (std::min(format.depth, format.columns) < 1 ||
      std::max(format.depth, format.columns) > kLargest) {
    return InvalidArgument("K is ", format.depth, " and N is ", format.columns,
                           ", but each must be from 1 to ", kLargest);
  }
  if (format.bits != 2 && format.bits != 4 && format.bits != 8) {
    return InvalidArgument("bits is ", format.bits, ", but only 2, 4 and 8 are supported");
  }
  if (format.block_size < 16 || format.block_size > kLargest ||
      !std::has_single_bit(static_cast<uint64_t>(format.block_size))) {
    return InvalidArgument("block_size is ", format.block_size,
                           ", but must be a power of two, from 16 up");
  }
  return format;
}

class MatMulNBits final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup) {
    auto kernel = std::make_unique<MatMulNBits>();
    WEFT_ASSIGN_OR_RETURN(kernel->format_, ReadFormat(setup.attributes()));
    if (setup.has_input(kGroupIndices)) {
      return absl::UnimplementedError(
          "g_idx is not supported; quantise the model without reordering its activations");
    }
    for (const int index : {kLevels, kScales, kZeroPoints}) {
      WEFT_ASSIGN_OR_RETURN(const Tensor constant, setup.Constant(index));
      if (setup.has_input(index) && !constant) return kernel;
    }
    WEFT_ASSIGN_OR_RETURN(const Tensor levels, setup.TakeConstant(kLevels));
    WEFT_ASSIGN_OR_RETURN(const Tensor scales, setup.TakeConstant(kScales));
    WEFT_ASSIGN_OR_RETURN(const Tensor zero_points, setup.TakeConstant(kZeroPoints));
    WEFT_ASSIGN_OR_RETURN(kernel->weights_, BlockWeights::Pack(kernel->format_, levels, scales,
                                                               zero_points, SystemAllocator()));
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    if (weights_) return ComputeWith(context, *weights_);
    WEFT_ASSIGN_OR_RETURN(
        const BlockWeights b,
        BlockWeights::Pack(format_, context.input(kLevels), context.input(kScales),
                           context.input(kZeroPoints), context.allocator()));
    return ComputeWith(context, b);
  }

 private:
  absl::Status ComputeWith(KernelContext& context, const BlockWeights& b) const {
    const Tensor& a = context.input(0);
    const Tensor& bias = context.input(kBias);
    const int64_t columns = format_.columns;
    WEFT_RETURN_IF_ERROR(kernels::RequireType(a, DType::kFloat32, "A"));
    if (bias) WEFT_RETURN_IF_ERROR(kernels::RequireType(bias, DType::kFloat32, "the bias"));
    WEFT_RETURN_IF_ERROR(dnn::RequireShape(bias, {columns}, "the bias"));
    WEFT_ASSIGN_OR_RETURN(const Shape shape,
                          kernels::ProductShape(a.shape(), {format_.depth, columns}));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, DType::kFloat32, shape));
    const int64_t rows = y->size() / columns;
    if (rows == 0) return absl::OkStatus();
    float* out = y->mutable_data<float>();
    WEFT_RETURN_IF_ERROR(
        rows <= kFewRows ? MultiplyByRows(a.data<float>(), rows, b, out, context.allocator())
                         : MultiplyByStrips(a.data<float>(), rows, b, out, context.allocator()));
    if (!bias) return absl::OkStatus();
    ParallelFor(0, rows, kernels::GrainFor(columns), [&](int64_t begin, int64_t end) {
      for (float* row = out + (begin * columns); row != out + (end * columns); row += columns) {
        dnn::AddRows(row, bias.data<float>(), row, columns);
      }
    });
    return absl::OkStatus();
  }

  absl::Status MultiplyByRows(const float* a, int64_t rows, const BlockWeights& b, float* y,
                              Allocator& allocator) const {
    const int64_t blocks = format_.blocks();
    const int64_t padded = blocks * format_.block_size;
    // Each row, padded, and then the sums of its blocks.
    WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                          Tensor::Allocate(DType::kFloat32, {rows, padded + blocks}, allocator));
    const auto row_at = [&](int64_t i) {
      return scratch.mutable_data<float>() + (i * scratch.dim(1));
    };
    for (int64_t i = 0; i < rows; ++i) {
      float* row = row_at(i);
      std::fill(std::copy_n(a + (i * format_.depth), format_.depth, row), row + padded, 0.0f);
      for (int64_t block = 0; block < blocks; ++block) {
        const float* start = row + (block * format_.block_size);
        row[padded + block] = std::reduce(start, start + format_.block_size);
      }
    }
    const int64_t grain = kernels::GrainFor(rows * padded * kPanelColumns);
    ParallelFor(0, b.panels(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t first = panel * kPanelColumns;
        for (int64_t i = 0; i < rows; ++i) {
          float products[kPanelColumns];
          b.MultiplyRow(row_at(i), row_at(i) + padded, panel, products);
          std::copy_n(products, std::min<int64_t>(kPanelColumns, format_.columns - first),
                      y + (i * format_.columns) + first);
        }
      }
    });
    return absl::OkStatus();
  }

  absl::Status MultiplyByStrips(const float* a, int64_t rows, const BlockWeights& b, float* y,
                                Allocator& allocator) const {
    constexpr int64_t kWidth = kPanelsInStrip * kPanelColumns;
    const int64_t depth = format_.depth;
    const int64_t padded = format_.blocks() * format_.block_size;
    const int64_t parts = std::min<int64_t>(b.panels(), MaxParallelThreads());
    WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                          Tensor::Allocate(DType::kFloat32, {parts, padded, kWidth}, allocator));
    return dnn::RunInParts(b.panels(), parts, [&](int64_t part, int64_t begin, int64_t end) {
      float* strip = scratch.mutable_data<float>() + (part * padded * kWidth);
      for (int64_t start = begin; start < end; start += kPanelsInStrip) {
        const int64_t panels = std::min(kPanelsInStrip, end - start);
        for (int64_t i = 0; i < panels; ++i)
          b.Expand(start + i, strip + (i * kPanelColumns), kWidth);
        const int64_t first = start * kPanelColumns;
        const int64_t width = std::min(panels * kPanelColumns, format_.columns - first);
        WEFT_RETURN_IF_ERROR(dnn::MultiplyMatrices(1, {a, rows, depth, depth, 1},
                                                   {strip, depth, width, kWidth, 1}, y + first,
                                                   format_.columns));
      }
      return absl::OkStatus();
    });
  }

  BlockFormat format_;
  std::optional<BlockWeights> weights_;
};

}  // namespace

void RegisterMatMulNBits(KernelRegistry& registry) {
  dnn::Define(registry, "MatMulNBits", dnn::kMicrosoftDomain, {3, 6}, MatMulNBits::Create);
}

}  // namespace weft::quantized
