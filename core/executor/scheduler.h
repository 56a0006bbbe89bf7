// Runs steps of a Program as dataflow: a node starts when its inputs exist.
//
// One thread at a time drives a step, taking the earliest node that is ready, so the hot path has
// no lock and a value is read while it is still in the cache. When no node is ready the step gives
// its thread back, and the next input or asynchronous completion schedules it again. Steps are
// independent, so several run at once.

#ifndef CORE_EXECUTOR_SCHEDULER_H_
#define CORE_EXECUTOR_SCHEDULER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/base/cancellation.h"
#include "core/base/future.h"
#include "core/base/thread_pool.h"
#include "core/executor/program.h"
#include "core/executor/running_nodes.h"

namespace weft {

// Hears when each node of one step runs. Thread-safe.
class NodeObserver {
 public:
  virtual ~NodeObserver() = default;

  // Called on the thread that is about to call the kernel.
  virtual void OnBegin(int node, const Program::Instruction& instruction) = 0;
  // Called before the node's outputs are handed on, and also if it fails. An asynchronous kernel
  // may end on another thread.
  virtual void OnEnd(int node) = 0;
};

// What the pointers point to must live until `on_done` is called.
struct StepRequest {
  uint64_t id = 0;
  // One for each of the program's inputs. Nodes that do not need a late one run without it.
  std::vector<Future<Tensor>> inputs;
  // Stops the step before its next node. The step's own first error fires it too, so it is the
  // earliest notice of a failure.
  Cancellation cancellation;

  // Null: nodes run on the thread that starts the step, or that delivers what it waits for.
  ThreadPool* pool = nullptr;
  // Runs kernels' loops. Null: the running thread's own team.
  ThreadTeam* team = nullptr;
  Allocator* allocator = &SystemAllocator();
  // By stage: where to make a value that is sent there. May be short, and hold nulls.
  std::vector<Allocator*> export_allocators;

  // Called as soon as an output exists, one call at a time. An error fails the step.
  absl::AnyInvocable<absl::Status(int index, const Tensor& value)> on_output;
  // Called once, when no kernel is running and the step holds no tensor.
  absl::AnyInvocable<void(absl::Status)> on_done;

  // For the library's own kernels. The lane tells apart steps that share an id.
  uint32_t lane = 0;
  void* service_state = nullptr;

  RunningNodes* running = nullptr;         // Kept up to date, if set.
  std::unique_ptr<NodeObserver> observer;  // Null unless the step is traced.
};

// With a pool, it computes nothing on this thread. It only starts the asynchronous `run_inline`
// nodes that have no inputs, so a step's receives overlap the steps that are ahead of it.
void StartStep(std::shared_ptr<const Program> program, StepRequest request);

}  // namespace weft

#endif  // CORE_EXECUTOR_SCHEDULER_H_
