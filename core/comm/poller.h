#ifndef CORE_COMM_POLLER_H_
#define CORE_COMM_POLLER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/base/file.h"
#include "core/base/fork.h"
#include "core/base/future.h"
#include "core/base/thread_pool.h"
#include "core/transport/sdk/transport.h"

namespace weft::comm {

// Drives all of a Host's polling transports, and finds threads for the slow work that they defer.
//
// A background thread sleeps on their descriptors, and a pool does the slow work. But a hand-off
// between threads costs more than most transfers, so a thread that is waiting for a result anyway
// may volunteer for both jobs. Volunteers usually come back soon, so between their visits the
// background thread only stands by: it takes over within a millisecond. Thread-safe.
//
// Its Origin tells a forked child that a Future which it drives will never be ready there.
class Poller final : public internal::Driver, public internal::Origin {
 public:
  struct Options {
    // There is a core to spare, so the background thread looks for work a little before it sleeps.
    bool spin = false;
    // How long a volunteer goes on with nothing to do. Zero: there are no volunteers.
    absl::Duration patience = absl::ZeroDuration();
  };

  // `pool` must outlive the Poller.
  Poller(Options options, ThreadPool& pool) : options_(options), pool_(pool) {}
  ~Poller() override;

  // `source` must outlive the Poller. The first one starts the thread.
  absl::Status Add(plugin::Polling* source);

  // Runs `work` on a thread that may take its time.
  void Defer(absl::AnyInvocable<void()> work);

  // Asks for the sources to be polled, and returns how often they have been. While that stands
  // still, a callback is holding them up. Requires a source.
  uint64_t Prod();

  void Drive(absl::FunctionRef<bool()> ready, absl::Duration limit) override;

 private:
  using Job = absl::AnyInvocable<void()>;
  class Deadline;
  // Why a volunteer stops polling.
  enum class Exit : uint8_t { kFinished, kHasJob, kBored };

  absl::Duration NextPatience();
  Exit Volunteer(absl::FunctionRef<bool()> ready, Deadline& deadline, bool* has_turn);
  // Returns the volunteer's next job, if it leaves for one.
  Job Leave(Exit exit, bool has_turn);
  // Gives the jobs to the pool, unless a volunteer may be expected to come for them.
  void Spill(std::unique_lock<std::mutex> lock);

  // The background thread.
  void Work();
  void StandBy();
  void Wake();

  bool TryTakeTurn();
  void EndTurn();
  // These need the turn.
  bool Progress();
  bool Arm();

  const Options options_;
  ThreadPool& pool_;

  std::mutex mutex_;
  std::vector<plugin::Polling*> added_;  // Not yet seen by the thread.
  UniqueFd wake_;
  std::thread thread_;
  bool standing_by_ = false;
  std::deque<Job> jobs_;  // Empty unless there are volunteers, or the thread is standing by.
  // These two change under the lock.
  std::atomic<bool> has_jobs_ = false;
  std::atomic<int> volunteers_ = 0;  // Those that are polling.

  // Only the thread whose turn it is calls the sources. Between turns they are armed, or the
  // background thread has been woken or is standing by.
  std::atomic<bool> turn_taken_ = false;
  std::vector<plugin::Polling*> sources_;
  std::atomic<uint64_t> polls_ = 0;

  std::atomic<bool> visited_ = false;  // By a volunteer, since the background thread last looked.
  std::atomic<int> fruitless_visits_ = 0;  // Since a source last had work.
  std::atomic<bool> stopping_ = false;
};

}  // namespace weft::comm

#endif  // CORE_COMM_POLLER_H_
