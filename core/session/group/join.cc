#include "core/session/group/join.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/base/wait_hook.h"
#include "core/session/access.h"
#include "core/session/group/address.h"
#include "core/session/group/formation.h"
#include "core/session/group/notes.h"
#include "core/session/group/registrar.h"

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
    registration_.address = host->address();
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
        .names = {DescribeRank(0, master_), DescribeRank(registration_.rank, host.address())}};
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

absl::StatusOr<std::string> ReadVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value != nullptr && *value != '\0') return value;
  return InvalidArgument(name,
                         " is not set; start the program with `weft launch -n N -- COMMAND`, ",
                         "or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT");
}

absl::StatusOr<int> ReadNumber(const char* name, int least, int most) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadVariable(name));
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return number;
  return InvalidArgument(name, " is \"", text, "\", but must be a whole number from ", least,
                         " to ", most);
}

// `launchers_token` may be null.
absl::StatusOr<Group> Join(int rank, int size, const std::string& master,
                           const GroupOptions& options, const char* launchers_token) {
  WEFT_RETURN_IF_ERROR(CheckGroup(size, options));
  if (rank < 0 || rank >= size) {
    return InvalidArgument("there is no rank ", rank, " in a group of ", size);
  }
  WEFT_ASSIGN_OR_RETURN(const HostPort address, ParseAddress(master));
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
  const Registration registration{
      .rank = rank,
      .size = size,
      .patience = options.connect_timeout,
      .address = master,
      .transports = options.transports.empty() ? "every transport"
                                               : "only " + absl::StrJoin(options.transports, ", ")};
  comm::HostOptions host_options{.listen = master,
                                 .settings = access.settings,
                                 .spin = UsableCores() >= 2 * size,
                                 .patience = PatienceFor(size),
                                 .token = access.token};
  if (rank > 0) {
    WEFT_ASSIGN_OR_RETURN(const std::string own_host, OwnHostTowards(address));
    host_options.listen = own_host + ":0";
    host_options.on_invited = std::bind_front(&Seat::Take, seat);
    WEFT_ASSIGN_OR_RETURN(auto host, comm::Host::Create(std::move(host_options)));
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
  return Join(rank, size, master, options, /*launchers_token=*/nullptr);
}

absl::StatusOr<Group> JoinGroupFromEnv(const GroupOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const int size, ReadNumber("WORLD_SIZE", 1, kMaxRanks));
  WEFT_ASSIGN_OR_RETURN(const int rank, ReadNumber("RANK", 0, size - 1));
  WEFT_ASSIGN_OR_RETURN(std::string host, ReadVariable("MASTER_ADDR"));
  WEFT_ASSIGN_OR_RETURN(const int port, ReadNumber("MASTER_PORT", 1, UINT16_MAX));
  if (std::ranges::count(host, ':') == 1) {
    return InvalidArgument("MASTER_ADDR is \"", host, "\", but the port belongs in MASTER_PORT");
  }
  if (absl::StrContains(host, ':') && !host.starts_with('[')) host = absl::StrCat("[", host, "]");
  return Join(rank, size, absl::StrCat(host, ":", port), options,
              std::getenv(kLaunchTokenVariable));
}

}  // namespace weft::internal
