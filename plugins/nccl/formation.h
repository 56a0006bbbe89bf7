#ifndef PLUGINS_NCCL_FORMATION_H_
#define PLUGINS_NCCL_FORMATION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "plugins/nccl/communicator.h"
#include "plugins/nccl/schedule.h"
#include "plugins/nccl/team_context.h"

namespace weft::plugin::nccl {

// Takes a team from Join to its first proven bytes.
//
// Each rank first does all that it could fail to do alone, and then votes. Only when all have voted
// is NCCL started, since that waits for every rank. Then each sends each a word, which makes NCCL
// build the connections that it would otherwise build in some later transfer. A rank that got the
// right words enters an all-reduce, and whoever completes that has joined.
//
// A handler's error means that the message broke the protocol.
class Formation {
 public:
  Formation(TeamContext& team, Communicator& communicator, Schedule& schedule, StatusCallback done)
      : team_(team), communicator_(communicator), schedule_(schedule), done_(std::move(done)) {}

  void Begin();
  Status On(int from, const Vote& vote);
  Status On(int from, const UniqueId& id);

  // Whether another rank may have joined, and so be giving us work.
  bool warm() const { return warm_; }
  bool joined() const { return joined_; }
  std::string DescribeWait() const;

  // Call it once nothing can touch the GPU's memory.
  void Abandon(const Status& cause);

 private:
  Status Prepare();
  Status CheckVotes() const;
  void Advance();
  void CheckExchange();
  void Finish(const Status& status);
  TensorView Half(int index) const;
  TensorView host_words() { return {.data = words_.data(), .size = scratch_.size / 2}; }

  TeamContext& team_;
  Communicator& communicator_;
  Schedule& schedule_;
  StatusCallback done_;

  std::vector<uint64_t> words_;  // One for each rank.
  TensorView scratch_;           // The words to send, then those received.
  std::map<int, std::string> gpus_;
  std::string id_;
  bool asked_for_id_ = false;
  bool started_ = false;
  bool warm_ = false;
  bool joined_ = false;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_FORMATION_H_
