// What all ways of forming a Group share.

#ifndef CORE_SESSION_GROUP_FORMATION_H_
#define CORE_SESSION_GROUP_FORMATION_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/comm/host.h"
#include "core/session/group.h"
#include "core/session/group/traffic.h"

namespace weft::internal {

// Every pair connects, and all addresses must fit in one message.
inline constexpr int kMaxRanks = 512;

absl::Status CheckGroup(int size, const GroupOptions& options);

// See HostOptions. A rank's waiting thread spins only if each rank may have a core.
absl::Duration PatienceFor(int size);

// "rank 1 (192.0.2.7:7070)".
std::string DescribeRank(int rank, std::string_view address);

// What the last rank forms the Group with. `addresses` are every rank's.
comm::GroupOptions Invitation(const std::vector<std::string>& addresses,
                              const GroupOptions& options);

// A rank that is waiting for its Group. Thread-safe.
class Seat : public std::enable_shared_from_this<Seat> {
 public:
  Seat(int rank, int size, GroupOptions options);

  // A HandlerFactory. It takes the first Group that fits, and closes any other.
  std::shared_ptr<comm::GroupHandler> Take(std::shared_ptr<comm::Group> group);
  // Null until it has taken one.
  std::shared_ptr<Traffic> traffic();

  // Gives up, unless it has taken a Group, which then decides the outcome.
  void Fail(const absl::Status& cause);
  // For the last rank: invites the others.
  void Form(comm::Host& host, comm::GroupOptions invitation);

  // Ready when this rank is connected to all others, or never will be.
  const Future<>& settled() const { return settled_; }
  // Waits for that, once the invitation is due.
  absl::Status Await();
  // After Await has succeeded. `host` is the one that was invited.
  Group MakeGroup(std::unique_ptr<comm::Host> host);

 private:
  const int rank_;
  const int size_;
  const GroupOptions options_;

  std::mutex mutex_;
  Promise<> promise_;  // Pending until Take or Fail.
  const Future<> settled_ = promise_.future();
  std::shared_ptr<Traffic> traffic_;
};

// See Group::Local.
absl::StatusOr<std::vector<Group>> FormLocalGroup(int size, const GroupOptions& options);

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_FORMATION_H_
