#ifndef PLUGINS_NCCL_TEAM_H_
#define PLUGINS_NCCL_TEAM_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/transport/sdk/drain.h"
#include "plugins/nccl/collective_calls.h"
#include "plugins/nccl/communicator.h"
#include "plugins/nccl/formation.h"
#include "plugins/nccl/gpu_claim.h"
#include "plugins/nccl/mailbox.h"
#include "plugins/nccl/schedule.h"
#include "plugins/nccl/sequencer.h"
#include "plugins/nccl/team_context.h"
#include "plugins/nccl/transfers.h"

namespace weft::plugin::nccl {

// This host's rank in a team: one communicator, and the one thread that issues work to its GPU.
//
// Thread-safe. Each method only posts to that thread, which owns all the state and fires every
// `done`. When the team ends, the thread aborts the communicator before it does anything else, so a
// `done` that fires after the end finds all memory let go. Later calls fail on the caller's thread.
class Team final : private TeamContext {
 public:
  struct Member {
    PeerId peer = 0;
    uint64_t join = 0;  // As in Envelope.
  };

  struct Options {
    int rank = 0;
    int device = 0;
    std::vector<Member> members;  // By rank.
    std::chrono::milliseconds timeout;
    std::unique_ptr<GpuClaim> gpu_claim;
  };

  Team(Environment& environment, const Libraries& libraries, Options options,
       StatusCallback joined);

  // Starts the thread, which holds `team` until that has ended.
  static void Start(std::shared_ptr<Team> team);

  // Whether it has begun to end.
  bool leaving() const { return options_.gpu_claim->leaving(); }
  bool ended() const { return ended_; }

  void Offer(int to, TransferId id, const TensorView& source, StatusCallback done);
  void Fetch(int from, TransferId id, const TensorView& destination, StatusCallback done);
  void Release(int to, TransferId id, StatusCallback done);
  void Run(const Collective& collective, StatusCallback done);
  void Cancel(uint64_t id);
  // `size` is the message's on the wire. The thread may be held up in NCCL while peers go on
  // talking, so ask first.
  bool HasRoomFor(size_t size) const;
  void Deliver(int from, Message message, size_t size = 0);

  // Each ends the team. After `done`, it calls nothing of the Environment's.
  void Leave(Callback<> done);
  void Lose(int rank, Callback<> done);

 private:
  int rank() const override { return options_.rank; }
  int ranks() const override { return static_cast<int>(options_.members.size()); }
  int device() const override { return options_.device; }
  Devices& devices() override { return *environment_.devices(); }
  void Send(int rank, Message message) override;
  StatusCallback Resume(StatusCallback then) override;
  void Defer(Callback<> work) override { environment_.Defer(std::move(work)); }
  void Fail(const Status& cause) override;

  void Serve();
  std::optional<Clock::time_point> Deadline() const;
  std::optional<Clock::time_point> WakeTime() const;
  void CheckDeadline();
  void Dispatch(int from, const Message& message);
  Status On(int from, const End& end);
  // Why the host may not start an operation, if it may not.
  Status Usable() const;
  // The first call wins.
  void Stop(Status cause, int culprit);
  void Shutdown();

  Environment& environment_;
  Options options_;
  const Clock::time_point began_ = Clock::now();
  Mailbox mailbox_;
  std::atomic<size_t> unread_bytes_ = 0;
  std::atomic<bool> ended_ = false;  // And the GPU is free.

  bool has_gpu_ = false;  // Until then, an earlier team is leaving it.
  std::optional<End> end_;
  std::shared_ptr<Drain> device_calls_ = std::make_shared<Drain>();
  Communicator communicator_;
  Schedule schedule_;
  Formation formation_;
  Transfers transfers_;
  CollectiveCalls collectives_;
  Sequencer sequencer_;  // Used only on its rank.
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_TEAM_H_
