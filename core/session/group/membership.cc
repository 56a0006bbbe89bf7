#include "core/session/group/membership.h"

#include <unistd.h>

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

// The Memberships that exit() closes, as it destroys none that is on a stack or was leaked.
class ExitList {
 public:
  // Call it after the plugins have been loaded, so that this runs before their own exit handlers.
  static void Add(const std::shared_ptr<Membership>& membership) {
    ExitList& list = Get();
    std::lock_guard lock(list.mutex_);
    std::erase_if(list.open_, [](const auto& entry) { return entry.expired(); });
    list.open_.push_back(membership);
  }

 private:
  static ExitList& Get() {
    static auto* const list = [] {
      std::atexit([] { Get().CloseAll(); });
      return new ExitList;
    }();
    return *list;
  }

  void CloseAll() {
    std::unique_lock lock(mutex_);
    const std::vector<std::weak_ptr<Membership>> open = std::exchange(open_, {});
    lock.unlock();
    for (const auto& entry : open) {
      if (const auto membership = entry.lock()) membership->Close();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Membership>> open_;
};

}  // namespace

Membership::Membership(std::unique_ptr<comm::Host> host, std::shared_ptr<Traffic> traffic)
    : process_(getpid()), traffic_(std::move(traffic)), host_(std::move(host)) {}

std::shared_ptr<Membership> Membership::Create(std::unique_ptr<comm::Host> host,
                                               std::shared_ptr<Traffic> traffic) {
  std::shared_ptr<Membership> membership(new Membership(std::move(host), std::move(traffic)),
                                         Destroy);
  ExitList::Add(membership);
  return membership;
}

void Membership::Destroy(Membership* membership) {
  if (getpid() != membership->process_) return;
  // Closing joins the threads that run callbacks, so one of them cannot do it.
  if (InGroupCallback()) return std::thread(Destroy, membership).detach();
  membership->Close();
  delete membership;
}

void Membership::DriveBriefly(absl::FunctionRef<bool()> ready) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<comm::Host> host = host_;
  lock.unlock();
  if (host != nullptr) host->DriveBriefly(ready);
}

void Membership::Close() {
  if (getpid() != process_) return;
  traffic_->Leave();
  if (InGroupCallback()) return;

  const BlockingLock closing(closing_mutex_);
  const absl::StatusOr<bool> left = WaitInterruptibly(
      kLongestClose, [this](absl::Duration slice) { return traffic_->ended().WaitFor(slice); });
  if (!left.value_or(false)) {
    traffic_->group().Close(absl::AbortedError("it stopped waiting for its last transfers"));
  }
  std::unique_lock lock(mutex_);
  std::shared_ptr<comm::Host> host = std::move(host_);
  lock.unlock();
  host.reset();
  traffic_->Dispose();
}

}  // namespace weft::internal
