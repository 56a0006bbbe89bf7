// One side's part in one case.
//
// A case is a function that both sides run at once, as two threads or as two processes. They share
// nothing but a socket, so a case reads like an MPI program: `if (side.is_a()) ...; side.Meet();`.
// A requirement that is not met ends the case on both sides, by an exception that Play catches.

#ifndef CORE_TRANSPORT_CONFORMANCE_SIDE_H_
#define CORE_TRANSPORT_CONFORMANCE_SIDE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/transport/conformance/buffer.h"
#include "core/transport/conformance/side_channel.h"
#include "core/transport/conformance/subject.h"
#include "core/transport/conformance/test_host.h"

namespace weft::conformance {

// If the transport has a bootstrap, side a listens and side b only dials.
enum class Role : uint8_t { kA, kB };
inline constexpr Role kRoles[] = {Role::kA, Role::kB};

// How long to watch for something that must not happen.
inline constexpr std::chrono::milliseconds kSettle(50);

class Side;

struct Case {
  // What a case is skipped without.
  enum Need : uint16_t {
    kLink = 1 << 0,
    kBootstrap = 1 << 1,
    kAllocator = 1 << 2,
    kAdoption = 1 << 3,
    kPolling = 1 << 4,
    kTeam = 1 << 5,
    kHostMemory = 1 << 6,
    kGpu = 1 << 7,
    kProcesses = 1 << 8,
  };

  std::string_view name;
  void (*run)(Side&);
  int needs = 0;
};

// Where a side runs.
struct Stage {
  const Subject& subject;  // With a registry.
  Role role;
  int socket;  // To the other side.
  std::shared_ptr<Device> device;
  std::shared_ptr<Referee> referee;
  // Warns that the process is about to kill itself. Empty if the sides are threads.
  std::function<void()> before_dying;
};

// How a side's part ended. Its faults have gone to the referee.
struct Ending {
  enum class Kind : uint8_t { kFinished, kSkipped, kCutShort };

  Kind kind = Kind::kCutShort;
  std::string reason;  // For a skip.
};

// Makes a host, connects it to the other side's, runs the case, and destroys the host.
Ending Play(const Case& test, const Stage& stage);

// A case's own threads may use the checks, the waits, Send, Receive and NewBuffer.
class Side {
 public:
  // What Connect needs for a new connection.
  struct Pairing {
    End end;
    std::string endpoint;
    std::string secret;
    std::string topic;  // Of its twin messages.
  };

  bool is(Role role) const { return stage_.role == role; }
  bool is_a() const { return is(Role::kA); }
  bool is_b() const { return is(Role::kB); }
  int rank() const { return static_cast<int>(stage_.role); }
  const Subject& subject() const { return stage_.subject; }
  const std::shared_ptr<Referee>& referee() const { return stage_.referee; }
  Device* device() const { return stage_.device.get(); }
  // A size that takes a while to cross.
  uint64_t large() const;

  TestHost& host() const { return *host_; }
  plugin::Transport& transport() const { return host_->transport(); }
  // The latest connection. Its team, if any, has the peer's number.
  const End& end() const { return end_; }
  // Where side a listens.
  const std::string& address() const { return address_; }

  // Checks and waits. None may be called from a callback, which tells the referee instead.

  template <typename... Parts>
  void Require(bool condition, const Parts&... fault) {
    if (!condition) Fail(absl::StrCat(fault...));
  }
  [[noreturn]] void Fail(const std::string& fault);
  void RequirePattern(Buffer& buffer, uint64_t seed, std::string_view fault);
  absl::Status Await(const Outcome& outcome);
  void AwaitOk(const Outcome& outcome);
  // Requires an error whose message holds each of `words`.
  void AwaitError(const Outcome& outcome, std::string_view when,
                  std::initializer_list<std::string_view> words = {});
  void Eventually(absl::FunctionRef<bool()> condition, std::string_view fault);
  // Runs `body` on `count` threads, and waits for them.
  void InParallel(int count, absl::FunctionRef<void(int)> body);

  // The other side.

  void Send(std::string topic, std::string bytes = {}) {
    channel_.Send(std::move(topic), std::move(bytes));
  }
  std::string Receive(const std::string& topic);
  // Takes a message if one has come.
  bool HasReceived(const std::string& topic) { return channel_.Receive(topic, {}).has_value(); }
  std::string Exchange(std::string bytes);
  // Returns once both sides have come this far.
  void Meet() { Exchange({}); }
  // Side b runs `body` while side a does nothing: its process is stopped, or else its host frozen.
  void WhileAIsStopped(absl::FunctionRef<void()> body);
  // Side b's process gets SIGKILL. Side a returns once it is dead.
  void KillB();

  // Memory that outlives the host, so that a case may fail with transfers in flight. Its guards are
  // checked at the end. It is on the GPU if there is one.
  Buffer& NewBuffer(size_t size, size_t offset = 0) { return NewBuffer(size, offset, device()); }
  Buffer& NewBuffer(size_t size, size_t offset, Device* device);
  // Keeps anything else for as long.
  void Keep(std::shared_ptr<void> memory);
  // 1, 2, 3...: the same on both sides, as long as they ask in step.
  uint64_t NextNumber() { return ++last_number_; }

  // Connections and hosts.

  Pairing Introduce();
  Outcome Connect(const Pairing& pairing);
  // Waits for `connected`, and makes it the latest connection. If the transport has teams,
  // one for this connection takes the place of the last.
  void Establish(const Pairing& pairing, const Outcome& connected);
  void Reconnect();
  // Requires success, and then leaves the connection's team.
  void Disconnect(const End& end);
  void Disconnect() { Disconnect(end_); }
  std::unique_ptr<TestHost> NewHost();
  void ReplaceHost() { host_ = NewHost(); }
  // It is a fault if a `done` has not fired by then.
  void DestroyHost();

 private:
  friend Ending Play(const Case& test, const Stage& stage);
  struct CutShort {};

  explicit Side(const Stage& stage) : stage_(stage), channel_(stage.socket) {}
  Ending Run(const Case& test);
  std::string_view Lacks(int needs) const;
  // Whether `attempt`, which should block for a moment, succeeded within `limit`.
  bool Retry(absl::Duration limit, absl::FunctionRef<bool()> attempt);
  void Guarded(absl::FunctionRef<void()> body);
  void LeaveTeam();

  const Stage& stage_;
  SideChannel channel_;
  std::mutex memory_mutex_;
  std::deque<Buffer> buffers_;
  std::vector<std::shared_ptr<void>> kept_;
  std::unique_ptr<TestHost> host_;
  std::string address_;
  End end_;
  bool has_teams_ = false;
  plugin::TeamId team_ = 0;  // The one that this side has joined and not left.
  bool alone_ = false;
  uint64_t last_number_ = 0;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SIDE_H_
