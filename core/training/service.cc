// The service through which every worker of this program can train.

#include <memory>
#include <utility>

#include "core/base/status.h"
#include "core/session/hosted_service.h"
#include "core/session/server/quota.h"
#include "core/training/state_kernels.h"
#include "core/training/worker_state.h"

namespace weft::internal {
namespace {

class TrainingService final : public HostedService {
 public:
  TrainingService(const WorkerResources& resources, std::shared_ptr<WorkerContext::Census> census)
      : resources_(resources), census_(std::move(census)), contexts_(*census_) {}

  void AddKernels(KernelRegistry& registry) override {
    RegisterStateKernels(resources_, variables_, registry);
  }

  absl::StatusOr<std::shared_ptr<void>> BeginStep(std::string_view context) override {
    WEFT_ASSIGN_OR_RETURN(const ContextMessage message, ContextMessage::Decode(context));
    auto step = std::make_shared<StepContext>(contexts_.Enter(message));
    // A client's steps begin one at a time, so what is past a limit is this one's.
    const ClientLimits& limits = resources_.limits;
    absl::Status status;
    if (*census_ > limits.contexts) {
      status = CheckClientLimit(contexts_.size(), limits.contexts, "autograd contexts");
      if (!status.ok()) contexts_.Release(message.context);
    }
    status.Update(CheckClientLimit(step->context->pass_count(), limits.passes,
                                   "forward passes in one autograd context"));
    if (status.ok()) return step;
    step->context->OpenPass(message.pass, PassRole::kBackward);  // Which drops it.
    return status;
  }

  // The only request is to release a context.
  absl::Status OnRequest(std::string_view request) override {
    WEFT_ASSIGN_OR_RETURN(const ContextMessage message, ContextMessage::Decode(request));
    contexts_.Release(message.context);
    return absl::OkStatus();
  }

  void AddToReport(protocol::WorkerReport& report) const override { report.set_contexts(*census_); }

 private:
  const WorkerResources& resources_;
  const std::shared_ptr<WorkerContext::Census> census_;  // Of all the worker's clients.
  const std::shared_ptr<VariableTable> variables_ = std::make_shared<VariableTable>();
  ContextTable contexts_;
};

ServiceFactory ProvideTraining(WorkerResources& resources) {
  return [&resources, census = std::make_shared<WorkerContext::Census>()] {
    return std::make_unique<TrainingService>(resources, census);
  };
}

[[maybe_unused]] const bool kIsRegistered = RegisterService(kTrainingService, ProvideTraining);

}  // namespace
}  // namespace weft::internal
