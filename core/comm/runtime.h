#ifndef CORE_COMM_RUNTIME_H_
#define CORE_COMM_RUNTIME_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/future.h"
#include "core/base/thread_pool.h"
#include "core/base/timer.h"
#include "core/comm/connection.h"
#include "core/comm/host.h"
#include "core/comm/loaded_transport.h"
#include "core/comm/lobby.h"
#include "core/comm/poller.h"
#include "core/tensor/memory_pool.h"

namespace weft::comm {

// What a Host's Groups share: its threads, its transports and the table of its connections.
//
// Whatever may use them holds a lease, which is a shared_ptr that owns nothing. The destructor
// waits for the last one, so all of this is destroyed on the Host's owner's thread. Thread-safe.
class Runtime {
 public:
  // Decides what becomes of a caller. An error refuses it.
  using Greeter = std::function<absl::StatusOr<Connection::Admission>(
      const std::shared_ptr<Connection>&, const Hello&)>;

  Runtime(HostOptions options, Greeter greeter);
  // End every Group first.
  ~Runtime();

  // Loads the transports, and listens.
  absl::Status Start();

  // Null once the destructor has stopped waiting.
  std::shared_ptr<Runtime> lease() const { return leases_.lock(); }

  const HostOptions& options() const { return options_; }
  const std::string& address() const { return address_; }
  uint64_t incarnation() const { return incarnation_; }
  Timer& timer() { return timer_; }
  Poller& poller() { return poller_; }
  // Host memory for tensors on their way to or from the GPU.
  const std::shared_ptr<MemoryPool>& staging() const { return staging_; }

  // Runs `work` on a thread that may take its time.
  void Defer(absl::AnyInvocable<void()> work) { poller_.Defer(std::move(work)); }
  // Drops `tensor`, on such a thread if its deleter may be slow.
  void Discard(Tensor tensor);

  LoadedTransport& bootstrap() const { return *bootstrap_; }
  // What a Group that names no transport may use, best first.
  const std::vector<std::string>& default_transports() const { return default_transports_; }
  // Whether `name` moves only GPU memory, and this Host has no GPU.
  bool LacksGpuFor(std::string_view name) const;
  // The instance, which is made at the first call and lasts as long as the Runtime.
  absl::StatusOr<LoadedTransport*> Load(const std::string& name);
  // The same, for a transport that the Group does not name. It refuses one that would undo TLS.
  absl::StatusOr<LoadedTransport*> LoadUnnamed(const std::string& name);
  // Gives cached memory back to the system.
  void Trim();

  // A connection is in the table from Add or Accept, until Remove.
  std::shared_ptr<Connection> Add();
  plugin::PeerId Accept(std::string_view remote_address);  // 0 refuses the caller.
  std::shared_ptr<Connection> Find(plugin::PeerId peer);
  void Remove(plugin::PeerId peer);

  absl::StatusOr<Connection::Admission> Greet(const std::shared_ptr<Connection>& connection,
                                              const Hello& hello);
  // Logs that the Gate has turned a caller away, unless it has just logged another.
  void NoteRefusal(plugin::PeerId peer, const absl::Status& reason);

 private:
  std::shared_ptr<Connection> AddLocked();

  const HostOptions options_;
  const Greeter greeter_;
  const uint64_t incarnation_;
  const std::shared_ptr<MemoryPool> staging_ = std::make_shared<MemoryPool>();
  std::string address_;
  LoadedTransport* bootstrap_ = nullptr;
  bool uses_tls_ = false;
  std::vector<std::string> default_transports_;

  Future<> leases_ended_{absl::OkStatus()};
  std::shared_ptr<Runtime> own_lease_;
  std::weak_ptr<Runtime> leases_;

  std::mutex mutex_;
  bool stopping_ = false;
  plugin::PeerId last_peer_ = 0;
  absl::flat_hash_map<plugin::PeerId, std::shared_ptr<Connection>> connections_;
  absl::flat_hash_set<plugin::PeerId> strangers_;  // Callers that no Group has taken.
  Lobby lobby_{options_.max_strangers};            // Those of them that have not said Hello.

  std::mutex transports_mutex_;
  std::map<std::string, std::shared_ptr<LoadedTransport>> transports_;

  // After the transports, so that they stop before those are destroyed.
  ThreadPool pool_;
  Timer timer_;
  Poller poller_;
};

// Whoever drives holds a lease meanwhile. `lease` may be null.
inline std::weak_ptr<internal::Driver> DriverOf(const std::shared_ptr<Runtime>& lease) {
  if (lease == nullptr) return {};
  return std::shared_ptr<internal::Driver>(lease, &lease->poller());
}

}  // namespace weft::comm

#endif  // CORE_COMM_RUNTIME_H_
