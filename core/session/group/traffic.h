#ifndef CORE_SESSION_GROUP_TRAFFIC_H_
#define CORE_SESSION_GROUP_TRAFFIC_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/timer.h"
#include "core/comm/collectives/collectives.h"
#include "core/comm/group.h"
#include "core/session/group.h"
#include "core/session/group/closures.h"
#include "core/session/group/send_buffer.h"
#include "core/tensor/memory_pool.h"

namespace weft::internal {

// Whether this thread is running the callbacks of an operation of any Group.
bool InGroupCallback();

// One tensor's way between this rank and another. Ranks are those of the whole Group.
struct Transfer {
  int peer = 0;
  comm::Key key;
  uint64_t scope = 0;  // Its subgroup's: see GroupState.
  std::string name;    // For errors.
};

// One rank's operations on its comm::Group, each under the timeout. Their callbacks share this, and
// not the Membership, which closes when its handles have gone. Thread-safe.
class Traffic final : public comm::GroupHandler, public std::enable_shared_from_this<Traffic> {
 public:
  // Make it in the Group's HandlerFactory.
  Traffic(std::shared_ptr<comm::Group> group, const GroupOptions& options);

  comm::Group& group() const { return *group_; }
  const std::weak_ptr<Driver>& driver() const { return driver_; }
  // Ready when this rank is connected to all others.
  const Future<>& connected() const { return connected_; }
  const Future<>& ended() const { return ended_; }

  // See Group.
  absl::Status Send(const Transfer& transfer, const Tensor& tensor);
  Future<> SendAsync(const Transfer& transfer, Tensor tensor);
  Future<Tensor> RecvAsync(const Transfer& transfer, Tensor out);
  // A call that fails aborts its step, since other ranks may be waiting for this one.
  void StartCollective(uint64_t scope, comm::CollectiveCall call, comm::RecvCallback done);
  void AbortStep(const std::vector<int>& ranks, uint64_t step, const absl::Status& cause);

  // Tells the other `ranks`, and fails this rank's operations in that scope. Copies stay on offer.
  void CloseSubgroup(uint64_t scope, const std::vector<int>& ranks, const Closure& closure);
  // Withdraws what was only lent, gives up its collectives, and starts to leave.
  void Leave();
  // Stops the timer's thread and frees cached memory. Not from a callback.
  void Dispose();

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override { end_.Set(cause); }

 private:
  using Deadline = std::optional<Timer::Id>;
  using PeerKey = std::pair<int, comm::Key>;

  struct Loan {
    uint64_t scope = 0;
    bool is_copy = false;
  };
  struct Receive {
    uint64_t scope = 0;
    Deadline deadline;
    comm::RecvCallback done;
  };
  struct Collective {
    uint64_t scope = 0;
    std::vector<int> ranks;
  };

  // Ends the Group unless it is cleared in time. `describe` names the operation.
  Deadline SetDeadline(absl::FunctionRef<std::string()> describe);
  void Clear(const Deadline& deadline);

  // These end with comm::Withdrawn() if Send or a closing withdraws the tensor. OrClosed explains
  // the latter.
  void Offer(const Transfer& transfer, Tensor tensor, bool is_copy, comm::DoneCallback done);
  Future<> Lend(const Transfer& transfer, Tensor tensor);
  absl::Status OrClosed(const Transfer& transfer, const absl::Status& status);
  bool TrySendInline(const Transfer& transfer, const Tensor& tensor);
  // Fails only if it is refused at once. It is delivered even if this rank leaves.
  absl::Status SendCopy(const Transfer& transfer, Tensor copy, SendBuffer::Room room);
  // Does nothing if the receive has ended.
  void EndReceive(const PeerKey& place, absl::StatusOr<Tensor> result);
  // A rank that fails a step often leaves next, and why it failed says more than that it left.
  absl::Status RootCause(uint64_t step, const absl::Status& error);

  // In traffic_closing.cc. The first two need the lock.
  absl::Status RefusalToSend(int peer, uint64_t scope) const;
  bool MustWithdraw(int peer, const Loan& loan) const;
  absl::Status ClosedGroup() const;
  absl::Status ClosedSubgroup(int rank) const;
  void PostAbort(const std::vector<int>& ranks, uint64_t step, const absl::Status& cause);
  void PostUnsent(const PeerKey& place);
  // Aborts a step of a subgroup that `absent` has closed.
  void AbortWithout(int absent, const std::vector<int>& ranks, uint64_t step);
  // Returns whether the message was well formed.
  bool OnNote(int from, std::string_view message);
  // Fails the operations that `closures_` leaves with no other end.
  void FailOrphans();

  const std::shared_ptr<comm::Group> group_;
  const std::weak_ptr<Driver> driver_ = group_->driver();
  const absl::Duration timeout_;
  const std::shared_ptr<SendBuffer> buffer_;
  const std::shared_ptr<MemoryPool> pool_ = std::make_shared<MemoryPool>();
  const Future<> connected_;
  Promise<> end_;
  const Future<> ended_ = end_.future();

  std::mutex mutex_;
  std::unique_ptr<Timer> timer_;  // Null if there is no timeout.
  bool leaving_ = false;
  Closures closures_;
  absl::flat_hash_map<PeerKey, Loan> loans_;
  absl::flat_hash_map<PeerKey, Receive> receives_;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, Collective> collectives_;  // By step, index.
  absl::flat_hash_map<uint64_t, absl::Status> aborts_;  // By step, as other ranks posted them.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_TRAFFIC_H_
