#include "core/kernels/dnn/product.h"

#include <algorithm>
#include <optional>
#include <span>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/support.h"

namespace weft::dnn {

using kernels::BatchOf;

Strided BroadcastBatch(const Strided& operand, Shape batch) {
  batch.insert(batch.end(), operand.dims.end() - 2, operand.dims.end());
  return operand.BroadcastTo(batch);
}

Matrix MatrixAt(const Strided& stack, int64_t index) {
  const int axis = stack.rank() - 2;
  return {stack.data + stack.OffsetOf(index, axis), stack.dims[axis], stack.dims[axis + 1],
          stack.strides[axis], stack.strides[axis + 1]};
}

absl::Status RunInParts(int64_t count, int64_t parts,
                        absl::FunctionRef<absl::Status(int64_t, int64_t, int64_t)> work) {
  absl::InlinedVector<absl::Status, 8> statuses(parts);
  ParallelFor(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      statuses[part] = work(part, count * part / parts, count * (part + 1) / parts);
    }
  });
  for (const absl::Status& status : statuses) WEFT_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

absl::Status ComputeProduct(float alpha, Strided a, Strided b, Tensor& y) {
  if (y.size() == 0) return absl::OkStatus();
  if (b.rank() == 1) b = {b.data, {b.dims[0], 1}, {1, 1}};
  const int64_t depth = a.dims.back();
  if (a.rank() == 1) a = {a.data, {1, depth}, {depth, 1}};
  if (a.rank() > 2 && b.rank() == 2 && a.strides == kernels::StridesOf(a.dims)) {
    // One tall product is faster than many short ones.
    a = {a.data, {y.size() / b.dims[1], depth}, {depth, 1}};
  }
  const Shape batch = *kernels::BroadcastShapes(BatchOf(a.dims), BatchOf(b.dims));
  a = BroadcastBatch(a, batch);
  b = BroadcastBatch(b, batch);

  const int64_t count = NumElements(batch);
  const int64_t size = y.size() / count;
  // With fewer matrices than threads, each product spreads itself instead.
  const int64_t threads = MaxParallelThreads();
  const int64_t parts =
      count < threads ? 1 : std::clamp<int64_t>(count / GrainFor(size), 1, threads);
  return RunInParts(count, parts, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      WEFT_RETURN_IF_ERROR(MultiplyMatrices(alpha, MatrixAt(a, i), MatrixAt(b, i),
                                            y.mutable_data<float>() + (i * size), b.dims.back()));
    }
    return absl::OkStatus();
  });
}

}  // namespace weft::dnn
