#include "core/session/group/membership.h"

#include <atomic>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/wait_hook.h"

namespace weft::internal {
namespace {

// Heartbeats catch a peer that is dead or frozen. This is for one whose transfers never end.
constexpr absl::Duration kLongestClose = absl::Minutes(2);

// The Memberships that exit() closes, as it destroys none that is on a stack or was leaked. It owns
// each until that has closed, so exit() also waits for one that another thread is closing.
class ExitList {
 public:
  // A fork gets a list of its own, as its parent's may have been locked.
  static ExitList& Get() {
    static std::atomic<ExitList*> current = nullptr;
    ExitList* list = current;
    while (list == nullptr || list->origin_.is_inherited()) {
      std::unique_ptr<ExitList> fresh(new ExitList(list));
      if (current.compare_exchange_strong(list, fresh.get())) return *fresh.release();
    }
    return *list;
  }

  void Add(std::shared_ptr<Membership> membership) {
    // Handlers run in reverse, and this must precede those of the plugins that were just loaded.
    std::atexit([] { Get().CloseAll(); });
    std::lock_guard lock(mutex_);
    open_.push_back(std::move(membership));
  }

  void Remove(const std::shared_ptr<Membership>& membership) {
    std::lock_guard lock(mutex_);
    std::erase(open_, membership);
  }

 private:
  explicit ExitList(const ExitList* inherited) : inherited_(inherited) {}

  void CloseAll() {
    std::unique_lock lock(mutex_);
    const std::vector<std::shared_ptr<Membership>> open = open_;
    lock.unlock();
    for (const auto& membership : open) membership->Close();
  }

  const Origin origin_;
  [[maybe_unused]] const ExitList* const inherited_;  // So that a leak checker can reach it.
  std::mutex mutex_;
  std::vector<std::shared_ptr<Membership>> open_;
};

void OnLastHandle(const std::shared_ptr<Membership>& membership) {
  if (membership->origin().is_inherited()) return;
  // Closing joins the threads that run callbacks, so one of them cannot do it.
  if (InGroupCallback()) return std::thread(OnLastHandle, membership).detach();
  membership->Close();
  ExitList::Get().Remove(membership);
}

}  // namespace

Membership::Membership(std::unique_ptr<comm::Host> host, std::shared_ptr<Traffic> traffic)
    : traffic_(std::move(traffic)), host_(std::move(host)) {}

std::shared_ptr<Membership> Membership::Create(std::unique_ptr<comm::Host> host,
                                               std::shared_ptr<Traffic> traffic) {
  const std::shared_ptr<Membership> owner(new Membership(std::move(host), std::move(traffic)));
  ExitList::Get().Add(owner);
  return {owner.get(), [owner](Membership*) { OnLastHandle(owner); }};
}

void Membership::Close() {
  if (origin_.is_inherited()) return;
  traffic_->Leave();
  if (InGroupCallback()) return;

  const BlockingLock closing(closing_mutex_);
  const absl::StatusOr<bool> left = WaitInterruptibly(
      kLongestClose, [this](absl::Duration slice) { return traffic_->ended().WaitFor(slice); });
  if (!left.value_or(false)) {
    traffic_->group().Close(absl::AbortedError("it stopped waiting for its last transfers"));
  }
  host_.reset();
  traffic_->Dispose();
}

}  // namespace weft::internal
