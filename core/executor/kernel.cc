#include "core/executor/kernel.h"

#include <algorithm>
#include <functional>

#include "core/base/status.h"
#include "core/executor/step_state.h"

namespace weft {
namespace {

// Where a value that leaves the worker should be made, or null if anywhere will do.
Allocator* ExportAllocatorOf(const internal::StepState& step, internal::Slot slot) {
  const int stage = step.destinations[slot];
  if (stage < 0 || stage >= std::ssize(step.export_allocators)) return nullptr;
  return step.export_allocators[stage];
}

}  // namespace

KernelContext::KernelContext(const internal::NodeBindings& node, internal::StepState& step,
                             bool may_reuse)
    : inputs_(node.inputs),
      outputs_(node.outputs),
      slots_(step.frame->slots.data()),
      step_(&step),
      may_reuse_(may_reuse) {}

absl::StatusOr<Tensor*> KernelContext::AllocateOutput(int index, DType dtype, Shape shape) {
  if (!has_output(index)) return InvalidArgument("it has no output ", index);
  const internal::Slot slot = outputs_[index];
  Allocator* exportable = ExportAllocatorOf(*step_, slot);
  Tensor& output = step_->frame->tensors[slot];
  WEFT_ASSIGN_OR_RETURN(
      output,
      Tensor::Allocate(dtype, std::move(shape), exportable != nullptr ? *exportable : allocator()));
  return &output;
}

absl::StatusOr<Tensor*> KernelContext::AllocateOutputOver(std::initializer_list<int> reusable,
                                                          int index, DType dtype, Shape shape) {
  // Writing to exportable memory now is cheaper than copying out of other memory later.
  if (may_reuse_ && has_output(index) && ExportAllocatorOf(*step_, outputs_[index]) == nullptr) {
    internal::Frame& frame = *step_->frame;
    for (const int candidate : reusable) {
      if (candidate >= num_inputs() || frame.reads_left[inputs_[candidate]] != 1) continue;
      const Tensor& old = frame.tensors[inputs_[candidate]];  // Null for a constant.
      if (!old.is_exclusive() || SizeOf(old.dtype()) != SizeOf(dtype)) continue;
      // A lost peer's pins are gone, but it may wake up and read what was exported to it.
      if (old.storage()->arena() != 0) continue;
      // With a predicate, this is a short loop and not a call of memcmp.
      if (!std::ranges::equal(shape, old.shape(), std::equal_to<>()) &&
          ByteSize(dtype, shape).value_or(~0ULL) != old.byte_size()) {
        continue;
      }
      Tensor& output = frame.tensors[outputs_[index]];
      output = Tensor(dtype, std::move(shape), old.storage(), old.data() - old.storage()->data());
      return &output;
    }
  }
  return AllocateOutput(index, dtype, std::move(shape));
}

void KernelContext::SetOutput(int index, Tensor tensor) {
  if (has_output(index)) step_->frame->tensors[outputs_[index]] = std::move(tensor);
}

Allocator& KernelContext::allocator() const { return *step_->allocator; }

const Cancellation& KernelContext::cancellation() const { return step_->cancellation; }

uint64_t KernelContext::step_id() const { return step_->id; }

absl::Status AsyncKernel::Compute(KernelContext& context) const {
  return absl::InternalError("an asynchronous kernel must be run through ComputeAsync");
}

}  // namespace weft
