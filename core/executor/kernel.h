// What the author of a kernel implements, and what the executor gives it.
//
//   class Negate : public Kernel {
//     absl::Status Compute(KernelContext& context) const override {
//       const Tensor& x = context.input(0);
//       WEFT_ASSIGN_OR_RETURN(Tensor* y, context.AllocateOutput(0, x.dtype(), x.shape()));
//       ...
//     }
//   };
//
// The executor adds the worker and the node to any error, and turns an exception into one.

#ifndef CORE_EXECUTOR_KERNEL_H_
#define CORE_EXECUTOR_KERNEL_H_

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/base/cancellation.h"
#include "core/graph/attributes.h"
#include "core/tensor/tensor.h"

namespace weft {
namespace internal {

struct NodeBindings;
struct StepState;

}  // namespace internal

// One node's inputs and outputs in one step.
class KernelContext {
 public:
  // For the executor. `may_reuse`: no other node of the step starts or ends while this one runs.
  KernelContext(const internal::NodeBindings& node, internal::StepState& step, bool may_reuse);

  // Counts those that are left out, which are null tensors.
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }

  // A null tensor if the input is left out, is beyond num_inputs(), or was taken at set-up.
  const Tensor& input(int index) const {
    return *slots_[index < num_inputs() ? inputs_[index] : 0];
  }

  // Whether the node has this output. A kernel must set each one that it has.
  bool has_output(int index) const { return index < num_outputs() && outputs_[index] != 0; }

  // Sets an output to a new tensor, for the kernel to fill. Fails unless has_output(index).
  absl::StatusOr<Tensor*> AllocateOutput(int index, DType dtype, Shape shape);

  // The same, but the output takes over the memory of the first of `reusable` inputs that has its
  // size in bytes and in elements, and that nothing else will read. That input stays readable.
  absl::StatusOr<Tensor*> AllocateOutputOver(std::initializer_list<int> reusable, int index,
                                             DType dtype, Shape shape);

  // Sets an output to an existing tensor, such as a view of an input, if has_output(index).
  void SetOutput(int index, Tensor tensor);

  // Pooled memory for scratch tensors.
  Allocator& allocator() const;

  // Fires when the step is cancelled or fails. A long kernel should poll it.
  const Cancellation& cancellation() const;

  // Tells apart the steps that run at once.
  uint64_t step_id() const;

  // For the library's own kernels.
  internal::StepState& internal_step() const { return *step_; }

 private:
  std::span<const int> inputs_;  // Indices of slots. Slot 0 always holds a null tensor.
  std::span<const int> outputs_;
  const Tensor* const* slots_;
  internal::StepState* step_;
  bool may_reuse_;
};

// Computes one node. Several steps may call it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // May use ParallelFor. It must not wait for another step or thread: use an AsyncKernel for that.
  virtual absl::Status Compute(KernelContext& context) const = 0;
};

// A kernel that waits for something without holding a thread.
class AsyncKernel : public Kernel {
 public:
  using Done = absl::AnyInvocable<void(absl::Status)>;

  // Must return promptly, and call `done` once, from any thread; `context` lives until then. The
  // step cannot end before that, so call `done` early if context.cancellation() fires.
  virtual void ComputeAsync(KernelContext& context, Done done) const = 0;

 private:
  absl::Status Compute(KernelContext& context) const final;
};

// What a kernel's factory knows about its node. Valid only during the factory's call.
class KernelSetup {
 public:
  virtual ~KernelSetup() = default;

  virtual const std::string& node_name() const = 0;
  // The version of the operator's domain that the model uses.
  virtual int opset() const = 0;
  virtual const Attributes& attributes() const = 0;

  virtual int num_inputs() const = 0;
  virtual int num_outputs() const = 0;
  virtual bool has_input(int index) const = 0;

  // kUnknown where it could not be inferred, so Compute must check types too.
  virtual DType input_dtype(int index) const = 0;

  // The input's value if it is the same in every step, and otherwise a null tensor.
  virtual absl::StatusOr<Tensor> Constant(int index) = 0;

  // The same, for a kernel that keeps the value in a form of its own, such as a packed one. If it
  // is constant, Compute does not get this input, and the original need not stay in memory.
  virtual absl::StatusOr<Tensor> TakeConstant(int index) = 0;
};

}  // namespace weft

#endif  // CORE_EXECUTOR_KERNEL_H_
