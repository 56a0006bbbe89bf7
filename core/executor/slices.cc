#include "core/executor/slices.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {
namespace {

// A whole tensor as `runs` x `count` x `run_bytes`, so that a slice is `runs` pieces of it.
struct Layout {
  Layout(const Tensor& whole, int axis)
      : runs(whole.size() == 0 ? 0 : NumElements(std::span(whole.shape()).first(axis))),
        count(whole.dim(axis)),
        run_bytes(runs == 0 ? 0 : static_cast<int64_t>(whole.byte_size()) / runs / count) {}

  int64_t OffsetOf(int64_t run, int64_t position) const {
    return ((run * count) + position) * run_bytes;
  }

  int64_t runs;
  int64_t count;
  int64_t run_bytes;
};

}  // namespace

absl::StatusOr<int64_t> CountSlices(const Tensor& whole, ControlFlow::Traversal traversal) {
  WEFT_ASSIGN_OR_RETURN(const int axis, traversal.AxisIn(whole.rank()));
  return whole.dim(axis);
}

absl::StatusOr<Tensor> SliceAt(const Tensor& whole, ControlFlow::Traversal traversal, int64_t index,
                               Allocator& allocator) {
  WEFT_ASSIGN_OR_RETURN(const int axis, traversal.AxisIn(whole.rank()));
  const Layout layout(whole, axis);
  const int64_t position = traversal.reversed ? layout.count - 1 - index : index;
  Shape shape = whole.shape();
  shape.erase(shape.begin() + axis);
  if (layout.runs == 1) return whole.View(shape, position * NumElements(shape));
  WEFT_ASSIGN_OR_RETURN(Tensor slice, Tensor::Allocate(whole.dtype(), std::move(shape), allocator));
  for (int64_t run = 0; run < layout.runs; ++run) {
    std::copy_n(whole.data() + layout.OffsetOf(run, position), layout.run_bytes,
                slice.mutable_data() + (run * layout.run_bytes));
  }
  return slice;
}

absl::Status Stack::Push(const Tensor& slice) {
  if (empty()) {
    dtype_ = slice.dtype();
    shape_ = slice.shape();
  } else if (slice.dtype() != dtype_ || slice.shape() != shape_) {
    return InvalidArgument("it is ", slice.type_string(), ", but was ", FormatType(dtype_, shape_),
                           " before, so the iterations cannot be stacked");
  }
  const auto size = static_cast<int64_t>(slice.byte_size());
  const int64_t used = count_ * size;
  if (used + size > bytes_.size()) {
    WEFT_ASSIGN_OR_RETURN(Tensor larger,
                          Tensor::Allocate(DType::kUint8, {std::max(size, 2 * used)}, *allocator_));
    std::copy_n(bytes_.data(), used, larger.mutable_data());
    bytes_ = std::move(larger);
  }
  std::copy_n(slice.data(), size, bytes_.mutable_data() + used);
  ++count_;
  return absl::OkStatus();
}

absl::Status Stack::Emit(ControlFlow::Traversal traversal, KernelContext& context,
                         int index) const {
  WEFT_ASSIGN_OR_RETURN(const int axis, traversal.AxisIn(std::ssize(shape_) + 1));
  Shape shape = shape_;
  shape.insert(shape.begin() + axis, count_);
  WEFT_ASSIGN_OR_RETURN(Tensor * whole, context.AllocateOutput(index, dtype_, std::move(shape)));
  const Layout layout(*whole, axis);
  const std::byte* next = bytes_.data();
  for (int64_t i = 0; i < count_; ++i) {
    const int64_t position = traversal.reversed ? count_ - 1 - i : i;
    for (int64_t run = 0; run < layout.runs; ++run, next += layout.run_bytes) {
      std::copy_n(next, layout.run_bytes, whole->mutable_data() + layout.OffsetOf(run, position));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
