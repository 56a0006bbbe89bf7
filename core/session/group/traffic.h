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
#include "absl/container/flat_hash_set.h"
#include "core/base/timer.h"
#include "core/comm/collectives/collectives.h"
#include "core/comm/group.h"
#include "core/session/group.h"
#include "core/session/group/send_buffer.h"
#include "core/tensor/memory_pool.h"

namespace weft::internal {

// Whether this thread is running the callbacks of an operation of any Group.
bool InGroupCallback();

// One tensor's way between this rank and another. Ranks are those of the whole Group.
struct Transfer {
  int peer = 0;
  comm::Key key;
  std::string name;  // For errors.
};

// One rank's operations on its comm::Group, each under the timeout. Their callbacks share this, and
// not the Membership, which closes when its handles have gone. Thread-safe.
class Traffic final : public comm::GroupHandler, public std::enable_shared_from_this<Traffic> {
 public:
  // Make it in the Group's HandlerFactory.
  Traffic(std::shared_ptr<comm::Group> group, const GroupOptions& options);

  comm::Group& group() const { return *group_; }
  // Ready when this rank is connected to all others.
  const Future<>& connected() const { return connected_; }
  const Future<>& ended() const { return ended_; }

  // See Group.
  absl::Status Send(const Transfer& transfer, const Tensor& tensor);
  Future<> SendAsync(const Transfer& transfer, Tensor tensor);
  Future<Tensor> RecvAsync(const Transfer& transfer, Tensor out);
  // A call that fails aborts its step, since other ranks may be waiting for this one.
  void StartCollective(comm::CollectiveCall call, comm::RecvCallback done);
  void AbortStep(const std::vector<int>& ranks, uint64_t step, const absl::Status& cause);

  // Withdraws what was only lent, gives up its collectives, and starts to leave.
  void Leave();
  // Stops the timer's thread and frees cached memory. Not from a callback.
  void Dispose();

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override { end_.Set(cause); }

 private:
  using Deadline = std::optional<Timer::Id>;

  // Ends the Group unless it is cleared in time. `describe` names the operation.
  Deadline SetDeadline(absl::FunctionRef<std::string()> describe);
  void Clear(const Deadline& deadline);

  // It ends with comm::Withdrawn() if Send or Leave withdraws it. OrClosed explains the latter.
  Future<> Lend(const Transfer& transfer, Tensor tensor);
  absl::Status OrClosed(const absl::Status& status) const;
  // Fails only if it is refused at once. It is delivered even if this rank leaves.
  absl::Status SendCopy(const Transfer& transfer, Tensor copy, SendBuffer::Room room);
  void PostAbort(const std::vector<int>& ranks, uint64_t step, const absl::Status& cause);
  // A rank that fails a step often leaves next, and why it failed says more than that it left.
  absl::Status RootCause(uint64_t step, const absl::Status& error);

  const std::shared_ptr<comm::Group> group_;
  const absl::Duration timeout_;
  const std::shared_ptr<SendBuffer> buffer_;
  const std::shared_ptr<MemoryPool> pool_ = std::make_shared<MemoryPool>();
  const Future<> connected_;
  Promise<> end_;
  const Future<> ended_ = end_.future();

  std::mutex mutex_;
  std::unique_ptr<Timer> timer_;  // Null if there is no timeout.
  absl::flat_hash_set<std::pair<int, comm::Key>> loans_;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, std::vector<int>>
      collectives_;                                     // Their ranks.
  absl::flat_hash_map<uint64_t, absl::Status> aborts_;  // By step, as other ranks posted them.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_TRAFFIC_H_
