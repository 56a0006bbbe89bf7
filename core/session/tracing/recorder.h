#ifndef CORE_SESSION_TRACING_RECORDER_H_
#define CORE_SESSION_TRACING_RECORDER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/comm/group.h"

namespace weft {
class NodeObserver;
}

namespace weft::tracing {

// The clock of all that is recorded: monotonic, in nanoseconds.
int64_t Now();

// Records what one member of one Group does, and so only one client's work, until the client's
// Tracer collects it. It starts off, and callers skip it while it is. Thread-safe.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  Recorder();
  ~Recorder();

  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

  // Turns it on, with room for that many events between collections. It has a limit of its own too.
  void Start(uint32_t max_events);
  // Turns it off, and frees what it holds.
  void Stop();
  // Takes the events so far, as a serialized Log.
  std::string Collect(const comm::Group& group);

  // Records the nodes of one run of a stage.
  std::unique_ptr<NodeObserver> ObserveNodes(uint64_t operation, uint32_t lane);

  // For the client.
  void BeginOperation(uint64_t operation, std::string_view description);
  void EndOperation(uint64_t operation);

  // These name tensors that have yet to travel. Only the newest names are remembered.
  void NameTensor(comm::Key key, std::string_view name);
  void NameCollective(uint64_t operation, uint32_t index, std::string_view name);
  void NameBuffer(uint64_t buffer, std::string_view name);
  void NameAfterBuffer(comm::Key key, uint64_t buffer);

  // One end of a transfer.
  struct Crossing {
    bool is_arrival = false;
    int peer = 0;
    comm::Key key;
    uint64_t bytes = 0;
    bool on_device = false;
    int64_t time = 0;
  };
  void Add(const Crossing& crossing);

 private:
  class Nodes;
  struct State;

  std::atomic<bool> is_on_ = false;
  const std::unique_ptr<State> state_;
};

// `group`, but it tells `recorder` of each tensor that it sends or receives.
std::shared_ptr<comm::Group> Recorded(std::shared_ptr<comm::Group> group,
                                      std::shared_ptr<Recorder> recorder);

}  // namespace weft::tracing

#endif  // CORE_SESSION_TRACING_RECORDER_H_
