#ifndef CORE_EXECUTOR_PROGRAM_H_
#define CORE_EXECUTOR_PROGRAM_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/cancellation.h"
#include "core/executor/kernel_registry.h"
#include "core/executor/step_state.h"
#include "core/graph/graph.h"

namespace weft {

// When each value's memory can be used again, and where it should come from. Shapes may change from
// step to step, so the plan fixes lifetimes and not offsets: a value goes back to the pool after
// its last read, or that last reader overwrites it.
struct MemoryPlan {
  std::vector<int> reads;         // By slot: how many node inputs name it.
  std::vector<int> destinations;  // By slot: the stage that it is sent to, or -1.
};

// A graph that is ready to run: its kernels made, its weights loaded, its memory planned. Any
// number of steps may run it at once.
class Program {
 public:
  struct Instruction : internal::NodeBindings {
    std::unique_ptr<Kernel> kernel;
    const AsyncKernel* async = nullptr;  // `kernel`, if it is one.
    bool run_inline = false;
    bool is_view = false;
    int destination = -1;  // For a Send, its stage.
    bool on_device = false;
    std::string name;
    std::string op;
    std::string description;  // For errors.
  };

  struct SlotInfo {
    std::vector<int> readers;  // Instructions, once for each input that names the slot.
    std::vector<int> outputs;  // Its positions among the graph's outputs.
    Tensor constant;
    bool on_device = false;
  };

  struct Input {
    ValueInfo info;
    internal::Slot slot = 0;
  };

  // Loads weights one at a time, and lets go of each that a kernel has taken, so the peak is little
  // above what stays. Gives up between nodes if `cancellation` fires. `device_kernels` serve the
  // nodes that are on a GPU.
  static absl::StatusOr<std::shared_ptr<const Program>> Compile(
      Graph graph, const KernelRegistry& registry, const Cancellation& cancellation = {},
      const KernelRegistry& device_kernels = {});

  const std::vector<Instruction>& instructions() const { return instructions_; }
  const std::vector<SlotInfo>& slots() const { return slots_; }
  const std::vector<Input>& inputs() const { return inputs_; }
  const std::vector<internal::Slot>& outputs() const { return outputs_; }
  const MemoryPlan& memory_plan() const { return memory_plan_; }

  // A frame with no tensors and full counts, whose `ready` holds the instructions that need
  // nothing.
  std::unique_ptr<internal::Frame> TakeFrame() const;
  // The frame must hold no tensors.
  void ReturnFrame(std::unique_ptr<internal::Frame> frame) const;

 private:
  void Link();
  void PlanMemory();

  std::vector<Instruction> instructions_;
  std::vector<SlotInfo> slots_;
  std::vector<Input> inputs_;
  std::vector<internal::Slot> outputs_;
  MemoryPlan memory_plan_;
  std::vector<int> inputs_missing_;
  std::vector<int> roots_;

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<internal::Frame>> spare_frames_;
};

namespace internal {

// What every factory's KernelSetup really is. The kernels of control flow need more of it.
class ProgramSetup : public KernelSetup {
 public:
  virtual const Node& node() const = 0;
  // Compiles `body` for the CPU, with the kernels that the node's own program has.
  virtual absl::StatusOr<std::shared_ptr<const Program>> Compile(Graph body) const = 0;
};

}  // namespace internal

// OK if every node on the CPU, and in its bodies, has a kernel. Otherwise the error lists all the
// operators that have none.
absl::Status CheckKernelsExist(const Graph& graph, const KernelRegistry& registry);

}  // namespace weft

#endif  // CORE_EXECUTOR_PROGRAM_H_
