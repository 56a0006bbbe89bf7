#ifndef CORE_COMM_CONNECTION_H_
#define CORE_COMM_CONNECTION_H_

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/base/timer.h"
#include "core/comm/backlog.h"
#include "core/comm/control.h"
#include "core/comm/gate.h"
#include "core/comm/liveness.h"
#include "core/comm/selection.h"
#include "core/comm/strand.h"

namespace weft::comm {

// The control channel between two members of one Group, and the transports that it sets up: the
// handshake (see control.h), heartbeats, the move from a broken transport to the next (see
// reroute.cc), and an orderly parting.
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
    // The first route is chosen, and frames may arrive. Returns false if the connection is not
    // wanted.
    virtual bool OnRouted(const std::shared_ptr<Connection>& connection) = 0;
    // Frames may be sent too.
    virtual void OnOpen(const Connection& connection) = 0;
    // One call at a time. An error is the peer's fault.
    virtual absl::Status OnFrames(const std::shared_ptr<Connection>& connection,
                                  std::string_view frames) = 0;
    // See Channel, for these three. Only the last may run callbacks.
    virtual MessageCounts CountMessages(const Connection& connection) = 0;
    virtual absl::Status OnRerouted(const Connection& connection, uint64_t delivered) = 0;
    virtual void Probe(const Connection& connection) = 0;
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

  // What became of the pair after one of its transfers had failed.
  struct Aftermath {
    bool rerouted = false;  // If not, the connection has ended, and `cause` is why.
    absl::Status cause;
  };
  using AftermathCallback = absl::AnyInvocable<void(const Aftermath&)>;

  Connection(std::shared_ptr<Runtime> runtime, plugin::PeerId id);
  ~Connection() {
    if (routed_) owner_->OnGone(terms_.rank);
  }

  plugin::PeerId id() const { return id_; }
  Runtime& runtime() const { return *runtime_; }
  // Valid in calls to the Owner.
  const Terms& terms() const { return terms_; }
  // These three are valid from OnRouted on. A Route is never changed, only superseded.
  const Route& route() const { return *route_.load(std::memory_order_acquire); }
  // Null if the pair's list has none there that this end can use.
  LoadedTransport* transport_at(size_t position) const {
    const std::vector<Selection::Candidate>& candidates = selection_.candidates();
    return position < candidates.size() ? candidates[position].transport : nullptr;
  }
  // Known only to the end that dialled.
  uint64_t incarnation() const { return incarnation_; }

  // Call one of these first. Dial adds the transports to `hello`.
  void Dial(std::shared_ptr<Owner> owner, Terms terms, std::string address, Hello hello);
  void AwaitHello(absl::Duration timeout);

  // From OnOpen on. Calls of SendFrames must not overlap. `link` is a Route's.
  void SendFrames(LoadedTransport* link, std::string_view frames);
  void SendFormed(const std::vector<uint64_t>& incarnations);

  // Ends the Group, and returns the first cause of that. From OnRouted on.
  absl::Status Fail(const absl::Status& cause) { return owner_->OnBroken(*this, cause); }

  // Says that `transport` failed to do `what` ("offer a tensor to") the peer. `done` waits until
  // the pair has left that transport or has ended, since a dead peer looks the same at first.
  void OnTransferFailed(const LoadedTransport& transport, std::string_view what,
                        const plugin::Status& status, AftermathCallback done);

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
    kAwaitingReroute,  // From which it goes back to kSelecting.
    kLeaving,
    kClosed,
  };

  // The try of one transport.
  struct Attempt {
    std::optional<absl::Status> ours;
    std::optional<absl::Status> theirs;
    Timer::Id deadline;
  };

  // The first failure of a transport that had connected.
  struct Fault {
    std::string reason;
    absl::Status cause;  // Of the Group's end, if the transport cannot be replaced.
  };

  // A call of OnTransferFailed that awaits its Aftermath.
  struct Casualty {
    const LoadedTransport* transport = nullptr;
    std::string failure;
    AftermathCallback done;
  };

  using Task = absl::AnyInvocable<void(Connection&)>;

  // Runs `task` on the strand, unless the connection has closed by then.
  void Run(Task task);
  Timer::Id RunAfter(absl::Duration delay, Task task);
  void SendControl(std::string_view message);
  void Beat();
  void OnHeartbeat(std::string_view body);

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
  void OnGateMessage(Control type, std::string_view body);
  void SayHello();
  void OnHello(std::string_view body);
  absl::Status OnWelcome(std::string_view body);
  void TryNextTransport();
  void OnConnected(size_t position, const absl::Status& status);
  void OnVerdict(const absl::Status& verdict);
  void FinishSelection();
  void SayReadyIfDue();
  absl::Status OnReady(std::string_view body);
  void Open();
  absl::Status Unreachable(std::string_view reason) const;
  // The same, for the bootstrap's `cause`. A refusal keeps its code, so that no caller tries again.
  absl::Status Unreachable(const absl::Status& cause) const;

  // In reroute.cc.
  void WatchLink(bool polled);
  void OnFault(const LoadedTransport& transport, std::string_view reason,
               const absl::Status& cause);
  bool CanReplace(const LoadedTransport& transport) const;
  void RerouteIfBroken();
  void ProposeReroute(const LoadedTransport& broken);
  absl::Status OnReroute(std::string_view body);
  void Retire(LoadedTransport& broken);
  void FailCasualties(const absl::Status& cause);

  const std::shared_ptr<Runtime> runtime_;
  const plugin::PeerId id_;
  Strand strand_;

  // Written on the strand, and fixed once `routed_` is set.
  std::shared_ptr<Owner> owner_;
  Terms terms_;
  uint64_t incarnation_ = 0;
  std::atomic<bool> routed_ = false;
  std::atomic<const Route*> route_ = nullptr;  // The last of `routes_`.

  // Only for the strand.
  State state_ = State::kNew;
  Selection selection_;  // But its candidates' transports are fixed too.
  std::list<Route> routes_;
  std::optional<uint64_t> their_ready_;  // The count in it, until we are ready too.
  bool opened_ = false;
  std::string dialled_address_;
  Gate gate_;
  Hello hello_;  // Ours, until the Gate opens.
  Attempt attempt_;
  std::vector<LoadedTransport*> connected_;  // Those that are owed a Disconnect.
  std::string twin_message_;                 // The parts so far.
  Timer::Id deadline_;
  absl::Status ended_;

  std::map<const LoadedTransport*, Fault> faults_;
  std::vector<Casualty> casualties_;
  const LoadedTransport* proposed_ = nullptr;  // What our latest Reroute named.
  int draining_ = 0;                           // Broken transports that may still deliver.
  LinkWatch link_watch_;

  std::atomic<bool> beating_ = false;
  std::atomic<int64_t> heard_ns_ = 0;
  // What the peer's heartbeats say.
  std::atomic<uint64_t> delivered_ = 0;
  std::atomic<bool> peer_polled_ = false;
  // Only for the timer's thread, once that beats.
  std::optional<Liveness> liveness_;
  uint64_t polls_ = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_CONNECTION_H_
