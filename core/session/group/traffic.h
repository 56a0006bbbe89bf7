#ifndef CORE_SESSION_GROUP_TRAFFIC_H_
#define CORE_SESSION_GROUP_TRAFFIC_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "core/base/timer.h"
#include "core/comm/collectives/collectives.h"
#include "core/comm/group.h"
#include "core/session/diagnosis/roll_calls.h"
#include "core/session/group.h"
#include "core/session/group/closures.h"
#include "core/session/group/send_buffer.h"
#include "core/tensor/memory_pool.h"

namespace weft::internal {

// Whether this thread is running the callbacks of an operation of any Group.
bool InGroupCallback();

// Makes that true while it lives.
class GroupCallbackScope {
 public:
  GroupCallbackScope();
  ~GroupCallbackScope();
  GroupCallbackScope(const GroupCallbackScope&) = delete;
  GroupCallbackScope& operator=(const GroupCallbackScope&) = delete;
};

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
  Future<Tensor> RecvAsync(Transfer transfer, Tensor out);
  // A call that fails aborts its step, since other ranks may be waiting for this one.
  void StartCollective(uint64_t scope, comm::CollectiveCall call, comm::RecvCallback done);
  void AbortStep(std::span<const int> ranks, uint64_t step, const absl::Status& cause);

  // Asks the other ranks, and says who holds up this one's collectives in `step`. Empty if none of
  // those waits for a rank.
  Future<std::string> ExplainStep(uint64_t step);
  // Says what the workers of a session on this rank are doing, when another rank asks.
  using Witness = std::function<Future<Activities>()>;
  void AddWitness(std::weak_ptr<Witness> witness);

  // Tells the other `ranks`, and fails this rank's operations in that scope. Copies stay on offer.
  void CloseSubgroup(uint64_t scope, const std::vector<int>& ranks, const Closure& closure);
  // Withdraws what was only lent, gives up its collectives, and starts to leave.
  void Leave();
  // Stops the timer's thread and frees cached memory. Not from a callback.
  void Dispose();

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override;

 private:
  using Deadline = std::optional<Timer::Id>;
  using PeerKey = std::pair<int, comm::Key>;

  struct Loan {
    uint64_t scope = 0;
    bool is_copy = false;
    Deadline deadline;
  };
  struct Receive {
    uint64_t scope = 0;
    Deadline deadline;
    comm::RecvCallback done;
    std::string name;
  };
  struct Collective {
    uint64_t scope = 0;
    absl::InlinedVector<int, 8> ranks;
    comm::CollectiveKind kind = comm::CollectiveKind::kBarrier;
    std::string label;
    Deadline deadline;
  };
  // What a deadline is for.
  struct Operation {
    enum class Kind : uint8_t { kSend, kRecv, kCollective };

    Kind kind = Kind::kSend;
    int peer = 0;
    comm::Key key;  // For a collective, its step and index.
  };

  // These end with comm::Withdrawn() if Send or a closing withdraws the tensor. Outcome explains
  // the latter.
  void Offer(const Transfer& transfer, Tensor tensor, bool is_copy, comm::DoneCallback done);
  Future<> Lend(const Transfer& transfer, Tensor tensor);
  absl::Status Outcome(const Transfer& transfer, const absl::Status& status);
  bool TrySendInline(const Transfer& transfer, const Tensor& tensor);
  // Fails only if it is refused at once. It is delivered even if this rank leaves.
  absl::Status SendCopy(const Transfer& transfer, Tensor copy, SendBuffer::Room room);
  // Does nothing if the receive has ended.
  void EndReceive(const PeerKey& place, absl::StatusOr<Tensor> result);
  // A rank that fails a step often leaves next, and why it failed says more than that it left.
  absl::Status RootCause(uint64_t step, const absl::Status& error);

  // Adds to the error for a lost rank what this one was waiting for `peer` to do. Others pass.
  absl::Status Interrupted(const absl::Status& error, int peer, bool sends,
                           std::string_view tensor) const;

  // In traffic_deadlines.cc. A deadline ends the Group unless it is cleared in time, or before the
  // other ranks have said what they are doing. `tensor` names what is sent. The first two need the
  // lock, under which the operation is also recorded or erased.
  Deadline SetDeadline(const Operation& operation, std::string_view tensor = "");
  void Clear(const Deadline& deadline);
  void Expire(const Operation& operation, const std::string& tensor);
  std::string DescribeIfPending(const Operation& operation, const std::string& tensor);
  // It never fails.
  Future<Activities> AskOthers();
  std::string Explain(Activity own, Activities others) const;
  void OnQuestion(int from, uint64_t id);
  Activity OwnActivity(absl::FunctionRef<bool(const comm::Wait&)> is_wanted);
  // What this rank has under way, for when it waits for no other.
  std::string UnwaitingWork();

  // In traffic_closing.cc. The first two need the lock.
  absl::Status RefusalToSend(int peer, uint64_t scope) const;
  bool MustWithdraw(int peer, const Loan& loan) const;
  absl::Status ClosedGroup() const;
  absl::Status ClosedSubgroup(int rank) const;
  void PostAbort(std::span<const int> ranks, uint64_t step, const absl::Status& cause);
  void PostUnsent(const PeerKey& place);
  void PostQuestion(int rank, uint64_t id);
  void PostAnswer(int rank, uint64_t id, const Activity& own);
  // Aborts a step of a subgroup that `absent` has closed.
  void AbortWithout(int absent, std::span<const int> ranks, uint64_t step);
  // Returns whether the message was well formed.
  bool OnNote(int from, std::string_view message);
  // Fails the operations that `closures_` leaves with no other end.
  void FailOrphans();

  const std::shared_ptr<comm::Group> group_;
  const std::weak_ptr<Driver> driver_ = group_->driver();
  const absl::Duration timeout_;
  const std::shared_ptr<SendBuffer> buffer_;
  const std::shared_ptr<MemoryPool> pool_ = std::make_shared<MemoryPool>();
  const std::shared_ptr<RollCalls> roll_calls_ = std::make_shared<RollCalls>();
  const Future<> connected_;
  Promise<> end_;
  const Future<> ended_ = end_.future();

  std::mutex mutex_;
  std::unique_ptr<Timer> timer_;  // With no timeout, null until the other ranks are asked.
  std::optional<Future<Activities>> answers_;  // To the latest question.
  std::vector<std::weak_ptr<Witness>> witnesses_;
  bool leaving_ = false;
  Closures closures_;
  absl::flat_hash_map<PeerKey, Loan> loans_;
  absl::flat_hash_map<PeerKey, Receive> receives_;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, Collective> collectives_;  // By step, index.
  absl::flat_hash_map<uint64_t, absl::Status> aborts_;  // By step, as other ranks posted them.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_TRAFFIC_H_
