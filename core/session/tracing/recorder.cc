#include "core/session/tracing/recorder.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/comm/collectives/keys.h"
#include "core/executor/scheduler.h"
#include "core/session/tracing/log.pb.h"

namespace weft::tracing {
namespace {

// These bound what one client can make a worker hold.
constexpr uint32_t kMaxEvents = 1 << 18;
constexpr size_t kMaxNames = 1 << 15;
constexpr size_t kMaxNameBytes = 512;

std::string Shortened(std::string_view name) { return std::string(name.substr(0, kMaxNameBytes)); }

int ThisThread() {
  thread_local const int id = gettid();
  return id;
}

// Names of things whose keys grow with time. The oldest make way.
template <typename Key>
class RecentNames {
 public:
  void Set(const Key& key, std::string_view name) {
    names_[key] = Shortened(name);
    if (names_.size() > kMaxNames) names_.erase(names_.begin());
  }

  std::string_view Find(const Key& key) const {
    const auto entry = names_.find(key);
    return entry == names_.end() ? std::string_view() : entry->second;
  }

 private:
  std::map<Key, std::string> names_;
};

using TensorKey = std::pair<uint64_t, uint64_t>;

TensorKey KeyOfCollective(uint64_t operation, uint32_t index) {
  return {operation, comm::kCollectiveBit | index};
}

// All the pieces of a collective share one name.
TensorKey KeyOfName(comm::Key key) {
  const std::optional<uint32_t> collective = comm::CollectiveIndexOf(key);
  return collective ? KeyOfCollective(key.step, *collective) : TensorKey(key.step, key.id);
}

struct OpenSpan {
  Log::Span::Kind kind = Log::Span::KERNEL;
  std::string name;
  std::string op;
  uint64_t operation = 0;
  uint32_t lane = 0;
  int thread = 0;
  int64_t begin = 0;
};

// A Log that is being written.
class LogWriter {
 public:
  Log& log() { return log_; }

  uint32_t TextIndex(std::string_view text) {
    const auto [entry, is_new] = indices_.try_emplace(text, log_.texts_size());
    if (is_new) log_.add_texts(text);
    return entry->second;
  }

  // Counts the event as dropped if there is none.
  bool HasRoom(uint32_t max_events) {
    if (std::cmp_less(log_.spans_size() + log_.tensors_size(), max_events)) return true;
    log_.set_dropped(log_.dropped() + 1);
    return false;
  }

  void Fill(const OpenSpan& open, int64_t end, Log::Span& span) {
    span.set_kind(open.kind);
    span.set_name(TextIndex(open.name));
    span.set_op(TextIndex(open.op));
    span.set_operation(open.operation);
    span.set_lane(open.lane);
    span.set_thread(open.thread);
    span.set_begin(open.begin);
    span.set_end(end);
  }

 private:
  Log log_;
  absl::flat_hash_map<std::string, uint32_t> indices_;
};

}  // namespace

int64_t Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Recorder::State {
  // A run's observer and a node, or null and an operation.
  using SpanKey = std::pair<const void*, uint64_t>;

  struct Recording {
    uint32_t max_events = 0;
    LogWriter writer;
    absl::flat_hash_map<SpanKey, OpenSpan> open;
    RecentNames<TensorKey> tensor_names;
    RecentNames<uint64_t> buffer_names;
  };

  // Does nothing if the recorder has been stopped since the caller looked.
  template <typename Change>
  void Update(Change change) {
    const std::lock_guard lock(mutex);
    if (recording != nullptr) change(*recording);
  }

  void Begin(SpanKey key, OpenSpan span) {
    Update([&](Recording& now) { (now.open[key] = std::move(span)).begin = Now(); });
  }

  void End(SpanKey key) {
    const int64_t end = Now();
    Update([&](Recording& now) {
      const auto span = now.open.extract(key);
      if (span.empty() || !now.writer.HasRoom(now.max_events)) return;
      now.writer.Fill(span.mapped(), end, *now.writer.log().add_spans());
    });
  }

  std::mutex mutex;
  std::unique_ptr<Recording> recording;
};

class Recorder::Nodes final : public NodeObserver {
 public:
  Nodes(std::shared_ptr<Recorder> recorder, uint64_t operation, uint32_t lane)
      : recorder_(std::move(recorder)), operation_(operation), lane_(lane) {}

  void OnBegin(int node, const Program::Instruction& instruction) override {
    const Log::Span::Kind kind = instruction.async != nullptr ? Log::Span::ASYNC
                                 : instruction.on_device      ? Log::Span::LAUNCH
                                                              : Log::Span::KERNEL;
    recorder_->state_->Begin({this, node}, {.kind = kind,
                                            .name = Shortened(instruction.name),
                                            .op = Shortened(instruction.op),
                                            .operation = operation_,
                                            .lane = lane_,
                                            .thread = ThisThread()});
  }

  void OnEnd(int node) override { recorder_->state_->End({this, node}); }

 private:
  const std::shared_ptr<Recorder> recorder_;
  const uint64_t operation_;
  const uint32_t lane_;
};

Recorder::Recorder() : state_(std::make_unique<State>()) {}

Recorder::~Recorder() = default;

void Recorder::Start(uint32_t max_events) {
  const std::lock_guard lock(state_->mutex);
  if (state_->recording == nullptr) state_->recording = std::make_unique<State::Recording>();
  state_->recording->max_events = std::min(max_events, kMaxEvents);
  is_on_ = true;
}

void Recorder::Stop() {
  std::unique_ptr<State::Recording> dropped;  // Destroyed after the lock is released.
  const std::lock_guard lock(state_->mutex);
  dropped = std::move(state_->recording);
  is_on_ = false;
}

std::string Recorder::Collect(const comm::Group& group) {
  LogWriter writer;
  state_->Update([&](State::Recording& now) {
    std::swap(writer, now.writer);
    const int64_t end = Now();
    for (const auto& [key, span] : now.open) writer.Fill(span, end, *writer.log().add_unfinished());
  });
  for (const comm::PeerStats& stats : group.stats()) {
    Log::Peer& peer = *writer.log().add_peers();
    peer.set_rank(stats.rank);
    peer.set_transport(stats.transport);
    peer.set_device_transport(stats.device_transport);
  }
  return writer.log().SerializeAsString();
}

std::unique_ptr<NodeObserver> Recorder::ObserveNodes(uint64_t operation, uint32_t lane) {
  return std::make_unique<Nodes>(shared_from_this(), operation, lane);
}

void Recorder::BeginOperation(uint64_t operation, std::string_view description) {
  state_->Begin(
      {nullptr, operation},
      {.kind = Log::Span::OPERATION, .name = Shortened(description), .operation = operation});
}

void Recorder::EndOperation(uint64_t operation) { state_->End({nullptr, operation}); }

void Recorder::NameTensor(comm::Key key, std::string_view name) {
  state_->Update([&](State::Recording& now) { now.tensor_names.Set(KeyOfName(key), name); });
}

void Recorder::NameCollective(uint64_t operation, uint32_t index, std::string_view name) {
  state_->Update([&](State::Recording& now) {
    now.tensor_names.Set(KeyOfCollective(operation, index), name);
  });
}

void Recorder::NameBuffer(uint64_t buffer, std::string_view name) {
  state_->Update([&](State::Recording& now) { now.buffer_names.Set(buffer, name); });
}

void Recorder::NameAfterBuffer(comm::Key key, uint64_t buffer) {
  state_->Update([&](State::Recording& now) {
    now.tensor_names.Set(KeyOfName(key), now.buffer_names.Find(buffer));
  });
}

void Recorder::Add(const Crossing& crossing) {
  state_->Update([&](State::Recording& now) {
    if (!now.writer.HasRoom(now.max_events)) return;
    Log::Tensor& tensor = *now.writer.log().add_tensors();
    tensor.set_is_arrival(crossing.is_arrival);
    tensor.set_peer(crossing.peer);
    tensor.set_operation(crossing.key.step);
    tensor.set_key(crossing.key.id);
    tensor.set_name(now.writer.TextIndex(now.tensor_names.Find(KeyOfName(crossing.key))));
    tensor.set_bytes(crossing.bytes);
    tensor.set_on_device(crossing.on_device);
    tensor.set_time(crossing.time);
  });
}

}  // namespace weft::tracing
