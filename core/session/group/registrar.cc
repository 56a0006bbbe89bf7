#include "core/session/group/registrar.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/wait_hook.h"
#include "core/session/group/notes.h"

namespace weft::internal {
namespace {

// How often rank 0 looks at its deadline, which any call may bring forward.
constexpr absl::Duration kTick = absl::Milliseconds(20);
constexpr int kCaller = 1;  // Its rank in the call.

}  // namespace

std::string Registration::Encode() const {
  return EncodeNote({absl::StrCat(rank), absl::StrCat(size), absl::FormatDuration(patience),
                     address, transports});
}

std::optional<Registration> Registration::Decode(std::string_view message) {
  const Note note = DecodeNote(message, 5);
  if (note.empty()) return std::nullopt;
  Registration result{.address = note[3], .transports = note[4]};
  if (!absl::SimpleAtoi(note[0], &result.rank) || !absl::SimpleAtoi(note[1], &result.size) ||
      !absl::ParseDuration(note[2], &result.patience) || result.rank < 1 ||
      result.rank >= result.size || result.address.empty()) {
    return std::nullopt;
  }
  return result;
}

class Registrar::Call final : public comm::GroupHandler {
 public:
  Call(std::shared_ptr<Registrar> registrar, std::shared_ptr<comm::Group> group)
      : registrar_(std::move(registrar)), group_(std::move(group)) {}

  void OnMessage(int /*from*/, std::string_view message) override {
    const std::optional<Registration> registration = Registration::Decode(message);
    if (registration) return registrar_->OnRegistration(group_, *registration);
    group_->Close(InvalidArgument("it is rank 0 of a group, and not a worker"));
  }

  // A rank that gives up takes the others with it. A stranger does not.
  void OnEnd(const absl::Status& cause) override {
    std::unique_lock lock(registrar_->mutex_);
    const bool registered = std::ranges::count(registrar_->calls_, group_) > 0;
    lock.unlock();
    // Once the Group exists, calls end because their ranks have joined.
    if (registered && registrar_->seat_->traffic() == nullptr) registrar_->Fail(cause);
  }

 private:
  const std::shared_ptr<Registrar> registrar_;
  const std::shared_ptr<comm::Group> group_;
};

Registrar::Registrar(Registration own, std::shared_ptr<Seat> seat)
    : own_(std::move(own)),
      seat_(std::move(seat)),
      deadline_(absl::Now() + own_.patience),
      addresses_(own_.size),
      calls_(own_.size),
      missing_(own_.size - 1) {
  addresses_[0] = own_.address;
}

std::shared_ptr<comm::GroupHandler> Registrar::OnInvited(std::shared_ptr<comm::Group> group) {
  if (group->options().may_leave) return seat_->Take(std::move(group));
  return std::make_shared<Call>(shared_from_this(), std::move(group));
}

absl::Status Registrar::FindConflict(const Registration& registration) const {
  const std::string who = DescribeRank(registration.rank, registration.address);
  if (registration.size != own_.size) {
    return InvalidArgument(who, " was told that the group has ", registration.size,
                           " ranks, but rank 0 that it has ", own_.size);
  }
  if (const std::string& first = addresses_[registration.rank]; !first.empty()) {
    return InvalidArgument("two processes are rank ", registration.rank, ", at ", first, " and ",
                           registration.address, "; give each its own rank");
  }
  if (registration.transports != own_.transports) {
    return InvalidArgument(who, " allows ", registration.transports, ", but rank 0 allows ",
                           own_.transports, "; give every rank the same list");
  }
  return absl::OkStatus();
}

void Registrar::OnRegistration(const std::shared_ptr<comm::Group>& call,
                               const Registration& registration) {
  std::unique_lock lock(mutex_);
  if (missing_ == 0) {
    lock.unlock();
    return TurnAway(call, registration);
  }
  if (const absl::Status error = failure_.ok() ? FindConflict(registration) : failure_;
      !error.ok()) {
    lock.unlock();
    call->Close(error);
    return Fail(error);
  }
  addresses_[registration.rank] = registration.address;
  calls_[registration.rank] = call;
  deadline_ = std::min(deadline_, absl::Now() + registration.patience);
  const std::shared_ptr<comm::Group> last = --missing_ == 0 ? calls_.back() : nullptr;
  lock.unlock();
  call->Post(kCaller, "");
  // Nothing changes the addresses any more.
  if (last != nullptr) last->Post(kCaller, EncodeNote(addresses_));
}

void Registrar::TurnAway(const std::shared_ptr<comm::Group>& call,
                         const Registration& registration) {
  std::unique_lock lock(mutex_);
  const absl::Status conflict = FindConflict(registration);
  lock.unlock();
  const std::shared_ptr<Traffic> traffic = seat_->traffic();
  if (traffic == nullptr || registration.rank >= own_.size) return call->Close(conflict);
  // A rank that has left may be calling about the next Group, which rank 0 has yet to start.
  traffic->group().Connect(registration.rank, [call, conflict](const absl::Status& is_member) {
    call->Close(is_member.ok() ? conflict : absl::AlreadyExistsError("it is in an earlier group"));
  });
}

void Registrar::Fail(const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return;
  failure_ = cause;
  const std::vector<std::shared_ptr<comm::Group>> calls = calls_;
  lock.unlock();
  for (const auto& call : calls) {
    if (call != nullptr) call->Close(cause);
  }
  seat_->Fail(cause);
}

absl::Status Registrar::AwaitCalls() {
  std::vector<int> absent;
  const auto wait = [&](absl::Duration slice) {
    if (seat_->settled().WaitFor(std::min(slice, kTick))) return true;
    std::lock_guard lock(mutex_);
    if (absl::Now() < deadline_) return missing_ == 0;
    for (int rank = 0; rank < own_.size; ++rank) {
      if (addresses_[rank].empty()) absent.push_back(rank);
    }
    return true;
  };
  WEFT_RETURN_IF_ERROR(WaitInterruptibly(absl::InfiniteDuration(), wait).status());
  if (absent.empty()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(
      absent.size() == 1 ? "rank " : "ranks ", absl::StrJoin(absent, ", "), " of ", own_.size,
      " did not join within the connect timeout; start every rank, with the master address ",
      own_.address));
}

absl::Status Registrar::Await() {
  absl::Status status = AwaitCalls();
  if (status.ok()) status = seat_->Await();
  if (!status.ok()) Fail(status);
  return status;
}

}  // namespace weft::internal
