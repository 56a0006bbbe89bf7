// ConvInteger, QLinearConv and the fused QuantizedConv, as products of the image's patches with the
// filters. Only a tile's patches exist at a time.

#include <algorithm>
#include <memory>
#include <optional>

#include "core/base/parallel_for.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/dnn/taps.h"
#include "core/kernels/quantized/families.h"
#include "core/kernels/quantized/operands.h"
#include "core/kernels/strided.h"

namespace weft::quantized {
namespace {

// [N,C,...] as [N,area,C], so that one tap's channels are neighbours.
absl::StatusOr<Tensor> WithChannelsLast(const Tensor& x, Allocator& allocator) {
  const int64_t area = kernels::Product(x.shape(), 2, x.rank());
  const Shape shape = {x.dim(0), area, x.dim(1)};
  WEFT_ASSIGN_OR_RETURN(Tensor moved, Tensor::Allocate(x.dtype(), shape, allocator));
  if (x.size() > 0) kernels::CopyStrided(x, 0, shape, {area * x.dim(1), 1, area}, moved);
  return moved;
}

// A matrix for each group, with a column for each of its filters.
struct Filters {
  static absl::StatusOr<Filters> Pack(const Tensor& w, int64_t groups, Allocator& allocator) {
    WEFT_RETURN_IF_ERROR(RequireBytes(w.dtype(), "the second operand"));
    WEFT_RETURN_IF_ERROR(dnn::CheckFilters(w.shape(), groups));
    WEFT_ASSIGN_OR_RETURN(const Tensor moved, WithChannelsLast(w, allocator));
    Filters filters{w.shape()};
    WEFT_ASSIGN_OR_RETURN(filters.packed,
                          PackedMatrices::Pack(moved, groups, moved.dim(1) * moved.dim(2),
                                               w.dim(0) / groups, /*transposed=*/true, allocator));
    return filters;
  }

  Shape shape;
  PackedMatrices packed;
};

class IntegerConv final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, const Signature& signature) {
    auto kernel = std::make_unique<IntegerConv>();
    kernel->signature_ = signature;
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, dnn::WindowAttributes::Read(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(kernel->groups_, dnn::ReadGroups(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(const Tensor w, setup.TakeConstant(signature.b));
    if (w) {
      WEFT_ASSIGN_OR_RETURN(kernel->weights_, Filters::Pack(w, kernel->groups_, SystemAllocator()));
    }
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    if (weights_) return ComputeWith(context, *weights_);
    WEFT_ASSIGN_OR_RETURN(const Filters w,
                          Filters::Pack(context.input(signature_.b), groups_, context.allocator()));
    return ComputeWith(context, w);
  }

 private:
  absl::Status ComputeWith(KernelContext& context, const Filters& w) const {
    const Operands operands(context, signature_);
    const Shape& x = operands.a.shape();
    WEFT_ASSIGN_OR_RETURN(const dnn::Window window,
                          dnn::PlaceFilters(attributes_, x, w.shape, groups_));
    const int64_t filters = w.shape[0];
    WEFT_RETURN_IF_ERROR(operands.Check(w.packed.dtype(), filters));
    WEFT_RETURN_IF_ERROR(RequireOneOrEach(operands.a_scale, 1, {}, "the input's scale"));
    WEFT_RETURN_IF_ERROR(RequireOneOrEach(operands.a_zero, 1, {}, "the input's zero point"));
    WEFT_RETURN_IF_ERROR(RequireOneOrEach(operands.b_scale, filters, {}, "the weights' scale"));
    WEFT_RETURN_IF_ERROR(RequireOneOrEach(operands.b_zero, filters, {}, "the weights' zero point"));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, operands.result_dtype(),
                                                             OutputShape(x[0], filters, window)));
    if (y->size() == 0) return absl::OkStatus();
    return Convolve(operands, w, InThreeAxes(window), *y, context.allocator());
  }

  absl::Status Convolve(const Operands& operands, const Filters& w, const dnn::Window& window,
                        Tensor& y, Allocator& allocator) const {
    WEFT_ASSIGN_OR_RETURN(const Tensor x, WithChannelsLast(operands.a, allocator));
    const int64_t channels = w.shape[1];
    const int64_t columns = w.shape[0] / groups_;
    const int64_t depth = kernels::Product(w.shape, 1, w.shape.size());
    const int64_t stride = CentredRows::Stride(depth);
    const int64_t positions = Volume(window, &dnn::WindowAxis::output);
    const int64_t down = (positions + Tile::kRows - 1) / Tile::kRows;
    const int64_t across = (columns + Tile::kColumns - 1) / Tile::kColumns;
    const int64_t tiles = x.dim(0) * groups_ * down * across;
    const int64_t parts = std::clamp<int64_t>(tiles / kernels::GrainFor(Tile::kRows * depth), 1,
                                              MaxParallelThreads());
    WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                          Tensor::Allocate(DType::kInt16, {parts, Tile::kRows, stride}, allocator));
    const int32_t zero_point = operands.ZeroOfRow(0);

    return dnn::RunInParts(tiles, parts, [&](int64_t part, int64_t begin, int64_t end) {
      int16_t* patches = scratch.mutable_data<int16_t>() + (part * Tile::kRows * stride);
      CentredRows left{patches};
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t image = tile / (down * across) / groups_;
        const int64_t group = tile / (down * across) % groups_;
        const int64_t top = tile / across % down * Tile::kRows;
        const int64_t first = tile % across * Tile::kColumns;
        if (tile == begin || first == 0) {
          left.count = static_cast<int>(std::min<int64_t>(Tile::kRows, positions - top));
          std::fill_n(patches, left.count * stride, 0);  // The padding is the zero point.
          for (int i = 0; i < left.count && depth > 0; ++i) {
            ForEachTap(window, top + i, [&](int64_t tap, int64_t offset) {
              Centre(x, (((image * x.dim(1)) + offset) * x.dim(2)) + (group * channels), channels,
                     zero_point, patches + (i * stride) + (tap * channels));
            });
          }
          left.Sum(depth);
        }
        const int64_t filter = (group * columns) + first;
        operands.ComputeTile(left, w.packed, group, first, columns,
                             {.a_row = 0,
                              .b_column = filter,
                              .offset = (((image * w.shape[0]) + filter) * positions) + top,
                              .row_stride = 1,
                              .column_stride = positions},
                             y);
      }
      return absl::OkStatus();
    });
  }

  Signature signature_;
  dnn::WindowAttributes attributes_;
  int64_t groups_ = 1;
  std::optional<Filters> weights_;
};

KernelFactory With(const Signature& signature) {
  return [=](KernelSetup& setup) { return IntegerConv::Create(setup, signature); };
}

}  // namespace

void RegisterIntegerConv(KernelRegistry& registry) {
  dnn::Define(registry, "ConvInteger", "", {2, 4}, With(kIntegerSignature), kByteTypes);
  dnn::Define(registry, "QLinearConv", "", {8, 9}, With(kQLinearSignature), kByteTypes);
  dnn::Define(registry, fused::kQuantizedConv, dnn::Form::kFused, {4, 7}, With(kFusedSignature),
              kByteTypes);
}

}  // namespace weft::quantized
