#include "core/session/group/join.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/base/wait_hook.h"
#include "core/session/access.h"
#include "core/session/group/address.h"
#include "core/session/group/formation.h"
#include "core/session/group/notes.h"
#include "core/session/group/registrar.h"
#include "core/session/launcher/machine.h"

namespace weft::internal {
namespace {

constexpr absl::Duration kRedialAfter = absl::Milliseconds(100);

// Hears rank 0's answer to a Registration: the ranks' addresses, or the call's end.
class Answer final : public comm::GroupHandler {
 public:
  const Future<std::string>& future() const { return future_; }
  bool accepted() const { return accepted_; }
  void Set(absl::StatusOr<std::string> answer) {
    if (!answered_.exchange(true)) promise_.Set(std::move(answer));
  }

  void OnMessage(int /*from*/, std::string_view message) override {
    accepted_ = true;
    if (!message.empty()) Set(std::string(message));
  }
  void OnEnd(const absl::Status& cause) override { Set(cause); }

 private:
  std::atomic<bool> accepted_ = false;
  std::atomic<bool> answered_ = false;
  Promise<std::string> promise_;
  const Future<std::string> future_ = promise_.future();
};

// The way of a rank other than 0 into its Group.
class Caller {
 public:
  Caller(Registration registration, std::string master, const GroupOptions& options,
         std::shared_ptr<Seat> seat)
      : registration_(std::move(registration)),
        master_(std::move(master)),
        options_(options),
        seat_(std::move(seat)),
        deadline_(absl::Now() + options.connect_timeout) {}

  absl::StatusOr<Group> Join(std::unique_ptr<comm::Host> host) {
    absl::Status status = CallUntilFree(*host);
    if (status.ok()) status = seat_->Await();
    if (call_ != nullptr) call_->Close(status);
    WEFT_RETURN_IF_ERROR(status);
    return seat_->MakeGroup(std::move(host));
  }

 private:
  // Rank 0 may still be in the Group before this one, or hang up because it is closing that.
  absl::Status CallUntilFree(comm::Host& host) {
    const auto sleep = [](absl::Duration slice) {
      absl::SleepFor(slice);
      return false;
    };
    while (true) {
      const absl::Time start = absl::Now();
      const auto answer = std::make_shared<Answer>();
      absl::Status status = Call(host, answer);
      const bool busy =
          absl::IsAlreadyExists(status) || (absl::IsUnavailable(status) && !answer->accepted());
      const absl::Duration took = absl::Now() - start;
      if (!busy || absl::Now() + kRedialAfter + took > deadline_) return status;
      WEFT_RETURN_IF_ERROR(WaitInterruptibly(kRedialAfter, sleep).status());
    }
  }

  // Registers, and returns once this rank has its invitation.
  absl::Status Call(comm::Host& host, const std::shared_ptr<Answer>& answer) {
    const comm::GroupOptions pair{
        .addresses = {master_},
        .transports = {"grpc"},
        .connect_timeout = std::max(deadline_ - absl::Now(), kRedialAfter),
        .peer_timeout = options_.peer_timeout,
        .names = {DescribeRank(0, master_),
                  DescribeRank(registration_.rank, registration_.address)}};
    WEFT_ASSIGN_OR_RETURN(call_, host.FormGroup(pair, [answer](auto) { return answer; }).Await());
    registration_.patience = deadline_ - absl::Now();
    call_->Post(/*rank=*/0, registration_.Encode());

    // Rank 0 keeps to this rank's deadline, and can say who is missing.
    seat_->settled().OnReady([answer](const absl::Status&) { answer->Set(""); });
    const absl::StatusOr<std::string> addresses = answer->future().Await();
    if (seat_->traffic() != nullptr && answer->future().is_ready()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(addresses.status());
    const Note note = DecodeNote(*addresses, registration_.size);
    if (note.empty()) return absl::InternalError("rank 0 sent a malformed list of ranks");
    seat_->Form(host, Invitation(note, options_));
    return absl::OkStatus();
  }

  Registration registration_;
  const std::string master_;
  const GroupOptions& options_;
  const std::shared_ptr<Seat> seat_;
  const absl::Time deadline_;
  std::shared_ptr<comm::Group> call_;
};

// `launchers_token` may be null.
absl::StatusOr<Group> Join(const Placement& place, const GroupOptions& options,
                           const char* launchers_token) {
  const int rank = place.rank;
  const int size = place.size;
  const HostPort& address = place.master;
  const std::string master = absl::StrCat(address.host, ":", address.port);
  WEFT_RETURN_IF_ERROR(CheckGroup(size, options));
  if (rank < 0 || rank >= size) {
    return InvalidArgument("there is no rank ", rank, " in a group of ", size);
  }
  if (address.port == 0) return InvalidArgument("the master address needs a port other than 0");
  WEFT_ASSIGN_OR_RETURN(Access access, Access::Resolve(options.credentials, options.settings));
  // Only this machine's ranks have the launcher's.
  if (access.token.empty() && launchers_token != nullptr && address.is_loopback()) {
    access.token = launchers_token;
  }
  if (!address.is_loopback() && !access.is_guarded() && !options.insecure) {
    return InvalidArgument("refusing to join at ", master,
                           ", which is not a loopback address: anyone who can reach the ranks "
                           "could take part. ",
                           kWaysBeyondLoopback);
  }
  if (size == 1) {
    WEFT_ASSIGN_OR_RETURN(std::vector<Group> alone, FormLocalGroup(1, options));
    return std::move(alone[0]);
  }

  const BlockingScope scope;
  const auto seat = std::make_shared<Seat>(rank, size, options);
  Registration registration{.rank = rank,
                            .size = size,
                            .patience = options.connect_timeout,
                            .address = master,
                            .transports = options.transports.empty()
                                              ? "every transport"
                                              : "only " + absl::StrJoin(options.transports, ", ")};
  WEFT_ASSIGN_OR_RETURN(const OwnHost own, FindOwnHost(place, options.connect_timeout));
  const int neighbours = RanksOnOwnCpus(place, AffinityOf(), AffinityOf(getppid()));
  comm::HostOptions host_options{
      .listen = absl::StrCat(own.listen, ":", rank == 0 ? address.port : 0),
      .settings = access.settings,
      .spin = UsableCores() >= 2 * neighbours,
      .patience = PatienceFor(neighbours),
      .token = access.token};
  if (rank > 0) {
    host_options.on_invited = std::bind_front(&Seat::Take, seat);
    WEFT_ASSIGN_OR_RETURN(auto host, comm::Host::Create(std::move(host_options)));
    registration.address = own.AddressOf(host->address());
    return Caller(registration, master, options, seat).Join(std::move(host));
  }

  const auto registrar = std::make_shared<Registrar>(registration, seat);
  host_options.on_invited = std::bind_front(&Registrar::OnInvited, registrar);
  auto host = comm::Host::Create(std::move(host_options));
  if (absl::IsUnavailable(host.status())) {
    return Annotate(host.status(), "only one process may be rank 0, on the master's machine");
  }
  WEFT_RETURN_IF_ERROR(host.status());
  WEFT_RETURN_IF_ERROR(registrar->Await());
  return seat->MakeGroup(*std::move(host));
}

}  // namespace

absl::StatusOr<Group> JoinGroup(int rank, int size, const std::string& master,
                                const GroupOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const HostPort address, ParseAddress(master));
  return Join({.rank = rank, .size = size, .master = address}, options,
              /*launchers_token=*/nullptr);
}

absl::StatusOr<Group> JoinGroupFromEnv(const GroupOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Placement place, FindPlacement());
  return JoinLaunchedGroup(place, options);
}

absl::StatusOr<Group> JoinLaunchedGroup(const Placement& place, const GroupOptions& options) {
  absl::StatusOr<Group> group = Join(place, options, std::getenv(kLaunchTokenVariable));
  const absl::Status& status = group.status();
  if (place.advice.empty() || !(absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status))) {
    return group;
  }
  return absl::Status(status.code(), absl::StrCat(status.message(), " (", place.advice, ")"));
}

}  // namespace weft::internal
