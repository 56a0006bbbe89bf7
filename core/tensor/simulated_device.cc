#include "core/tensor/simulated_device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <iterator>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace weft {
namespace {

constexpr size_t kArenaGrain = 2 * kMiB;
constexpr size_t kBlockGrain = 256;

// Runs tasks late and in order. A task may destroy the stream, if it is the last.
class LateStream {
 public:
  explicit LateStream(absl::Duration lateness)
      : lateness_(absl::ToChronoNanoseconds(lateness)), thread_(Work, queue_) {}
  ~LateStream() {
    {
      const std::lock_guard lock(queue_->mutex);
      queue_->stopping = true;
    }
    queue_->changed.notify_one();
    thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  }

  void Add(absl::AnyInvocable<void()> task) {
    const std::lock_guard lock(queue_->mutex);
    queue_->tasks.push_back({Clock::now() + lateness_, std::move(task)});
    queue_->changed.notify_one();
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Task {
    Clock::time_point due;
    absl::AnyInvocable<void()> run;
  };
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Task> tasks;
    bool stopping = false;
  };

  static void Work(const std::shared_ptr<Queue>& queue) {
    while (true) {
      std::unique_lock lock(queue->mutex);
      queue->changed.wait(lock, [&] { return queue->stopping || !queue->tasks.empty(); });
      if (queue->tasks.empty()) return;
      Task task = std::move(queue->tasks.front());
      queue->tasks.pop_front();
      lock.unlock();
      std::this_thread::sleep_until(task.due);
      task.run();
    }
  }

  const std::chrono::nanoseconds lateness_;
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

// One file, mapped twice: the device's addresses allow no access, and the hardware's allow all.
class HiddenArena {
 public:
  HiddenArena(uint64_t id, size_t size) : file_(memfd_create("simulated-gpu", MFD_CLOEXEC)) {
    PCHECK(file_ >= 0 && ftruncate(file_, static_cast<off_t>(size)) == 0);
    range_ = {id, Map(size, PROT_NONE), size};
    revealed_ = Map(size, PROT_READ | PROT_WRITE);
    gaps_[0] = size;
  }
  HiddenArena(const HiddenArena&) = delete;
  HiddenArena& operator=(const HiddenArena&) = delete;
  ~HiddenArena() {
    munmap(range_.data, range_.size);
    munmap(revealed_, range_.size);
    close(file_);
  }

  const Device::Arena& range() const { return range_; }
  int file() const { return file_; }
  bool empty() const { return gaps_.size() == 1 && gaps_.begin()->second == range_.size; }

  bool Holds(const void* data, size_t size) const {
    return OffsetOf(data) < range_.size && size <= range_.size - OffsetOf(data);
  }
  std::byte* Reveal(const void* data) const { return revealed_ + OffsetOf(data); }

  // Null if no gap is big enough.
  std::byte* Take(size_t size) {
    const auto gap = std::ranges::find_if(gaps_, [&](auto& each) { return each.second >= size; });
    if (gap == gaps_.end()) return nullptr;
    gap->second -= size;
    std::byte* block = range_.data + gap->first + gap->second;
    if (gap->second == 0) gaps_.erase(gap);
    return block;
  }

  void Return(const void* block, size_t size) {
    auto gap = gaps_.emplace(OffsetOf(block), size).first;
    JoinWithNext(gap);
    if (gap != gaps_.begin()) JoinWithNext(std::prev(gap));
  }

 private:
  using Gaps = std::map<size_t, size_t>;  // Sizes, by offset.

  std::byte* Map(size_t size, int protection) const {
    void* data = mmap(nullptr, size, protection, MAP_SHARED, file_, 0);
    PCHECK(data != MAP_FAILED);
    return static_cast<std::byte*>(data);
  }
  size_t OffsetOf(const void* data) const {
    return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(range_.data);
  }
  void JoinWithNext(Gaps::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  const int file_;
  Device::Arena range_;
  std::byte* revealed_;
  Gaps gaps_;
};

class BoundedStaging final : public Allocator {
 public:
  explicit BoundedStaging(uint64_t limit) : limit_(limit) {}

  absl::StatusOr<StorageRef> Allocate(size_t size) override {
    WEFT_ASSIGN_OR_RETURN(StorageRef block, SystemAllocator().Allocate(size));
    if (used_->fetch_add(size) + size > limit_) {
      *used_ -= size;
      return absl::ResourceExhaustedError(
          absl::StrCat("no room for ", FormatBytes(size), " in the staging pool"));
    }
    const std::byte* data = block->data();
    return WrapStorage(data, size, Storage::Access::kWritable,
                       [block = std::move(block), used = used_, size] { *used -= size; });
  }

 private:
  const uint64_t limit_;
  const std::shared_ptr<std::atomic<uint64_t>> used_ = std::make_shared<std::atomic<uint64_t>>(0);
};

class Simulation final : public SimulatedDevice, public std::enable_shared_from_this<Simulation> {
 public:
  explicit Simulation(const Options& options)
      : options_(options),
        info_{.name = absl::StrCat("simulated:", options.index),
              .index = options.index,
              .model = "Simulated GPU"},
        staging_(options.staging_bytes),
        compute_(options.lateness),
        copies_(options.lateness) {}

  const Info& info() const override { return info_; }
  Allocator& staging() override { return staging_; }

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  absl::StatusOr<Usage> usage() const override {
    const std::lock_guard lock(mutex_);
    WEFT_RETURN_IF_ERROR(status_);
    return Usage{options_.memory_bytes, options_.memory_bytes - in_use_, in_use_};
  }

  absl::StatusOr<StorageRef> Allocate(size_t size) override {
    const std::lock_guard lock(mutex_);
    WEFT_RETURN_IF_ERROR(status_);
    const uint64_t free = options_.memory_bytes - in_use_;
    if (size > free) {
      return absl::ResourceExhaustedError(absl::StrCat(info_.name, " needs ", FormatBytes(size),
                                                       ", but has ", FormatBytes(free), " free"));
    }
    in_use_ += size;
    for (auto arena = arenas_.begin();; ++arena) {
      if (arena == arenas_.end()) {
        arena = arenas_.emplace(arena, ++last_arena_, RoundUp(Footprint(size), kArenaGrain));
      }
      if (std::byte* data = arena->Take(Footprint(size))) {
        return StorageRef(new Block(shared_from_this(), *arena, data, size));
      }
    }
  }

  void Trim() override {
    std::list<HiddenArena> empty;
    {
      const std::lock_guard lock(mutex_);
      for (auto next = arenas_.begin(); next != arenas_.end();) {
        if (const auto arena = next++; arena->empty()) empty.splice(empty.end(), arenas_, arena);
      }
    }
    const std::lock_guard lock(watchers_mutex_);
    for (const HiddenArena& arena : empty) {
      for (auto& watcher : watchers_) watcher(arena.range().id);
    }
  }

  absl::StatusOr<std::unique_ptr<Event>> Record() override {
    const std::lock_guard lock(mutex_);
    WEFT_RETURN_IF_ERROR(status_);
    return std::make_unique<Mark>(shared_from_this(), launched_);
  }

  void WhenReached(const Event& event, Done done) override {
    const uint64_t kernels = static_cast<const Mark&>(event).kernels;
    {
      const std::lock_guard lock(mutex_);
      if (finished_ < kernels) {
        waiters_.emplace(kernels, std::move(done));
        return;
      }
    }
    done(status());
  }

  void Copy(void* to, const void* from, size_t size, Direction direction, const Event* after,
            Done done) override {
    if (size == 0) return done(status());
    if (direction != Direction::kToHost) to = Reveal(to, size);
    if (direction != Direction::kToDevice) from = Reveal(from, size);
    auto copy = [self = shared_from_this(), to, from, size, done = std::move(done)]() mutable {
      const absl::Status status = self->status();
      if (status.ok()) std::memcpy(to, from, size);
      ++self->copy_count_;
      done(status);
    };
    if (after == nullptr) return copies_.Add(std::move(copy));
    WhenReached(*after, [this, copy = std::move(copy)](const absl::Status&) mutable {
      copies_.Add(std::move(copy));
    });
  }

  std::optional<Arena> FindArena(const void* data) const override {
    const std::lock_guard lock(mutex_);
    const HiddenArena* arena = Find(data, 1);
    return arena == nullptr ? std::nullopt : std::optional(arena->range());
  }

  absl::StatusOr<int> ExportDmaBuf(const Arena& range) override {
    if (!options_.has_dma_buf) return absl::UnimplementedError("this GPU exports no dma-buf");
    const std::lock_guard lock(mutex_);
    const HiddenArena* arena = Find(range.data, range.size);
    CHECK(arena != nullptr) << "that is not one of this device's arenas";
    const int copy = fcntl(arena->file(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return absl::ErrnoToStatus(errno, "exporting a dma-buf");
    return copy;
  }

  absl::Status FlushRemoteWrites() override {
    ++flush_count_;
    return status();
  }

  std::shared_ptr<void> WatchArenas(absl::AnyInvocable<void(uint64_t)> before_freeing) override {
    const std::lock_guard lock(watchers_mutex_);
    const auto watcher = watchers_.insert(watchers_.end(), std::move(before_freeing));
    return {&*watcher, [self = shared_from_this(), watcher](void*) {
              const std::lock_guard lock(self->watchers_mutex_);
              self->watchers_.erase(watcher);
            }};
  }

  void Launch(absl::AnyInvocable<void()> kernel) override {
    const std::lock_guard lock(mutex_);
    ++launched_;
    compute_.Add([self = shared_from_this(), kernel = std::move(kernel)]() mutable {
      if (self->status().ok()) kernel();
      self->FinishKernel();
    });
  }

  std::byte* Reveal(const void* data, size_t size) const override {
    const std::lock_guard lock(mutex_);
    const HiddenArena* arena = Find(data, size);
    CHECK(arena != nullptr) << size << " bytes at " << data << " are not on " << info_.name;
    return arena->Reveal(data);
  }

  void Fail(absl::Status cause) override {
    const std::lock_guard lock(mutex_);
    status_.Update(std::move(cause));
  }

  Counts counts() const override {
    const std::lock_guard lock(mutex_);
    return {copy_count_, flush_count_, arenas_.size()};
  }

 private:
  struct Mark final : Event {
    Mark(std::shared_ptr<Simulation> device, uint64_t kernels)
        : device(std::move(device)), kernels(kernels) {}
    std::shared_ptr<Simulation> device;
    uint64_t kernels;
  };

  class Block final : public Storage {
   public:
    Block(std::shared_ptr<Simulation> owner, HiddenArena& home, void* data, size_t size)
        : Storage(data, size, Access::kWritable, 0, owner.get()),
          owner_(std::move(owner)),
          home_(home) {}
    ~Block() override {
      const std::lock_guard lock(owner_->mutex_);
      home_.Return(data(), Footprint(size()));
      owner_->in_use_ -= size();
    }

   private:
    const std::shared_ptr<Simulation> owner_;
    HiddenArena& home_;
  };

  static size_t Footprint(size_t size) { return RoundUp(std::max<size_t>(size, 1), kBlockGrain); }

  // Needs the lock.
  const HiddenArena* Find(const void* data, size_t size) const {
    const auto arena =
        std::ranges::find_if(arenas_, [&](const auto& each) { return each.Holds(data, size); });
    return arena == arenas_.end() ? nullptr : &*arena;
  }

  void FinishKernel() {
    std::vector<Done> reached;
    {
      const std::lock_guard lock(mutex_);
      const auto [first, last] = waiters_.equal_range(++finished_);
      for (auto waiter = first; waiter != last; ++waiter) {
        reached.push_back(std::move(waiter->second));
      }
      waiters_.erase(first, last);
    }
    for (Done& done : reached) done(status());
  }

  const Options options_;
  const Info info_;
  BoundedStaging staging_;
  std::atomic<uint64_t> copy_count_ = 0;
  std::atomic<uint64_t> flush_count_ = 0;

  mutable std::mutex mutex_;
  absl::Status status_;
  std::list<HiddenArena> arenas_;
  uint64_t last_arena_ = 0;
  uint64_t in_use_ = 0;
  uint64_t launched_ = 0;
  uint64_t finished_ = 0;
  std::multimap<uint64_t, Done> waiters_;  // By the number of kernels that must finish first.

  std::mutex watchers_mutex_;
  std::list<absl::AnyInvocable<void(uint64_t)>> watchers_;

  // Each task keeps the device alive, so both are empty at the end.
  LateStream compute_;
  LateStream copies_;
};

}  // namespace

std::shared_ptr<SimulatedDevice> SimulatedDevice::Create(const Options& options) {
  return std::make_shared<Simulation>(options);
}

}  // namespace weft
