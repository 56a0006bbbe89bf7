#ifndef CORE_SESSION_GROUP_H_
#define CORE_SESSION_GROUP_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/future.h"
#include "core/session/credentials.h"
#include "core/tensor/reduction.h"
#include "core/tensor/tensor.h"

namespace weft {
namespace internal {
class GroupState;
}  // namespace internal

struct GroupOptions {
  // As in ClusterOptions.
  std::vector<std::string> transports;
  std::map<std::string, std::string> settings;
  // Allows a master address beyond loopback with no credentials. Whoever can reach the ranks' ports
  // may then join.
  bool insecure = false;

  // How long the other ranks may take to start.
  absl::Duration connect_timeout = absl::Seconds(60);
  // A rank that sends no heartbeat for this long is lost.
  absl::Duration peer_timeout = absl::Seconds(5);
  // An operation that has not ended by then fails, says who held it up, and ends the Group.
  absl::Duration timeout = absl::InfiniteDuration();
  // The most that Send holds in copies that have not been received, unless it holds only one.
  uint64_t send_buffer_bytes = uint64_t{1} << 30;

  // For FromEnv and Join. Local makes its own token.
  Credentials credentials;
};

// Ranks that run the same program, and exchange tensors.
//
// A cheap handle, and thread-safe. It closes when the last handle, its subgroups' included, has
// gone, or when the process exits. Losing a rank fails
// every operation on every other, with an error that names it.
//
// A tensor that an operation was given must not be touched until its Future is ready. Destroying
// the Future does not stop the operation.
class Group {
 public:
  // Joins the ranks that mpirun, srun, torchrun or a Kubernetes Job started, or that RANK,
  // WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe. See docs/groups.md.
  static absl::StatusOr<Group> FromEnv(GroupOptions options = {});
  // Rank 0 listens at `master`, which is "HOST:PORT". Ranks may start in any order.
  static absl::StatusOr<Group> Join(int rank, int size, const std::string& master,
                                    GroupOptions options = {});
  // Ranks for threads of this process.
  static absl::StatusOr<std::vector<Group>> Local(int size, GroupOptions options = {});

  int rank() const;
  int size() const;

  // Tensors with one key from one rank arrive in the order that they were sent.
  //
  // Send returns once `tensor` may be reused. If no receive starts promptly, it keeps a copy, so
  // two ranks may both send first.
  absl::Status Send(const Tensor& tensor, int to, std::string_view key = "") const;
  Future<> SendAsync(Tensor tensor, int to, std::string_view key = "") const;
  // Fills `out` and returns it, if it is not null. It must have the sender's type and shape.
  absl::StatusOr<Tensor> Recv(int from, std::string_view key = "", Tensor out = {}) const;
  Future<Tensor> RecvAsync(int from, std::string_view key = "", Tensor out = {}) const;

  // Every rank starts the same collectives in the same order, with tensors of one type and shape.
  // If they differ, every rank fails. All ranks get the same bits, and the same on every run.
  //
  // These three work in place. Reduce changes only the root's tensor.
  Future<> Broadcast(Tensor tensor, int root) const;
  Future<> AllReduce(Tensor tensor, Reduction reduction = Reduction::kSum) const;
  Future<> Reduce(Tensor tensor, int root, Reduction reduction = Reduction::kSum) const;
  // These three fill `out`, or a new tensor if that is null.
  //
  // The ranks' tensors, stacked along a new first axis.
  Future<Tensor> AllGather(Tensor tensor, Tensor out = {}) const;
  // This rank's share of the combination's rows. The first ranks get the odd ones, one each.
  Future<Tensor> ReduceScatter(Tensor tensor, Reduction reduction = Reduction::kSum,
                               Tensor out = {}) const;
  // Cuts the rows into size() equal blocks. Block r of the result is rank r's block for this rank.
  Future<Tensor> AllToAll(Tensor tensor, Tensor out = {}) const;
  Future<> Barrier() const;

  // A Group of some of these ranks, numbered in the order given, with keys and an order of
  // collectives of its own. Only those ranks call it, and it does not wait for them.
  absl::StatusOr<Group> Subgroup(const std::vector<int>& ranks) const;

  // Leaves: fails this rank's pending operations, and those of other ranks that need this one. The
  // rest of the Group goes on. What Send has returned for is handed over first, and may be received
  // at any later time. Do not call it from a Future's callback.
  //
  // On a subgroup, it leaves only that, and does not wait; the rank stays in the whole Group.
  void Close() const;

 private:
  friend class internal::GroupState;
  explicit Group(std::shared_ptr<internal::GroupState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::GroupState> state_;
};

}  // namespace weft

#endif  // CORE_SESSION_GROUP_H_
