// A whole worker at one moment, over all its clients: what `weft status` and the metrics show.
//
// Text may come from a model or a peer, and need not be printable or UTF-8.

#ifndef CORE_SESSION_SERVER_SNAPSHOT_H_
#define CORE_SESSION_SERVER_SNAPSHOT_H_

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace weft::internal {

// Runs of a stage that have ended. A Session's step is one on each of its workers, and a Trainer's
// is several. Each is timed from its request's arrival, so its waits count.
struct StepTotals {
  static constexpr std::array<double, 14> kBucketSeconds = {
      0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300};

  uint64_t succeeded = 0;
  uint64_t failed = 0;  // Cancelled ones too.
  // Of those that succeeded: their time in all, and how many took at most each of kBucketSeconds,
  // but more than the one before. The last has the rest.
  absl::Duration time;
  std::array<uint64_t, kBucketSeconds.size() + 1> buckets{};
};

// Bytes of tensors.
struct TrafficTotals {
  uint64_t sent = 0;
  uint64_t received = 0;
};

// One client, as one of its workers sees it. Its workers have the ranks from 0, and it comes last.
struct ClientSnapshot {
  // Something that it has asked for, and that has not ended here.
  struct Operation {
    uint64_t id = 0;  // The same on each of its workers.
    absl::Duration age;
    bool is_step = false;  // Otherwise it loads a model, or moves a Buffer.
    std::string state;     // As in `running node "a" (Conv)` or `waiting for "h" from worker 0`.
  };

  // Another member that this worker is connected to.
  struct Peer {
    int rank = 0;
    std::string transport;
    std::string device_transport;       // Between GPUs. Empty: none.
    std::vector<std::string> rejected;  // "NAME: reason" for each better one.
    TrafficTotals traffic;
  };

  // The oldest this many operations are listed.
  static constexpr size_t kMaxOperations = 256;

  uint64_t id = 0;   // The same on each of its workers.
  std::string name;  // As in "python3 (pid 41 on head)". Empty if it has not yet said.
  absl::Duration age;
  std::vector<std::string> workers;     // Their addresses, by rank.
  int rank = 0;                         // This worker's.
  std::vector<std::string> transports;  // Those that it allows. Empty: all.
  uint64_t models = 0;                  // Stages loaded here. A Trainer loads several.
  uint64_t buffers = 0;
  uint64_t steps_in_flight = 0;  // Counted as in StepTotals.
  std::vector<Operation> operations;
  std::vector<Peer> peers;
};

struct WorkerSnapshot {
  int pid = 0;
  absl::Duration uptime;
  bool is_draining = false;
  int compute_threads = 0;

  uint64_t rss_bytes = 0;     // Of the whole process.
  uint64_t bytes_in_use = 0;  // What counts against the limit.
  uint64_t memory_limit = 0;  // 0: none.
  std::string device;         // Its GPU, as "cuda:0". Empty: none.
  uint64_t device_bytes_in_use = 0;
  uint64_t device_free_bytes = 0;

  std::vector<ClientSnapshot> clients;  // Oldest first.
  // Their sums.
  uint64_t models = 0;
  uint64_t steps_in_flight = 0;

  // Since the worker started. None of these ever falls, whoever leaves.
  uint64_t clients_served = 0;
  StepTotals steps;
  std::map<std::string, TrafficTotals> traffic;  // By the transport of the pair.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_SNAPSHOT_H_
