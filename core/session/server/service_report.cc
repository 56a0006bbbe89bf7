// What a Service tells its client about the worker.

#include <unistd.h>

#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/session/server/service.h"

namespace weft::internal {

absl::Status Service::Report(Task& task) {
  protocol::WorkerReport& report = *task.reply.mutable_report();
  const ProcessUsage usage = ReadProcessUsage();
  const MemoryPool::Stats memory = resources_.memory->stats();
  report.set_pid(getpid());
  report.set_compute_threads(resources_.team ? resources_.team->size() : resources_.compute.size());
  report.set_threads(usage.threads);
  report.set_descriptors(usage.descriptors);
  report.set_rss_bytes(usage.rss_bytes);
  report.set_peak_rss_bytes(usage.peak_rss_bytes);
  report.set_memory_limit(resources_.memory->limit());
  report.set_bytes_in_use(memory.bytes_in_use);
  report.set_peak_bytes_in_use(memory.peak_bytes_in_use);
  report.set_fresh_blocks(memory.fresh_blocks);
  report.set_steps_finished(steps_finished_);
  report.set_weight_bytes_streamed(weight_bytes_streamed_);
  if (const std::shared_ptr<Device>& device = resources_.device) {
    // One that has failed is reported by whatever tries to use it.
    const Device::Usage on_device = device->usage().value_or(Device::Usage());
    report.set_device(device->info().name);
    report.set_device_bytes_in_use(on_device.bytes_in_use);
    report.set_device_free_bytes(on_device.free_bytes);
  }
  for (const comm::PeerStats& stats : group_->stats()) {
    protocol::WorkerReport::Peer& peer = *report.add_peers();
    peer.set_rank(stats.rank);
    peer.set_transport(stats.transport);
    peer.set_device_transport(stats.device_transport);
    peer.mutable_rejected()->Add(stats.rejected.begin(), stats.rejected.end());
    peer.set_bytes_sent(stats.bytes_sent);
    peer.set_bytes_copied(stats.bytes_copied + stats.bytes_inline);
    peer.set_bytes_adopted(stats.bytes_adopted);
    peer.set_pins(stats.pins);
  }
  if (const uint64_t program = task.request.report().program(); program != 0) {
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<const Stage> stage, FindStage(program));
    for (const auto& [index, traffic] : stage->edges->sent) {
      protocol::WorkerReport::Edge& edge = *report.add_edges();
      edge.set_edge(index);
      edge.set_tensors(traffic.tensors);
      edge.set_bytes(traffic.bytes);
      edge.set_from_device(traffic.from_device);
    }
  }
  for (const auto& [name, hosted] : hosted_) hosted->AddToReport(report);
  std::lock_guard lock(mutex_);
  report.set_resident_buffers(buffers_.size());
  return absl::OkStatus();
}

}  // namespace weft::internal
