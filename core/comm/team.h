#ifndef CORE_COMM_TEAM_H_
#define CORE_COMM_TEAM_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/base/future.h"
#include "core/comm/channel.h"
#include "core/comm/device_team.h"
#include "core/comm/steps.h"

namespace weft::comm {

// One member's part in a DeviceTeam: forming it, its collectives in flight, and leaving it.
//
// The members connect to each other, and vote on whether all can try. Only then do they join, since
// one that stayed away would leave the rest waiting. A second vote tells each that all have joined,
// so no tensor reaches a transport that is not ready for it. Thread-safe.
class Team final : public DeviceTeam, public std::enable_shared_from_this<Team> {
 public:
  // `channels` are by position in `ranks`, and null at our own.
  Team(std::vector<int> ranks, std::vector<std::shared_ptr<Channel>> channels);

  // Call once. `group` is the Member that holds this.
  void Form(const std::shared_ptr<Group>& group);
  // See Group::FormDeviceTeam.
  const Future<>& settled() const { return settled_; }
  bool formed() const;

  void AbortStep(uint64_t step, const absl::Status& cause);
  void RetireStepsBelow(uint64_t step);
  // The Group has ended. Its connections live on until the transport has let go.
  void End(const absl::Status& cause);

  const std::vector<int>& ranks() const override { return ranks_; }
  bool Supports(const Call& call) const override;
  void Run(Call call, DoneCallback done) override;

 private:
  // What a call to the transport holds until its `done`.
  struct Roster {
    LoadedTransport* transport = nullptr;
    std::vector<std::shared_ptr<Connection>> connections;  // Not empty.
    plugin::TeamInfo info;
  };
  struct Running {
    uint64_t step = 0;
    bool started = false;  // The transport has it, and so can cancel it.
    bool cancelled = false;
  };

  // An error says why this member cannot join.
  absl::StatusOr<std::shared_ptr<const Roster>> MakeRoster(const Group& group) const;
  // `done` gets the objection of the first member that has one.
  void Vote(const std::shared_ptr<Group>& group, uint64_t round, const absl::Status& ours,
            DoneCallback done);
  void Join(const std::shared_ptr<Group>& group, std::shared_ptr<const Roster> roster);
  void Conclude(const Group& group, const absl::Status& verdict);
  void Leave();
  // Forgets a collective, and returns what its caller is told.
  absl::Status Finish(uint64_t id, uint64_t step, const absl::Status& status);
  void CancelEnded(std::unique_lock<std::mutex> lock);

  const std::vector<int> ranks_;
  const std::vector<std::shared_ptr<Channel>> channels_;
  Promise<> settle_;
  const Future<> settled_ = settle_.future();

  mutable std::mutex mutex_;
  absl::Status ended_;
  std::shared_ptr<const Roster> roster_;  // From the transport's Join until its Leave.
  bool formed_ = false;
  EndedSteps ended_steps_;
  std::map<uint64_t, Running> running_;  // By the collective's id.
};

}  // namespace weft::comm

#endif  // CORE_COMM_TEAM_H_
