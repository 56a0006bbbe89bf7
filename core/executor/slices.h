// Taking a tensor apart along an axis, and putting one together, one slice an iteration.

#ifndef CORE_EXECUTOR_SLICES_H_
#define CORE_EXECUTOR_SLICES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/executor/kernel.h"
#include "core/graph/subgraphs.h"

namespace weft::internal {

// The size of the axis along which `whole` is traversed.
absl::StatusOr<int64_t> CountSlices(const Tensor& whole, ControlFlow::Traversal traversal);

// The slice for iteration `index`, which must be below CountSlices.
absl::StatusOr<Tensor> SliceAt(const Tensor& whole, ControlFlow::Traversal traversal, int64_t index,
                               Allocator& allocator);

// Collects slices of one type and shape, in memory that counts against the worker's limit.
class Stack {
 public:
  explicit Stack(Allocator& allocator) : allocator_(&allocator) {}

  bool empty() const { return count_ == 0; }

  absl::Status Push(const Tensor& slice);

  // Sets output `index` to all the slices, along a new axis. Requires !empty().
  absl::Status Emit(ControlFlow::Traversal traversal, KernelContext& context, int index) const;

 private:
  Allocator* allocator_;
  DType dtype_ = DType::kUnknown;
  Shape shape_;
  int64_t count_ = 0;
  Tensor bytes_;  // The slices, one after another, and room for more.
};

}  // namespace weft::internal

#endif  // CORE_EXECUTOR_SLICES_H_
