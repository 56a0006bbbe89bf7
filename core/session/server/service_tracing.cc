// A Service's part in a trace.

#include <optional>
#include <string>
#include <vector>

#include "core/session/collective_kernels.h"
#include "core/session/server/stage_run.h"

namespace weft::internal {

void Service::Trace(const TaskPtr& task) {
  task->reply.set_clock(tracing::Now());
  const protocol::Trace& request = task->request.trace();
  request.max_events() > 0 ? recorder_->Start(request.max_events()) : recorder_->Stop();
  if (!request.collect()) return End(*task, absl::OkStatus());
  // Encoding a long log would hold up the polling thread.
  group_->Defer([this, task] {
    task->reply.set_trace(recorder_->Collect(*group_));
    End(*task, absl::OkStatus());
  });
}

void Service::NameTensors(const StageRun& run) {
  const protocol::Run& request = run.request();
  const Stage& stage = *run.stage;
  for (int i = 0; i < request.feeds_size(); ++i) {
    recorder_->NameTensor({run.operation(), request.feeds(i).key()},
                          stage.program->inputs()[i].info.name);
  }
  for (int i = 0; i < request.output_buffers_size(); ++i) {
    recorder_->NameBuffer(request.output_buffers(i), stage.output_names[i]);
  }
  for (const auto& [edge, name] : stage.edges->names) {
    recorder_->NameTensor({run.operation(), EdgeKey(request.lane(), edge)}, name);
  }
  for (const Program::Instruction& node : stage.program->instructions()) {
    if (node.async == nullptr) continue;
    if (const std::optional<uint32_t> index = CollectiveIndexOf(*node.async)) {
      recorder_->NameCollective(run.operation(), *index, node.name);
    }
  }
}

}  // namespace weft::internal
