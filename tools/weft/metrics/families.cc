#include "tools/weft/metrics/families.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/tensorweft.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

using internal::ClientSnapshot;
using internal::StepTotals;
using internal::WorkerSnapshot;
using prometheus::ClientMetric;
using prometheus::MetricType;

// By the value of a label.
using Values = std::map<std::string, double>;

// The family's type says which of the two fields is read.
ClientMetric Sample(double value, std::vector<ClientMetric::Label> labels = {}) {
  return {.label = std::move(labels), .counter = {value}, .gauge = {value}};
}

// prometheus-cpp escapes quotes, but would pass on bytes that are not UTF-8, for which a server
// refuses the whole scrape.
std::vector<ClientMetric> By(const std::string& label, const Values& values) {
  std::vector<ClientMetric> samples;
  for (const auto& [text, value] : values) {
    samples.push_back(Sample(value, {{label, Printable(text)}}));
  }
  return samples;
}

class Page {
 public:
  void Add(MetricType type, std::string name, std::string help, std::vector<ClientMetric> samples) {
    if (samples.empty()) return;
    families_.push_back({std::move(name), std::move(help), type, std::move(samples)});
  }
  void Gauge(std::string name, std::string help, double value) {
    Add(MetricType::Gauge, std::move(name), std::move(help), {Sample(value)});
  }

  metrics::Families Take() && { return std::move(families_); }

 private:
  metrics::Families families_;
};

ClientMetric Durations(const StepTotals& steps) {
  ClientMetric::Histogram histogram = {.sample_sum = absl::ToDoubleSeconds(steps.time)};
  for (size_t i = 0; i < steps.buckets.size(); ++i) {
    histogram.sample_count += steps.buckets[i];
    const double bound = i < StepTotals::kBucketSeconds.size()
                             ? StepTotals::kBucketSeconds[i]
                             : std::numeric_limits<double>::infinity();
    histogram.bucket.push_back({histogram.sample_count, bound});
  }
  return {.histogram = std::move(histogram)};
}

absl::Duration AgeOfOldestStep(const WorkerSnapshot& worker) {
  absl::Duration oldest;
  for (const ClientSnapshot& client : worker.clients) {
    for (const ClientSnapshot::Operation& operation : client.operations) {
      if (operation.is_step) oldest = std::max(oldest, operation.age);
    }
  }
  return oldest;
}

void AddSteps(const WorkerSnapshot& worker, Page& page) {
  page.Add(MetricType::Counter, "weft_steps_total", "Runs of a stage that have ended.",
           By("outcome", {{"succeeded", worker.steps.succeeded}, {"failed", worker.steps.failed}}));
  page.Add(MetricType::Histogram, "weft_step_duration_seconds",
           "From the request for a step that succeeded to its end, with its waits for tensors.",
           {Durations(worker.steps)});
  page.Gauge("weft_steps_in_flight", "Steps that have been asked for, and have not ended.",
             worker.steps_in_flight);
  page.Gauge("weft_oldest_step_age_seconds", "Age of the oldest step in flight, or 0.",
             absl::ToDoubleSeconds(AgeOfOldestStep(worker)));
}

void AddClients(const WorkerSnapshot& worker, Page& page) {
  uint64_t buffers = 0;
  for (const ClientSnapshot& client : worker.clients) buffers += client.buffers;
  page.Gauge("weft_clients", "Clients that are connected.", worker.clients.size());
  page.Add(MetricType::Counter, "weft_clients_served_total", "Clients that have connected.",
           {Sample(worker.clients_served)});
  page.Gauge("weft_stages", "Stages of models that are loaded.", worker.models);
  page.Gauge("weft_buffers", "Tensors that clients keep on the worker.", buffers);
}

void AddTransports(const WorkerSnapshot& worker, Page& page) {
  Values peers, sent, received;
  for (const auto& [transport, bytes] : worker.traffic) {
    peers[transport] = 0;  // A series that vanished would look like a failed scrape.
    sent[transport] = bytes.sent;
    received[transport] = bytes.received;
  }
  for (const ClientSnapshot& client : worker.clients) {
    for (const ClientSnapshot::Peer& peer : client.peers) ++peers[peer.transport];
  }
  page.Add(MetricType::Gauge, "weft_peers", "Connections to clients and to other workers.",
           By("transport", peers));
  page.Add(MetricType::Counter, "weft_tensor_sent_bytes_total", "Bytes of tensors sent.",
           By("transport", sent));
  page.Add(MetricType::Counter, "weft_tensor_received_bytes_total", "Bytes of tensors received.",
           By("transport", received));
}

void AddMemory(const WorkerSnapshot& worker, Page& page) {
  page.Gauge("process_resident_memory_bytes", "Resident memory of the process.", worker.rss_bytes);
  page.Gauge("weft_memory_used_bytes", "Weights and tensors that count against the limit.",
             worker.bytes_in_use);
  if (worker.memory_limit != 0) {
    page.Gauge("weft_memory_limit_bytes", "The limit on weights and tensors.", worker.memory_limit);
  }
  if (worker.device.empty()) return;
  page.Add(MetricType::Gauge, "weft_device_memory_used_bytes", "Weights and tensors on the GPU.",
           By("device", {{worker.device, worker.device_bytes_in_use}}));
  page.Add(MetricType::Gauge, "weft_device_memory_free_bytes", "Memory left on the GPU.",
           By("device", {{worker.device, worker.device_free_bytes}}));
}

}  // namespace

metrics::Families FamiliesOf(const WorkerSnapshot& worker, absl::Time started) {
  Page page;
  page.Add(MetricType::Gauge, "weft_build_info", "Always 1, with the release as a label.",
           By("version", {{std::string(kVersion), 1}}));
  page.Gauge("process_start_time_seconds", "When the worker started, in Unix time.",
             absl::ToDoubleSeconds(started - absl::UnixEpoch()));
  page.Gauge("weft_draining", "1 once the worker is winding down, and 0 until then.",
             worker.is_draining ? 1 : 0);
  page.Gauge("weft_compute_threads", "Threads that run kernels.", worker.compute_threads);
  AddSteps(worker, page);
  AddClients(worker, page);
  AddTransports(worker, page);
  AddMemory(worker, page);
  return std::move(page).Take();
}

}  // namespace weft::cli
