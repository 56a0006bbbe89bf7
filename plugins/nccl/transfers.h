#ifndef PLUGINS_NCCL_TRANSFERS_H_
#define PLUGINS_NCCL_TRANSFERS_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "plugins/nccl/schedule.h"
#include "plugins/nccl/team_context.h"

namespace weft::plugin::nccl {

// This rank's sources and destinations in a team.
//
// An offer costs nothing until its receiver wants it. From then on neither end can take it back:
// the bytes land in the destination, even if its step was aborted, or the team ends.
//
// A handler's error means that the message broke the protocol.
class Transfers {
 public:
  Transfers(TeamContext& team, Schedule& schedule) : team_(team), schedule_(schedule) {}

  Status Offer(int to, TransferId id, const TensorView& source);
  void Fetch(int from, TransferId id, const TensorView& destination, StatusCallback done);
  void Release(int to, TransferId id, StatusCallback done);

  Status On(int from, const Want& want);
  Status On(int from, const WantRefused& refusal);
  Status On(int from, const TransferOrder& order);

  // Call it once nothing can touch the GPU's memory.
  void Abandon(const Status& cause);

 private:
  using Key = std::pair<int, TransferId>;  // The other rank.

  enum class State : uint8_t {
    kOffered,    // Only a source.
    kPreparing,  // Waiting for the memory to be ready.
    kCommitted,  // Waiting for a number.
    kNumbered,
    kSpent,  // Only a source: it was sent or refused.
  };

  struct Buffer {
    TensorView view;
    State state;
    StatusCallback done;  // Fetch's; or Release's, once that has been called.
  };
  using Buffers = std::map<Key, Buffer>;

  void OnSourceReady(Key key, Status status);
  void Spend(Key key);
  static void Finish(Buffers& buffers, Key key, const Status& status);

  TeamContext& team_;
  Schedule& schedule_;
  Buffers sources_;
  Buffers destinations_;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_TRANSFERS_H_
