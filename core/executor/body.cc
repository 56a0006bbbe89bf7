#include "core/executor/body.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/executor/guarded_call.h"

namespace weft::internal {

absl::StatusOr<std::shared_ptr<const Program>> CompileBody(const ProgramSetup& setup,
                                                           const std::string& name) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const Program> body,
                        setup.Compile(*setup.node().subgraphs.at(name)));
  for (const Program::Instruction& instruction : body->instructions()) {
    if (instruction.async == nullptr) continue;
    return InvalidArgument(instruction.description,
                           " has an asynchronous kernel, which cannot run in a body");
  }
  return body;
}

BodyRunner::BodyRunner(const Program& body, const KernelContext& context)
    : body_(body), frame_(body.TakeFrame()), state_(context.internal_step()) {
  state_.frame = frame_.get();
  state_.destinations = body.memory_plan().destinations;
  state_.export_allocators = {};
}

BodyRunner::~BodyRunner() {
  std::ranges::fill(frame_->tensors, Tensor());  // A run that failed leaves some.
  body_.ReturnFrame(std::move(frame_));
}

absl::Status BodyRunner::Run(std::vector<Tensor>& values) {
  // Here too, as a body may have no nodes.
  if (state_.cancellation.is_cancelled()) return state_.cancellation.reason();
  Frame& frame = *frame_;
  frame.reads_left = body_.memory_plan().reads;
  for (const Slot slot : body_.outputs()) ++frame.reads_left[slot];
  for (size_t i = 0; i < values.size(); ++i) {
    const Program::Input& input = body_.inputs()[i];
    WEFT_RETURN_IF_ERROR(input.info.CheckFeed(values[i].dtype(), values[i].shape()));
    if (frame.reads_left[input.slot] > 0) frame.tensors[input.slot] = std::move(values[i]);
  }
  values.clear();
  for (const Program::Instruction& instruction : body_.instructions()) {
    if (state_.cancellation.is_cancelled()) return state_.cancellation.reason();
    WEFT_RETURN_IF_ERROR(Annotate(RunNode(instruction), instruction.description));
  }
  for (const Slot slot : body_.outputs()) values.push_back(*frame.slots[slot]);
  for (const Slot slot : body_.outputs()) frame.tensors[slot] = Tensor();
  return absl::OkStatus();
}

absl::Status BodyRunner::RunNode(const Program::Instruction& instruction) {
  KernelContext context(instruction, state_, /*may_reuse=*/true);
  WEFT_RETURN_IF_ERROR(GuardedCall([&] { return instruction.kernel->Compute(context); }));
  Frame& frame = *frame_;
  for (const Slot slot : instruction.inputs) {
    if (--frame.reads_left[slot] == 0) frame.tensors[slot] = Tensor();
  }
  for (int i = 0; i < std::ssize(instruction.outputs); ++i) {
    const Slot slot = instruction.outputs[i];
    if (slot == 0) continue;
    if (!frame.tensors[slot]) {
      return absl::InternalError(absl::StrCat("the kernel did not set output ", i));
    }
    if (frame.reads_left[slot] == 0) frame.tensors[slot] = Tensor();
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
