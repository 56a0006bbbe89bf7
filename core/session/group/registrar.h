#ifndef CORE_SESSION_GROUP_REGISTRAR_H_
#define CORE_SESSION_GROUP_REGISTRAR_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/comm/group.h"
#include "core/session/group/formation.h"

namespace weft::internal {

// What a rank tells rank 0. It does so in a "call": a comm::Group of the two, which the caller
// closes once it has joined. Rank 0 accepts with an empty message, and closes the call to say that
// the ranks cannot join, and why.
struct Registration {
  std::string Encode() const;
  static std::optional<Registration> Decode(std::string_view message);

  int rank = 0;
  int size = 0;
  absl::Duration patience;  // What is left of its connect timeout.
  std::string address;
  std::string transports;  // As an error would show them.
};

// Rank 0's part in joining. It gathers the ranks' addresses, and posts them to the last rank, which
// forms the Group. If anything is amiss, every rank that has called learns what.
//
// Thread-safe.
class Registrar : public std::enable_shared_from_this<Registrar> {
 public:
  Registrar(Registration own, std::shared_ptr<Seat> seat);

  // The Host's HandlerFactory, for calls and for the Group itself.
  std::shared_ptr<comm::GroupHandler> OnInvited(std::shared_ptr<comm::Group> group);

  // Waits until rank 0 has joined.
  absl::Status Await();

 private:
  class Call;

  void OnRegistration(const std::shared_ptr<comm::Group>& call, const Registration& registration);
  absl::Status FindConflict(const Registration& registration) const;  // Needs the lock.
  void TurnAway(const std::shared_ptr<comm::Group>& call, const Registration& registration);
  // Waits until all ranks have called, or the first of them runs out of patience.
  absl::Status AwaitCalls();
  void Fail(const absl::Status& cause);

  const Registration own_;
  const std::shared_ptr<Seat> seat_;

  std::mutex mutex_;
  absl::Status failure_;
  absl::Time deadline_;
  std::vector<std::string> addresses_;               // By rank. Empty until it calls.
  std::vector<std::shared_ptr<comm::Group>> calls_;  // Likewise.
  int missing_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_REGISTRAR_H_
