#ifndef CORE_SESSION_GROUP_GROUP_STATE_H_
#define CORE_SESSION_GROUP_GROUP_STATE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/fork.h"
#include "core/comm/collectives/collectives.h"
#include "core/session/group.h"

namespace weft::internal {

class Membership;
class Traffic;
struct Transfer;

// What a Group's handles share: some of a Membership's ranks, and the numbering of their keys and
// collectives. Thread-safe.
//
// Ranks must name each operation alike without asking each other. So a subgroup's `scope` is a hash
// of how it was made, its collectives take the steps that follow that number, and a key's tensors
// are numbered within a step that is a hash of the scope and the key.
class GroupState {
 public:
  static Group OfAllRanks(std::shared_ptr<Membership> membership);
  static const std::shared_ptr<GroupState>& Of(const Group& group) { return group.state_; }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  const Origin& origin() const;
  // Of the whole Group.
  Traffic& traffic() const;

  // See Group.
  absl::Status Send(const Tensor& tensor, int to, std::string_view key);
  Future<> SendAsync(Tensor tensor, int to, std::string_view key);
  absl::StatusOr<Tensor> Recv(int from, std::string_view key, Tensor out);
  Future<Tensor> RecvAsync(int from, std::string_view key, Tensor out);
  absl::StatusOr<Group> Subgroup(const std::vector<int>& ranks);
  void Close();

  // See comm::Group.
  std::weak_ptr<Driver> driver() const;

  // Takes the next place in this Group's order of collectives. Every rank must do so in the same
  // order. One step may hold many collectives, which start in any order and differ in `index`. A
  // step needs no ending.
  uint64_t ReserveStep() { return scope_ + ++steps_; }

  // Runs `call` in a reserved step, under the Group's timeout. This fills in `call.ranks`. A call
  // that fails aborts its step.
  void StartCollective(comm::CollectiveCall call, comm::RecvCallback done);

  // Fails the step's collectives with `cause` on every rank, whether or not they have started.
  void AbortStep(uint64_t step, const absl::Status& cause);

 private:
  enum class Direction : uint8_t { kSend, kRecv };

  GroupState(std::shared_ptr<Membership> membership, std::vector<int> ranks, uint64_t scope);

  absl::Status CheckOpen() const;
  // Numbers the next tensor of that key.
  absl::StatusOr<Transfer> Next(Direction direction, int peer, std::string_view key);
  absl::StatusOr<Transfer> NextSend(const Tensor& tensor, int to, std::string_view key);
  absl::StatusOr<Transfer> NextRecv(int from, std::string_view key, const Tensor& out);

  const std::shared_ptr<Membership> membership_;
  const std::vector<int> ranks_;  // In the whole Group.
  const int rank_;
  const uint64_t scope_;  // 0 for the whole Group.
  std::atomic<uint64_t> steps_ = 0;
  std::atomic<bool> closed_ = false;  // Only for a subgroup.

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, uint64_t> counts_;     // Of tensors, by their step.
  std::set<std::pair<uint64_t, uint64_t>> abandoned_;  // The keys of interrupted receives.
  std::map<std::vector<int>, uint64_t> subgroups_;     // How many were made of those ranks.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_GROUP_STATE_H_
