#ifndef PLUGINS_NCCL_COLLECTIVE_CALLS_H_
#define PLUGINS_NCCL_COLLECTIVE_CALLS_H_

#include <cstdint>
#include <map>

#include "plugins/nccl/schedule.h"
#include "plugins/nccl/team_context.h"

namespace weft::plugin::nccl {

// The collectives that this rank has started in a team.
//
// One that fails here is declined, which fails it on every rank. Once this rank has said that it is
// ready, only the sequencer can say whether a cancellation came in time.
//
// A handler's error means that the message broke the protocol.
class CollectiveCalls {
 public:
  CollectiveCalls(TeamContext& team, Schedule& schedule) : team_(team), schedule_(schedule) {}

  void Run(const Collective& collective, StatusCallback done);
  void Cancel(uint64_t id);

  Status On(int from, const CollectiveOrder& order);
  Status On(int from, const CollectiveRefused& refusal);

  // Call it once nothing can touch the GPU's memory.
  void Abandon(const Status& cause);

 private:
  enum class State : uint8_t { kPreparing, kCommitted, kNumbered };

  struct Call {
    Collective collective;
    StatusCallback done;
    State state = State::kPreparing;
    bool cancelled = false;
    void* scratch = nullptr;
  };

  void PrepareInput(Call& call, StatusCallback done);
  void CopyInput(Call& call, StatusCallback done);
  void OnPrepared(uint64_t id, Status status);
  void Finish(uint64_t id, const Status& status);
  Call* FindCommitted(int from, uint64_t id);
  Status FromThisRank(const Status& status) const;

  TeamContext& team_;
  Schedule& schedule_;
  std::map<uint64_t, Call> calls_;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_COLLECTIVE_CALLS_H_
