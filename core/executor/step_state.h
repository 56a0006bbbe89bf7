// What a KernelContext reads and writes. Internal to the executor.

#ifndef CORE_EXECUTOR_STEP_STATE_H_
#define CORE_EXECUTOR_STEP_STATE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/cancellation.h"
#include "core/tensor/tensor.h"

namespace weft::internal {

// A value's place in a step. Slot 0 is always a null tensor, and stands for what is left out.
using Slot = int;

struct NodeBindings {
  absl::InlinedVector<Slot, 4> inputs;
  absl::InlinedVector<Slot, 2> outputs;
};

// A step's tables, which later steps of the same program use again.
struct Frame {
  std::vector<Tensor> tensors;       // By slot: what this step has produced and still needs.
  std::vector<const Tensor*> slots;  // By slot: an entry of `tensors`, or the program's constant.
  std::vector<int> reads_left;       // By slot.
  std::vector<int> inputs_missing;   // By node.
  std::vector<int> ready;            // A heap of nodes, earliest first.
};

struct StepState {
  uint64_t id = 0;
  Cancellation cancellation;
  Frame* frame = nullptr;
  Allocator* allocator = nullptr;
  std::span<const int> destinations;              // See MemoryPlan.
  std::span<Allocator* const> export_allocators;  // By destination stage; entries may be null.
  uint32_t lane = 0;                              // See StepRequest.
  void* service_state = nullptr;
};

}  // namespace weft::internal

#endif  // CORE_EXECUTOR_STEP_STATE_H_
