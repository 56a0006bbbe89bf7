#include "plugins/shm/shm_transport.h"

#include <array>
#include <charconv>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plugins/shm/arena_pool.h"
#include "plugins/shm/connection.h"
#include "plugins/shm/connector.h"

namespace weft::plugin::shm {
namespace {

// Looking at the rings takes no system call, but looking at the sockets does. A host that spins
// looks at those on one call of Progress in this many.
constexpr int kSocketInterval = 256;

Status NotConnected() { return {Code::kFailedPrecondition, "the peer is not connected over shm"}; }

Status NotHostMemory() { return {Code::kUnimplemented, "shm moves only host memory"}; }

class ShmTransport final : public Transport, Link, Adoption, Polling {
 public:
  ShmTransport(Environment& environment, uint64_t ring_size, uint64_t arena_limit)
      : environment_(environment),
        connector_(poller_, ring_size),
        pool_(arena_limit, [this](uint64_t arena) {
          ForEachConnection([&](Connection& peer) { peer.sender().OnArenaDropped(arena); });
        }) {}

  ~ShmTransport() override {
    destroying_ = true;
    connections_.clear();
  }

  Status Open() {
    const Status status = poller_.Open();
    return status.ok() ? connector_.Listen() : status;
  }

  Endpoint endpoint() const override { return connector_.address().ToEndpoint(); }

  void Connect(const PeerInfo& peer, StatusCallback done) override {
    std::unique_lock lock(mutex_);
    Status status = connector_.Start(peer, done);
    lock.unlock();
    if (!status.ok()) done(std::move(status));
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  OptionsCallback done) override {
    if (!Moves(source.kind)) return done(NotHostMemory(), {});
    const std::shared_ptr<Connection> connection = Find(peer);
    if (connection == nullptr) return done(NotConnected(), {});
    connection->sender().Export(id, source, std::move(done));
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    if (!Moves(destination.kind)) return done(NotHostMemory());
    const std::shared_ptr<Connection> connection = Find(peer);
    if (connection == nullptr) return done(NotConnected());
    connection->receiver().Fetch(id, destination, options, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    if (const std::shared_ptr<Connection> connection = Find(peer)) {
      connection->sender().Release(id, std::move(done));
    } else {
      WhenGone(peer, [done = std::move(done)]() mutable { done(NotConnected()); });
    }
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    StatusCallback connecting;
    std::shared_ptr<Connection> connection;
    {
      std::lock_guard lock(mutex_);
      connecting = connector_.Abandon(peer);
      if (auto node = connections_.extract(peer)) {
        connection = std::move(node.mapped());
        leaving_[peer];
      }
    }
    if (connecting) connecting({Code::kCancelled, "the peer was disconnected"});
    if (connection != nullptr) connection->Close();
    WhenGone(peer, [done = std::move(done)]() mutable { done({}); });
  }

  Link* link() override { return this; }
  ExportAllocator* allocator() override { return &pool_; }
  Adoption* adoption() override { return this; }
  Polling* polling() override { return this; }

 private:
  void SendMessage(PeerId peer, std::string_view message) override {
    const std::shared_ptr<Connection> connection = Find(peer);
    if (connection == nullptr) return;
    if (message.size() > kMaxMessageSize) {
      return connection->Fail({Code::kInvalidArgument, "a link message is too long"});
    }
    connection->Post(kMessage, message);
  }

  const void* Adopt(PeerId peer, TransferId id, uint64_t size, TransportOptions options) override {
    const std::shared_ptr<Connection> connection = Find(peer);
    if (connection == nullptr) return nullptr;
    const TensorReceiver::View view = connection->receiver().Adopt(id, size, options);
    if (view == nullptr) return nullptr;
    std::lock_guard lock(mutex_);
    return adoptions_.try_emplace({peer, id}, view).second ? view.get() : nullptr;
  }

  void EndAdoption(PeerId peer, TransferId id) override {
    decltype(adoptions_)::node_type ended;  // It may unmap an arena, so not under the lock.
    std::lock_guard lock(mutex_);
    ended = adoptions_.extract({peer, id});
  }

  bool Progress() override {
    bool worked = false;
    if (--calls_until_sockets_ <= 0) {
      calls_until_sockets_ = kSocketInterval;
      worked = ReadSockets();
    }
    ForEachConnection([&](Connection& connection) { worked = connection.Progress() || worked; });
    return worked;
  }

  bool Arm() override {
    calls_until_sockets_ = 0;
    bool idle = true;
    ForEachConnection([&](Connection& connection) { idle = idle && connection.Arm(); });
    return idle;
  }

  int descriptor() override { return poller_.descriptor(); }

  bool ReadSockets() {
    std::array<uint64_t, 64> buffer;
    const std::span<const uint64_t> tags = poller_.Ready(buffer);
    bool connector_has_work = false;
    for (const uint64_t tag : tags) {
      if (tag == 0 || tag == Connector::kTag) {
        connector_has_work = true;
      } else if (const std::shared_ptr<Connection> connection = Find(tag)) {
        connection->ReadSocket();
      }
    }
    if (connector_has_work) AdvanceConnector();
    return !tags.empty();
  }

  void AdvanceConnector() {
    std::vector<Connector::Outcome> outcomes;
    {
      // An attempt turns into a connection under one lock, so that Disconnect finds one of them.
      std::lock_guard lock(mutex_);
      outcomes = connector_.Advance();
      for (Connector::Outcome& outcome : outcomes) {
        if (outcome.status.ok() && connections_.contains(outcome.peer)) {
          outcome.status = {Code::kInvalidArgument, "the peer is connected already"};
        }
        if (outcome.status.ok()) {
          outcome.status = poller_.Watch(outcome.channel->socket().fd(), outcome.peer);
        }
        if (!outcome.status.ok()) continue;
        connections_[outcome.peer].reset(
            new Connection(outcome.peer, std::move(outcome.channel), std::move(outcome.done),
                           environment_, poller_, pool_),
            [this](Connection* connection) { Dispose(connection); });
      }
    }
    for (Connector::Outcome& outcome : outcomes) {
      if (outcome.done) outcome.done(outcome.status);
    }
  }

  // Runs when the last user of a connection lets go. That could be the polling thread, and
  // unmapping is slow.
  void Dispose(Connection* unused) {
    std::unique_ptr<Connection> connection(unused);
    if (destroying_) return;
    environment_.Defer([this, connection = std::move(connection)]() mutable {
      const PeerId peer = connection->peer();
      connection.reset();
      std::unique_lock lock(mutex_);
      const auto waiters = leaving_.extract(peer);
      lock.unlock();
      for (Callback<>& waiter : waiters.mapped()) waiter();
    });
  }

  // Calls `then` once nothing is left of a peer that is not in `connections_`.
  void WhenGone(PeerId peer, Callback<> then) {
    {
      std::lock_guard lock(mutex_);
      if (const auto waiters = leaving_.find(peer); waiters != leaving_.end()) {
        waiters->second.push_back(std::move(then));
        return;
      }
    }
    then();
  }

  std::shared_ptr<Connection> Find(PeerId peer) {
    std::lock_guard lock(mutex_);
    const auto found = connections_.find(peer);
    return found == connections_.end() ? nullptr : found->second;
  }

  // Holds no lock during `visit`, which may connect and disconnect peers.
  template <typename Visitor>
  void ForEachConnection(Visitor visit) {
    for (PeerId last = 0;;) {
      std::unique_lock lock(mutex_);
      const auto next = connections_.upper_bound(last);
      if (next == connections_.end()) return;
      last = next->first;
      const std::shared_ptr<Connection> connection = next->second;
      lock.unlock();
      visit(*connection);
    }
  }

  Environment& environment_;
  Poller poller_;
  int calls_until_sockets_ = 0;  // The polling thread's own.
  bool destroying_ = false;

  std::mutex mutex_;
  Connector connector_;
  std::map<PeerId, std::shared_ptr<Connection>> connections_;
  std::map<PeerId, std::vector<Callback<>>> leaving_;  // Disconnected, but not yet destroyed.
  std::map<std::pair<PeerId, TransferId>, TensorReceiver::View> adoptions_;

  ArenaPool pool_;
};

Status ReadSetting(Environment& environment, const std::string& name, uint64_t* value) {
  const std::optional<std::string> text = environment.Setting(name);
  if (!text) return {};
  const char* end = text->data() + text->size();
  if (const auto result = std::from_chars(text->data(), end, *value);
      result.ec == std::errc() && result.ptr == end && *value <= INT64_MAX) {
    return {};
  }
  return {Code::kInvalidArgument,
          "the setting shm." + name + " is \"" + *text + "\", but must be a number of bytes"};
}

}  // namespace

Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport) {
  uint64_t ring_size = kMiB;
  // The kernel would sooner kill a process than refuse it shared memory, so the limit is ours.
  uint64_t arena_limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize() / 4;
  Status status = ReadSetting(environment, "ring_bytes", &ring_size);
  if (status.ok()) status = ReadSetting(environment, "arena_limit_bytes", &arena_limit);
  if (!status.ok()) return status;
  if (!IsTensorRingSize(ring_size)) {
    return {Code::kInvalidArgument,
            "the setting shm.ring_bytes is " + std::to_string(ring_size) +
                ", but must be a power of two from 262144 (256 KiB) to 1073741824 (1 GiB)"};
  }
  // Finds out now, and not at the first Connect, whether this kernel can seal memory.
  SharedMemory probe;
  if (status = SharedMemory::Create("weft-probe", 1, &probe); !status.ok()) return status;

  auto made = std::make_unique<ShmTransport>(environment, ring_size, arena_limit);
  if (status = made->Open(); !status.ok()) return status;
  *transport = std::move(made);
  return {};
}

}  // namespace weft::plugin::shm
