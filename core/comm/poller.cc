#include "core/comm/poller.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>
#include <utility>

#include "core/base/spin.h"

namespace weft::comm {
namespace {

// A few times what it costs to sleep and be woken.
constexpr absl::Duration kSpin = absl::Microseconds(50);
// Standing by, the background thread takes over once a nap has passed with no visit.
constexpr timespec kNap = {.tv_nsec = 500'000};
// A volunteer looks at the clock, and offers its core, once in this many polls.
constexpr int kPollsPerYield = 64;
// After this many visits with nothing from any source, results must be coming from a transport with
// threads of its own, such as gRPC. A volunteer takes a core from those, so it stays only for about
// a small message's round trip.
constexpr int kMostFruitlessVisits = 8;
constexpr absl::Duration kFruitlessPatience = absl::Microseconds(200);

thread_local bool is_volunteer = false;

}  // namespace

// Starts when it is first asked, as most waits are over before that.
class Poller::Deadline {
 public:
  explicit Deadline(absl::Duration length) : length_(length) {}

  void Restart() { start_.reset(); }
  bool HasPassed() {
    const auto now = std::chrono::steady_clock::now();
    if (!start_) start_ = now;
    return absl::FromChrono(now - *start_) >= length_;
  }

 private:
  const absl::Duration length_;
  std::optional<std::chrono::steady_clock::time_point> start_;
};

Poller::~Poller() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  Wake();
  thread_.join();
}

absl::Status Poller::Add(plugin::Polling* source) {
  std::lock_guard lock(mutex_);
  if (!thread_.joinable()) {
    wake_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!wake_.is_open()) return absl::ErrnoToStatus(errno, "cannot start the polling thread");
    thread_ = std::thread([this] { Work(); });
    pthread_setname_np(thread_.native_handle(), "weft-poll");
  }
  added_.push_back(source);
  Wake();
  return absl::OkStatus();
}

void Poller::Defer(Job work) {
  std::unique_lock lock(mutex_);
  if (volunteers_ == 0 && !standing_by_) {
    lock.unlock();
    return pool_.Schedule(std::move(work));
  }
  jobs_.push_back(std::move(work));
  has_jobs_.store(true, std::memory_order_relaxed);
}

void Poller::Spill(std::unique_lock<std::mutex> lock) {
  if (jobs_.empty() || volunteers_ > 0 || standing_by_) return lock.unlock();
  std::deque<Job> jobs = std::exchange(jobs_, {});
  has_jobs_.store(false, std::memory_order_relaxed);
  lock.unlock();
  for (Job& job : jobs) pool_.Schedule(std::move(job));
}

uint64_t Poller::Prod() {
  const uint64_t polls = polls_.load(std::memory_order_relaxed);
  Wake();
  return polls;
}

void Poller::Wake() { eventfd_write(wake_.get(), 1); }

bool Poller::TryTakeTurn() {
  return !turn_taken_.load(std::memory_order_relaxed) && !turn_taken_.exchange(true);
}

void Poller::EndTurn() {
  turn_taken_ = false;
  turn_taken_.notify_one();
}

bool Poller::Progress() {
  bool worked = false;
  for (plugin::Polling* source : sources_) worked |= source->Progress();
  polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (worked) fruitless_visits_.store(0, std::memory_order_relaxed);
  return worked;
}

absl::Duration Poller::NextPatience() {
  // A count that is lost to a race costs only time.
  const int visits = fruitless_visits_.load(std::memory_order_relaxed);
  if (visits >= kMostFruitlessVisits) return std::min(options_.patience, kFruitlessPatience);
  fruitless_visits_.store(visits + 1, std::memory_order_relaxed);
  return options_.patience;
}

bool Poller::Arm() { return std::ranges::all_of(sources_, &plugin::Polling::Arm); }

void Poller::Work() {
  std::vector<pollfd> descriptors = {{wake_.get(), POLLIN, 0}};
  while (!stopping_) {
    std::vector<plugin::Polling*> added;
    {
      std::lock_guard lock(mutex_);
      added.swap(added_);
    }
    while (!TryTakeTurn()) turn_taken_.wait(true);
    for (plugin::Polling* source : added) {
      sources_.push_back(source);
      descriptors.push_back({source->descriptor(), POLLIN, 0});
    }
    bool worked = Progress();
    if (!worked && options_.spin) {
      // A volunteer does the job better: it is the one that wants the result.
      SpinUntil(kSpin, [&] { return volunteers_ > 0 || (worked = Progress()); });
    }
    const bool stands_by = visited_;
    const bool armed = !worked && !stands_by && Arm();
    EndTurn();
    if (stands_by) StandBy();
    if (!armed) continue;

    if (poll(descriptors.data(), descriptors.size(), -1) > 0 && descriptors[0].revents != 0) {
      eventfd_t count = 0;
      eventfd_read(wake_.get(), &count);
    }
  }
}

void Poller::StandBy() {
  std::unique_lock lock(mutex_);
  while (!stopping_ && added_.empty() && visited_.exchange(false)) {
    standing_by_ = true;
    lock.unlock();
    if (pollfd wake = {wake_.get(), POLLIN, 0}; ppoll(&wake, 1, &kNap, nullptr) > 0) {
      eventfd_t count = 0;
      eventfd_read(wake_.get(), &count);
    }
    lock.lock();
  }
  standing_by_ = false;
  Spill(std::move(lock));
}

void Poller::Drive(absl::FunctionRef<bool()> ready, absl::Duration limit) {
  // With no core to use, the best that this thread can do is to sleep. Inside a job, it must leave
  // the other jobs to threads that hold nothing up.
  if (options_.patience <= absl::ZeroDuration() || is_volunteer) return;
  is_volunteer = true;
  Deadline deadline(limit);
  while (true) {
    {
      std::lock_guard lock(mutex_);
      volunteers_.store(volunteers_ + 1, std::memory_order_relaxed);
    }
    bool has_turn = false;
    const Exit exit = Volunteer(ready, deadline, &has_turn);
    Job job = Leave(exit, has_turn);
    if (exit != Exit::kHasJob) break;
    if (job) job();
    job = nullptr;
    if (ready() || deadline.HasPassed()) break;
  }
  is_volunteer = false;
}

Poller::Exit Poller::Volunteer(absl::FunctionRef<bool()> ready, Deadline& deadline,
                               bool* has_turn) {
  Deadline patience(NextPatience());
  while (true) {
    visited_.store(true, std::memory_order_relaxed);
    for (int i = 0; i < kPollsPerYield; ++i) {
      if (ready()) return Exit::kFinished;
      if (has_jobs_.load(std::memory_order_relaxed)) return Exit::kHasJob;
      *has_turn = *has_turn || TryTakeTurn();
      if (*has_turn && Progress()) {
        patience.Restart();
        visited_.store(true, std::memory_order_relaxed);
      } else {
        Pause();
      }
    }
    if (deadline.HasPassed()) return Exit::kFinished;
    if (patience.HasPassed()) return Exit::kBored;
    std::this_thread::yield();
  }
}

Poller::Job Poller::Leave(Exit exit, bool has_turn) {
  Job job;
  std::unique_lock lock(mutex_);
  volunteers_.store(volunteers_ - 1, std::memory_order_relaxed);
  if (exit == Exit::kHasJob && !jobs_.empty()) {
    job = std::move(jobs_.front());
    jobs_.pop_front();
    has_jobs_.store(!jobs_.empty(), std::memory_order_relaxed);
  }
  // One that is going to sleep needs the background thread now.
  if (exit == Exit::kBored) visited_ = false;
  const bool standing_by = standing_by_;
  Spill(std::move(lock));

  bool wake = standing_by && exit == Exit::kBored;
  if (has_turn) {
    // Progress cancelled the Arm that the background thread is sleeping on.
    wake = wake || (!standing_by && !Arm());
    EndTurn();
  }
  if (wake) Wake();
  return job;
}

}  // namespace weft::comm
