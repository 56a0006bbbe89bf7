#ifndef PLUGINS_NCCL_SEQUENCER_H_
#define PLUGINS_NCCL_SEQUENCER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "plugins/nccl/protocol.h"

namespace weft::plugin::nccl {

// Puts a team's operations in the one order in which every rank issues them.
//
// An operation is numbered only when all its ranks are ready, so the lowest unfinished number is
// always at the head of each stream that it needs, and nothing can deadlock. The sequencer also
// chooses which transfers share a group. Ranks must not do that for themselves: NCCL reorders the
// transfers within a group, so two ranks that grouped differently could each wait for the other.
//
// A handler's error means that the message broke the protocol.
class Sequencer {
 public:
  static constexpr size_t kMaxTransfersInGroup = 64;

  Sequencer(int ranks, std::function<void(int rank, Message)> send)
      : ranks_(ranks), send_(std::move(send)) {}

  Status On(int from, const TransferReady& message);
  Status On(int from, const CollectiveReady& message);
  Status On(int from, const CollectiveDeclined& message);
  Status On(int from, const CollectiveWithdrawn& message);

  // Numbers the transfers that have become ready since the last call.
  void Flush();

 private:
  // A collective that some rank has yet to speak of.
  struct Gathering {
    std::vector<bool> heard;
    int count = 0;
    std::vector<int> waiting;  // Ready, and not yet answered.
    std::string description;
    Status failure;
  };

  Status Hear(int from, uint64_t id, const std::string& description, const Status& declined);
  void Refuse(uint64_t id, Gathering& gathering, const Status& cause);

  const int ranks_;
  const std::function<void(int, Message)> send_;
  uint64_t last_number_ = kJoinedNumber;
  std::vector<TransferOrder::Transfer> ready_;
  std::unordered_map<uint64_t, Gathering> gatherings_;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_SEQUENCER_H_
