// What an Epoch has to do with its workers beyond operations: it says who it is, and lets one that
// drains go.

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/session/client/epoch.h"

namespace weft::internal {

void Epoch::Introduce() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  std::random_device random;
  protocol::Request request;
  protocol::Introduction& introduction = *request.mutable_introduction();
  introduction.set_id(std::uniform_int_distribution<uint64_t>()(random));
  introduction.set_name(
      absl::StrCat(program_invocation_short_name, " (pid ", getpid(), " on ", host.data(), ")"));
  for (const int worker : AllWorkers()) Notify(worker, request);
}

absl::Status Epoch::refusal() {
  const std::lock_guard lock(mutex_);
  return refusal_;
}

void Epoch::OnDraining(int worker, absl::Status refusal) {
  Lock lock(mutex_);
  // The first worker's going ends the Group, which lets any other go too.
  if (!refusal_.ok()) return;
  refusal_ = std::move(refusal);
  draining_worker_ = worker;
  admission_changed_.notify_all();
  lock.unlock();
  LetWorkerGoIfIdle();
}

void Epoch::LetWorkerGoIfIdle() {
  if (draining_worker_ == kNobody) return;
  Lock lock(mutex_);
  if (!pending_.empty() || holds_ > 0) return;
  const int worker = draining_worker_.exchange(kNobody);
  lock.unlock();
  if (worker == kNobody) return;
  protocol::Request request;
  request.set_drained(true);
  Notify(worker, request);
}

}  // namespace weft::internal
