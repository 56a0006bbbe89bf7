#ifndef PLUGINS_NCCL_SCHEDULE_H_
#define PLUGINS_NCCL_SCHEDULE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "plugins/nccl/communicator.h"
#include "plugins/nccl/team_context.h"

namespace weft::plugin::nccl {

using Clock = std::chrono::steady_clock;

// This rank's numbered groups, from their issue to their completion.
//
// A group is complete when this GPU has finished it, and so has each GPU that sent us bytes in it.
// Our own stream is not proof enough: a kernel that is aborted stops waiting but goes on
// signalling, so its peer's kernel may end with no error and the wrong bytes.
class Schedule {
 public:
  Schedule(TeamContext& team, Communicator& communicator)
      : team_(team), communicator_(communicator), finished_(team.ranks()) {}

  // Fails unless the number is higher than the last. `completed` is dropped if the team ends first.
  Status Add(uint64_t number, Work work, Callback<> completed);

  // Drives the communicator, and completes what it can.
  Status Poll();

  void OnFinished(int rank, uint64_t number);
  // Every rank has finished its groups up to `number`.
  void OnConfirmed(uint64_t number);

  bool empty() const { return groups_.empty(); }
  // Whether only Poll can tell of the next step. Otherwise a message will.
  bool needs_polling() const { return finished_here_ < groups_.size(); }
  uint64_t confirmed() const { return confirmed_; }

  // When the oldest group began its turn, what it waits for, and the rank most likely at fault.
  Clock::time_point waiting_since() const { return waiting_since_; }
  std::string DescribeWait() const;
  int Suspect() const;

 private:
  struct Group {
    uint64_t number;
    bool is_collective;
    std::vector<int> senders;  // Other ranks, as are these.
    std::vector<int> receivers;
    Callback<> completed;
  };

  void Complete();
  std::vector<int> Awaited(const Group& group) const;

  TeamContext& team_;
  Communicator& communicator_;
  std::deque<Group> groups_;
  size_t finished_here_ = 0;        // Of groups_.
  std::vector<uint64_t> finished_;  // The highest number that each rank is known to have finished.
  uint64_t last_number_ = 0;
  uint64_t confirmed_ = 0;
  Clock::time_point waiting_since_;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_SCHEDULE_H_
