#include "core/session/group/formation.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/base/wait_hook.h"
#include "core/session/access.h"
#include "core/session/group/group_state.h"
#include "core/session/group/membership.h"

namespace weft::internal {

absl::Status CheckGroup(int size, const GroupOptions& options) {
  if (size < 1 || size > kMaxRanks) {
    return InvalidArgument("a group has 1 to ", kMaxRanks, " ranks, not ", size);
  }
  if (std::min({options.connect_timeout, options.peer_timeout, options.timeout}) <
      absl::Milliseconds(1)) {
    return InvalidArgument("connect_timeout, peer_timeout and timeout must be at least 1ms");
  }
  return absl::OkStatus();
}

absl::Duration PatienceFor(int size) {
  // Long enough to outlast a peer's page faults.
  return UsableCores() >= size ? absl::Milliseconds(1) : absl::ZeroDuration();
}

std::string DescribeRank(int rank, std::string_view address) {
  return absl::StrCat("rank ", rank, " (", address, ")");
}

comm::GroupOptions Invitation(const std::vector<std::string>& addresses,
                              const GroupOptions& options) {
  // A rank's arrays are never in exportable memory, so a trip saved is worth a few more copies.
  constexpr size_t kInlineBytes = size_t{16} * 1024;
  comm::GroupOptions invitation{.addresses = {addresses.begin(), addresses.end() - 1},
                                .transports = options.transports,
                                .inline_bytes = kInlineBytes,
                                .connect_timeout = options.connect_timeout,
                                .peer_timeout = options.peer_timeout,
                                .may_leave = true};
  for (int rank = 0; rank < std::ssize(addresses); ++rank) {
    invitation.names.push_back(DescribeRank(rank, addresses[rank]));
  }
  return invitation;
}

Seat::Seat(int rank, int size, GroupOptions options)
    : rank_(rank), size_(size), options_(std::move(options)) {}

std::shared_ptr<comm::GroupHandler> Seat::Take(std::shared_ptr<comm::Group> group) {
  const bool fits = group->options().may_leave && group->rank() == rank_ && group->size() == size_;
  auto traffic = fits ? std::make_shared<Traffic>(group, options_) : nullptr;
  std::unique_lock lock(mutex_);
  if (!fits || !promise_.is_pending()) {
    lock.unlock();
    group->Close(absl::FailedPreconditionError(absl::StrCat(
        "it is rank ", rank_, " of a group of ", size_, ", and is not waiting to be invited")));
    return nullptr;
  }
  traffic_ = traffic;
  Promise<> promise = std::move(promise_);
  lock.unlock();
  traffic->connected().OnReady(std::move(promise));
  return traffic;
}

std::shared_ptr<Traffic> Seat::traffic() {
  std::lock_guard lock(mutex_);
  return traffic_;
}

void Seat::Fail(const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  Promise<> promise = std::move(promise_);
  lock.unlock();
  if (promise.is_pending()) promise.Set(cause);
}

void Seat::Form(comm::Host& host, comm::GroupOptions invitation) {
  host.FormGroup(std::move(invitation), std::bind_front(&Seat::Take, shared_from_this()))
      .OnReady([self = shared_from_this()](const auto& group) {
        if (!group.ok()) self->Fail(group.status());
      });
}

absl::Status Seat::Await() {
  // Each dial has a deadline of its own, and says more. This is for a dial that never comes.
  const absl::StatusOr<bool> settled =
      WaitInterruptibly(3 * options_.connect_timeout,
                        [this](absl::Duration slice) { return settled_.WaitFor(slice); });
  WEFT_RETURN_IF_ERROR(settled.status());
  if (*settled) return settled_.Await();
  return absl::DeadlineExceededError(
      absl::StrCat("the other ranks did not all connect to rank ", rank_));
}

Group Seat::MakeGroup(std::unique_ptr<comm::Host> host) {
  return GroupState::OfAllRanks(Membership::Create(std::move(host), traffic()));
}

absl::StatusOr<std::vector<Group>> FormLocalGroup(int size, const GroupOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckGroup(size, options));
  const BlockingScope scope;
  // Other transports find their peers by the addresses that were dialled.
  const bool needs_ports = std::ranges::any_of(options.transports, [](const std::string& name) {
    return name != "inproc" && name != "shm" && name != "tcp";
  });
  std::map<std::string, std::string> settings = options.settings;
  if (needs_ports) WEFT_RETURN_IF_ERROR(AddTlsFiles(options.credentials, settings));
  const std::string token = needs_ports ? MakeToken() : "";
  std::vector<std::shared_ptr<Seat>> seats;
  std::vector<std::unique_ptr<comm::Host>> hosts;
  std::vector<std::string> addresses;
  for (int rank = 0; rank < size; ++rank) {
    seats.push_back(std::make_shared<Seat>(rank, size, options));
    WEFT_ASSIGN_OR_RETURN(
        hosts.emplace_back(),
        comm::Host::Create({.bootstrap = needs_ports ? "grpc" : "inproc",
                            .listen = needs_ports ? "127.0.0.1:0" : "thread",
                            .settings = settings,
                            .spin = UsableCores() >= 2 * size,
                            .patience = PatienceFor(size),
                            .on_invited = std::bind_front(&Seat::Take, seats.back()),
                            .token = token}));
    addresses.push_back(hosts.back()->address());
  }
  seats.back()->Form(*hosts.back(), Invitation(addresses, options));

  // The last comes first, as only it knows if no invitation has gone out.
  for (int rank = size - 1; rank >= 0; --rank) WEFT_RETURN_IF_ERROR(seats[rank]->Await());
  std::vector<Group> groups;
  for (int rank = 0; rank < size; ++rank) {
    groups.push_back(seats[rank]->MakeGroup(std::move(hosts[rank])));
  }
  return groups;
}

}  // namespace weft::internal
