// The fused Attention. It reads each head where it lies, and never holds more than a block of its
// scores, which stays in the cache from the first product to the second.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/softmax.h"

namespace weft::dnn {
namespace {

constexpr int64_t kQueriesInBlock = 128;

// Empty for none.
using Permutation = std::vector<int64_t>;

absl::StatusOr<Permutation> ReadPermutation(const KernelSetup& setup, std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(Permutation order, setup.attributes().Get<Permutation>(name, {}));
  for (int64_t axis = 0; axis < order.size(); ++axis) {
    if (std::ranges::find(order, axis) == order.end()) {
      return InvalidArgument(name, " is ", FormatShape(order), ", which is not a permutation");
    }
  }
  return order;
}

absl::StatusOr<Strided> Permute(const Tensor& x, const Permutation& order) {
  if (order.empty()) return Strided::Of(x);
  if (order.size() != x.rank()) {
    return InvalidArgument("cannot transpose ", FormatShape(x.shape()), " by ", FormatShape(order));
  }
  return Strided::Of(x).Permuted(order);
}

bool IsStackOfMatrices(const Strided& x) {
  return x.rank() >= 2 && NumElements(x.dims) > 0 &&
         (x.strides.back() == 1 || x.strides[x.rank() - 2] == 1);
}

absl::StatusOr<Tensor> DenseProduct(float alpha, const Strided& a, const Strided& b,
                                    Allocator& allocator) {
  WEFT_ASSIGN_OR_RETURN(const Shape shape, ProductShape(a.dims, b.dims));
  WEFT_ASSIGN_OR_RETURN(const Tensor left, Densify(a, allocator));
  WEFT_ASSIGN_OR_RETURN(const Tensor right, Densify(b, allocator));
  WEFT_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(DType::kFloat32, shape, allocator));
  WEFT_RETURN_IF_ERROR(ComputeProduct(alpha, Strided::Of(left), Strided::Of(right), y));
  return y;
}

class Attention final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup) {
    auto kernel = std::make_unique<Attention>();
    const Attributes& attributes = setup.attributes();
    for (size_t i = 0; i < kernel->operand_orders_.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(kernel->operand_orders_[i],
                            ReadPermutation(setup, fused::kOperandPermutations[i]));
    }
    WEFT_ASSIGN_OR_RETURN(kernel->result_order_, ReadPermutation(setup, fused::kResultPermutation));
    WEFT_ASSIGN_OR_RETURN(kernel->scale_, attributes.Get<float>(fused::kScale, 1));
    WEFT_ASSIGN_OR_RETURN(kernel->softmax_.axis, attributes.Get<int64_t>("axis"));
    WEFT_ASSIGN_OR_RETURN(kernel->softmax_.opset, attributes.Get<int64_t>(fused::kSoftmaxOpset));
    WEFT_ASSIGN_OR_RETURN(kernel->zero_nans_,
                          kernels::ReadFlag(setup, fused::kZeroNans, /*fallback=*/false));
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    WEFT_ASSIGN_OR_RETURN(const Strided q, Permute(context.input(0), operand_orders_[0]));
    WEFT_ASSIGN_OR_RETURN(const Strided k, Permute(context.input(1), operand_orders_[1]));
    WEFT_ASSIGN_OR_RETURN(const Strided v, Permute(context.input(2), operand_orders_[2]));
    if (const std::optional<Shape> shape = ShapeIfUsual(q, k, v, context.input(3))) {
      return ComputeInBlocks(context, q, k, v, *shape);
    }
    return ComputeStepByStep(context, q, k, v);
  }

 private:
  // The result's shape before its transposition, if ComputeInBlocks can take these operands.
  std::optional<Shape> ShapeIfUsual(const Strided& q, const Strided& k, const Strided& v,
                                    const Tensor& mask) const {
    if (!IsStackOfMatrices(q) || !IsStackOfMatrices(k) || !IsStackOfMatrices(v))
      return std::nullopt;
    const absl::StatusOr<Shape> scores = ProductShape(q.dims, k.dims);
    if (!scores.ok()) return std::nullopt;
    if (mask && (mask.rank() == 0 || mask.shape().back() != scores->back() ||
                 !BroadcastsTo(mask.shape(), *scores))) {
      return std::nullopt;
    }
    if (softmax_.axis != -1 && softmax_.axis != std::ssize(*scores) - 1) return std::nullopt;
    const absl::StatusOr<Shape> shape = ProductShape(*scores, v.dims);
    if (!shape.ok()) return std::nullopt;
    if (!result_order_.empty() &&
        (result_order_.size() != shape->size() || result_order_.back() != std::ssize(*shape) - 1)) {
      return std::nullopt;
    }
    return *shape;
  }

  // Allocates the output, and returns a view of it as it is before its transposition.
  absl::StatusOr<Strided> AllocateResult(KernelContext& context, const Shape& shape) const {
    Shape stored = shape;
    Permutation inverse(result_order_.size());
    for (int64_t i = 0; i < inverse.size(); ++i) {
      stored[i] = shape[result_order_[i]];
      inverse[result_order_[i]] = i;
    }
    WEFT_ASSIGN_OR_RETURN(const Tensor* y, context.AllocateOutput(0, DType::kFloat32, stored));
    return Permute(*y, inverse);
  }

  absl::Status ComputeInBlocks(KernelContext& context, Strided q, Strided k, Strided v,
                               const Shape& shape) const {
    WEFT_ASSIGN_OR_RETURN(const Strided y, AllocateResult(context, shape));
    const Shape batch(shape.begin(), shape.end() - 2);
    q = BroadcastBatch(q, batch);
    k = BroadcastBatch(k, batch);
    v = BroadcastBatch(v, batch);
    const int64_t queries = shape[batch.size()];
    const int64_t keys = k.dims.back();
    std::optional<Strided> mask;
    if (context.input(3)) {
      Shape scores = shape;
      scores.back() = keys;
      mask = Strided::Of(context.input(3)).BroadcastTo(scores);
    }

    const int64_t blocks_in_head = (queries + kQueriesInBlock - 1) / kQueriesInBlock;
    const int64_t block_rows = (queries + blocks_in_head - 1) / blocks_in_head;
    const int64_t blocks = NumElements(batch) * blocks_in_head;
    // With few queries, as in decoding, the cost is in reading the keys and the values.
    const int64_t touched = std::max(block_rows, q.dims.back()) * keys;
    const int64_t parts = std::clamp<int64_t>(blocks / GrainFor(touched), 1, MaxParallelThreads());
    WEFT_ASSIGN_OR_RETURN(
        Tensor scratch,
        Tensor::Allocate(DType::kFloat32, {parts, block_rows, keys}, context.allocator()));

    return RunInParts(blocks, parts, [&](int64_t part, int64_t begin, int64_t end) {
      float* scores = scratch.mutable_data<float>() + (part * block_rows * keys);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t head = block / blocks_in_head;
        const int64_t first = block % blocks_in_head * block_rows;
        const auto rows_of = [&](const Strided& stack) {
          Matrix matrix = MatrixAt(stack, head);
          matrix.data += first * matrix.row_stride;
          matrix.rows = std::min(block_rows, queries - first);
          return matrix;
        };
        const Matrix out = rows_of(y);
        WEFT_RETURN_IF_ERROR(MultiplyMatrices(scale_, rows_of(q), MatrixAt(k, head), scores, keys));
        NormalizeScores(scores, out.rows, keys, mask ? rows_of(*mask) : Matrix{});
        WEFT_RETURN_IF_ERROR(MultiplyMatrices(1, {scores, out.rows, keys, keys, 1},
                                              MatrixAt(v, head), const_cast<float*>(out.data),
                                              out.row_stride));
      }
      return absl::OkStatus();
    });
  }

  // With no mask, `mask` is all zero.
  void NormalizeScores(float* scores, int64_t rows, int64_t keys, const Matrix& mask) const {
    for (int64_t i = 0; i < rows; ++i) {
      float* row = scores + (i * keys);
      const bool is_number = SoftmaxRow(row, mask.data + (i * mask.row_stride), row, keys);
      if (!is_number && zero_nans_) std::fill_n(row, keys, 0.0f);
    }
  }

  absl::Status ComputeStepByStep(KernelContext& context, const Strided& q, const Strided& k,
                                 const Strided& v) const {
    Allocator& allocator = context.allocator();
    WEFT_ASSIGN_OR_RETURN(Tensor scores, DenseProduct(scale_, q, k, allocator));
    if (const Tensor& mask = context.input(3)) {
      WEFT_ASSIGN_OR_RETURN(scores, Add(scores, mask, allocator));
    }
    WEFT_RETURN_IF_ERROR(softmax_.Apply(scores, scores, allocator));
    if (zero_nans_) {
      std::ranges::replace_if(
          scores.mutable_values<float>(), [](float p) { return std::isnan(p); }, 0.0f);
    }
    WEFT_ASSIGN_OR_RETURN(const Tensor product, DenseProduct(1, Strided::Of(scores), v, allocator));
    WEFT_ASSIGN_OR_RETURN(const Strided result, Permute(product, result_order_));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, DType::kFloat32, result.dims));
    CopyTo(result, y->mutable_data<float>());
    return absl::OkStatus();
  }

  std::array<Permutation, 3> operand_orders_;
  Permutation result_order_;
  float scale_ = 1;
  Softmax softmax_;
  bool zero_nans_ = false;
};

}  // namespace

void RegisterAttention(KernelRegistry& registry) {
  Define(registry, fused::kAttention, Form::kFused, {3, 4}, Attention::Create);
}

}  // namespace weft::dnn
