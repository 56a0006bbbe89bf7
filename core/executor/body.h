// Running the body of a control-flow node from inside its kernel.

#ifndef CORE_EXECUTOR_BODY_H_
#define CORE_EXECUTOR_BODY_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/executor/kernel.h"
#include "core/executor/program.h"

namespace weft::internal {

// Compiles the body in the attribute `name` of the node that is being set up.
absl::StatusOr<std::shared_ptr<const Program>> CompileBody(const ProgramSetup& setup,
                                                           const std::string& name);

// Runs a body any number of times within one call of a kernel, on the calling thread.
//
// No node of a body waits for anything, so they run in order, with none of the scheduler's set-up,
// which would cost more than most iterations do.
class BodyRunner {
 public:
  // Both must outlive this.
  BodyRunner(const Program& body, const KernelContext& context);
  BodyRunner(const BodyRunner&) = delete;
  BodyRunner& operator=(const BodyRunner&) = delete;
  ~BodyRunner();

  // Replaces `values`, one for each of the body's inputs, with its outputs. An input that nothing
  // else holds may be overwritten. Stops between nodes if the step is cancelled.
  absl::Status Run(std::vector<Tensor>& values);

 private:
  absl::Status RunNode(const Program::Instruction& instruction);

  const Program& body_;
  std::unique_ptr<Frame> frame_;
  StepState state_;
};

}  // namespace weft::internal

#endif  // CORE_EXECUTOR_BODY_H_
