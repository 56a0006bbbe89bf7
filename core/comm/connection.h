#ifndef CORE_COMM_CONNECTION_H_
#define CORE_COMM_CONNECTION_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/base/timer.h"
#include "core/comm/control.h"
#include "core/comm/liveness.h"
#include "core/comm/selection.h"
#include "core/comm/strand.h"

namespace weft::comm {

// The control channel between two members of one Group, and the transports that it sets up: the
// handshake (see control.h), heartbeats, and an orderly parting.
//
// Whatever calls a transport for this peer holds the Connection, and so does that call's `done`. So
// when it is destroyed, no transport touches the pair's memory, and no callback is running.
//
// Thread-safe. Changes of state run on a Strand; frames and heartbeats go round it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // The Group that a connection serves. Calls come with no lock held.
  class Owner {
   public:
    // The route is fixed, and frames may arrive. Returns false if the connection is not wanted.
    virtual bool OnRouted(const std::shared_ptr<Connection>& connection) = 0;
    // Frames may be sent too.
    virtual void OnOpen(const Connection& connection) = 0;
    // One call at a time. An error is the peer's fault.
    virtual absl::Status OnFrames(const std::shared_ptr<Connection>& connection,
                                  std::string_view frames) = 0;
    virtual absl::Status OnFormed(const Connection& connection,
                                  std::vector<uint64_t> incarnations) = 0;
    // Returns the first cause of the Group's end, which may be an earlier one.
    virtual absl::Status OnBroken(const Connection& connection, const absl::Status& cause) = 0;
    // A connection that was routed is being destroyed.
    virtual void OnGone(int rank) = 0;

   protected:
    ~Owner() = default;
  };

  // What the Group tells a connection about its pair.
  struct Terms {
    int rank = 0;  // The peer's.
    std::string us;
    std::string them;
    std::vector<std::string> transports;
    absl::Duration connect_timeout;
    absl::Duration peer_timeout;
  };

  // The answer to a Hello. With no owner and no cause, we are dialling the caller ourselves, and it
  // will hang up when our call arrives.
  struct Admission {
    std::shared_ptr<Owner> owner;
    Terms terms;
    absl::Status ended;  // Why the caller's Group is no more.
  };

  Connection(std::shared_ptr<Runtime> runtime, plugin::PeerId id)
      : runtime_(std::move(runtime)), id_(id) {}
  ~Connection() {
    if (routed_) owner_->OnGone(terms_.rank);
  }

  plugin::PeerId id() const { return id_; }
  Runtime& runtime() const { return *runtime_; }
  // Valid in calls to the Owner.
  const Terms& terms() const { return terms_; }
  // Valid from OnRouted on. The incarnation is known only to the end that dialled.
  const Route& route() const { return selection_.route(); }
  uint64_t incarnation() const { return incarnation_; }

  // Call one of these first. Dial adds the secret and the transports to `hello`.
  void Dial(std::shared_ptr<Owner> owner, Terms terms, std::string address, Hello hello);
  void AwaitHello(absl::Duration timeout);

  // From OnOpen on. Calls of SendFrames must not overlap.
  void SendFrames(std::string_view frames);
  void SendFormed(const std::vector<uint64_t>& incarnations);

  // Ends the Group, and returns the first cause of that. From OnRouted on.
  absl::Status Fail(const absl::Status& cause) { return owner_->OnBroken(*this, cause); }

  // Tells the peer why the Group ended, gives it a moment to answer, and disconnects. Without that
  // moment it might notice the broken link first, and report that instead.
  void Close(absl::Status cause);
  // Disconnects without a word.
  void Drop();

  // The transports' calls.
  void OnControlMessage(std::string_view message);
  void OnFrames(const LoadedTransport* link, std::string_view frames);
  void OnFailure(const LoadedTransport& transport, absl::Status cause);
  void SendToTwin(const LoadedTransport& transport, std::string_view message);

 private:
  enum class State : uint8_t {
    kNew,
    kDialling,
    kAwaitingWelcome,
    kParked,
    kSelecting,
    kAwaitingReady,
    kOpen,
    kLeaving,
    kClosed,
  };

  // The try of one transport.
  struct Attempt {
    std::optional<absl::Status> ours;
    std::optional<absl::Status> theirs;
    absl::Status broke;  // After we had said that it works.
    Timer::Id deadline;
  };

  using Task = absl::AnyInvocable<void(Connection&)>;

  // Runs `task` on the strand, unless the connection has closed by then.
  void Run(Task task);
  Timer::Id RunAfter(absl::Duration delay, Task task);
  void SendControl(std::string_view message);
  void Beat();

  // The rest runs on the strand. An error that is returned is the peer's fault.
  absl::Status Handle(Control type, std::string_view body);
  absl::Status OnTwinMessage(std::string_view body);
  void SetDeadline(absl::Duration delay);
  void OnDeadline();
  void Break(const absl::Status& cause, bool peer_listens);
  void Blame(const absl::Status& violation);
  void Leave(const absl::Status& cause, bool peer_listens);
  void Disconnect(LoadedTransport& transport);
  void Finish();

  // In handshake.cc.
  void OnDialled(const absl::Status& status, Hello hello);
  void OnHello(std::string_view body);
  absl::Status OnWelcome(std::string_view body);
  void TryNextTransport();
  void OnConnected(size_t position, const absl::Status& status);
  void OnVerdict(const absl::Status& verdict);
  void FinishSelection();
  void OnReady();
  absl::Status Unreachable(std::string_view reason) const;

  const std::shared_ptr<Runtime> runtime_;
  const plugin::PeerId id_;
  Strand strand_;

  // Written on the strand, and fixed once `routed_` is set.
  std::shared_ptr<Owner> owner_;
  Terms terms_;
  Selection selection_;
  uint64_t incarnation_ = 0;
  std::atomic<bool> routed_ = false;

  // Only for the strand.
  State state_ = State::kNew;
  std::string dialled_address_;
  std::string secret_;
  Attempt attempt_;
  std::vector<LoadedTransport*> connected_;  // Those that are owed a Disconnect.
  std::string twin_message_;                 // The parts so far.
  Timer::Id deadline_;

  std::atomic<bool> beating_ = false;
  std::atomic<int64_t> heard_ns_ = 0;
  std::optional<Liveness> liveness_;  // Only for the timer's thread, once that beats.
};

}  // namespace weft::comm

#endif  // CORE_COMM_CONNECTION_H_
