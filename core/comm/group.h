#ifndef CORE_COMM_GROUP_H_
#define CORE_COMM_GROUP_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/base/future.h"
#include "core/tensor/tensor.h"

namespace weft::comm {

class DeviceTeam;
struct GroupOptions;

using DoneCallback = absl::AnyInvocable<void(absl::Status)>;
using RecvCallback = absl::AnyInvocable<void(absl::StatusOr<Tensor>)>;

// Names one tensor from one member to another. A key is used once for each such pair.
struct Key {
  uint64_t step = 0;
  uint64_t id = 0;

  friend bool operator==(const Key&, const Key&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Key& key) {
    return H::combine(std::move(state), key.step, key.id);
  }
};

struct RecvOptions {
  // Where the tensor is put. Null is the system allocator.
  std::shared_ptr<Allocator> allocator;
  // If set, it is filled and returned instead. The offer must match its type and shape.
  Tensor destination;
  // Whether a read-only view of the sender's memory will do. It pins that memory while it lives.
  bool adopt = false;
  // Whether it is put on the Group's device, and not in `allocator`. A tensor may be sent from
  // either kind of memory, and received into either.
  bool to_device = false;
  // What errors call the tensor. Empty: they show its Key.
  std::string name;
};

// What a loan ends with if it was withdrawn before its receive had started.
inline absl::Status Withdrawn() { return absl::CancelledError("the offer was withdrawn"); }

// This member's traffic with one other.
struct PeerStats {
  int rank = 0;
  std::string transport;              // Moves the tensors.
  std::string device_transport;       // Moves those between GPUs. Empty: they are staged.
  std::vector<std::string> rejected;  // "NAME: reason" for each better one that failed or broke.
  uint64_t tensors_sent = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_inline = 0;   // Received inside offers.
  uint64_t bytes_copied = 0;   // Received through TensorFromTransportOptions.
  uint64_t bytes_adopted = 0;  // Received with no copy.
  uint64_t pins = 0;           // Tensors of ours that the peer has yet to release.
};

// An operation of this member's that cannot end until another member acts.
struct Wait {
  enum class Kind : uint8_t {
    kOffer,    // A receive whose tensor the peer has not sent.
    kCredit,   // A send that has not left: the window is full, or the pair is still connecting.
    kRelease,  // A send that has left, and whose tensor the peer has not taken or let go of.
  };

  Kind kind = Kind::kOffer;
  int rank = 0;  // The peer's.
  Key key;
  std::string name;  // A receive's RecvOptions::name.
};

// What a member does with its Group's events. Calls come with no lock held, often on a polling
// thread, so they must be quick. One sender's messages come one at a time, in order.
class GroupHandler {
 public:
  virtual ~GroupHandler() = default;
  virtual void OnMessage(int from, std::string_view message) = 0;
  // Called once, after the receives that were waiting have failed. No message follows it. The Group
  // then lets go of the handler, off the polling thread.
  virtual void OnEnd(const absl::Status& cause) = 0;
  // A Group's end empties its Host's caches of memory, unless this says that it cannot have added
  // to them. Counts of tensors would not do: one that is cut short takes memory and is not counted.
  virtual bool moves_tensors() const { return true; }
};

// A fixed list of members that exchange keyed tensors and messages. Keys, credits and aborts are
// scoped to it. It ends, for all members, when one is lost or closes it; from then on every
// operation fails with the first cause, which names that member.
//
// When a pair's transport breaks and both members live, the pair moves to its next permitted one.
// The receives of tensors that were pinned for the old one fail, whenever they are posted, and so
// do their loans. Nothing else is lost or repeated. With no transport left, the Group ends.
//
// Thread-safe. No method waits for a peer. Each `done` fires exactly once, with no lock held,
// possibly inside the call or on a polling thread. A Group may outlive its Host, which ends it.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // As the member that formed it gave them.
  virtual const GroupOptions& options() const = 0;
  // For errors: "worker 1 (192.0.2.7:7070)" or "the client".
  virtual std::string Describe(int rank) const = 0;

  // Connects to another member now, and not at the first message or Send. Either or both may ask.
  virtual void Connect(int rank, DoneCallback done) = 0;

  // Sends a message of up to kMaxPostSize bytes to the handler of another member, reliably and in
  // order. It needs no credit, so the caller bounds how many are under way.
  virtual void Post(int rank, std::string message) = 0;
  static constexpr size_t kMaxPostSize = size_t{1} << 30;

  // Offers `tensor`, which must not change while the Group holds it. `done` fires when the offer
  // has left, which waits for a credit; the tensor stays pinned until the receiver releases it.
  virtual void Send(int to, Key key, Tensor tensor, DoneCallback done) = 0;

  // Copies `tensor` into its offer and returns true, if it is small enough and may leave at once.
  // Otherwise it does nothing, and Send says why.
  virtual bool TrySendInline(int to, Key key, const Tensor& tensor) { return false; }

  // As Send, but `done` fires only once nothing can read `tensor` any more, so that it may change.
  virtual void Lend(int to, Key key, Tensor tensor, DoneCallback done) = 0;
  // Ends a loan with Withdrawn(), unless its receive has started. The key is then unused again.
  virtual void Withdraw(int to, Key key) = 0;

  // Takes the tensor that `from` sends under `key`. Either side may come first, and receives may be
  // posted in any order, whatever the window.
  virtual void Recv(int from, Key key, RecvOptions options, RecvCallback done) = 0;

  // Fails a receive with `cause`, unless its tensor has come or was asked for past a full window.
  // Returns whether it did; the key may then be awaited again.
  virtual bool CancelRecv(int from, Key key, absl::Status cause) = 0;

  // Memory from which a Send to `rank` needs no copy. Null if the pair is not connected, or its
  // transport has no such memory. When that memory runs out, it allocates from `fallback`.
  virtual std::shared_ptr<Allocator> ExportAllocator(int rank,
                                                     std::shared_ptr<Allocator> fallback) = 0;

  // Runs `work` on a thread that may take its time: for a large copy, but not for a wait on a peer.
  // Once the Host has gone, it runs inside the call.
  virtual void Defer(absl::AnyInvocable<void()> work) = 0;

  // For the Promises of operations, so that a thread that waits for one does the work itself.
  virtual std::weak_ptr<internal::Driver> driver() const { return {}; }

  // This member's GPU, or null.
  virtual const std::shared_ptr<Device>& device() const = 0;

  // Tries to join the GPUs of `ranks`, this member among them, through a transport such as NCCL.
  // Each of them calls it, with the same list; a Group has one team, so later calls only wait for
  // the first. Without a team, GPU tensors go another way. `done` fails only if the Group ends, or
  // if it permits no other way.
  virtual void FormDeviceTeam(std::vector<int> ranks, DoneCallback done) = 0;
  // Null unless a team was formed. Once FormDeviceTeam has ended, its members all answer alike.
  virtual std::shared_ptr<DeviceTeam> device_team() const = 0;

  // On this member alone: fails the step's waiting and future Sends and Recvs with `cause`, and
  // releases its offers unread, whenever they come. Transfers that have started drain first.
  virtual void AbortStep(uint64_t step, absl::Status cause) = 0;

  // Says that every step below `step` is over on every member, so that aborts can be forgotten.
  // Offers for those steps are released unread.
  virtual void RetireStepsBelow(uint64_t step) = 0;

  // Ends the Group for all members.
  virtual void Close(absl::Status cause) = 0;

  // Ends the Group for this member alone, if it was formed with `may_leave`, and otherwise for all.
  //
  // Its waiting receives fail. The others first copy all that it has sent into their own memory, so
  // they may receive that at any later time; OnEnd follows. Whatever else they try with this member
  // fails, and they go on among themselves.
  virtual void Leave() = 0;

  // OK until the Group ends.
  virtual absl::Status status() const = 0;

  // One entry for each connected member.
  virtual std::vector<PeerStats> stats() const = 0;

  // What this member is waiting for, by rank. It is for error messages, and not quick.
  virtual std::vector<Wait> Waits() const { return {}; }
};

}  // namespace weft::comm

#endif  // CORE_COMM_GROUP_H_
