// A Connection's way from a broken transport to the next one.
//
//   Reroute   <->   Reroute   each names one broken transport, or repeats the other's
//   Verdict   <->   Verdict   as at first, for the transports that are left
//   Ready     <->   Ready     once the broken ones deliver no more, so that its count is final
//
// Meanwhile the Channel goes on sending, and its Backlog keeps what a broken link swallows.

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/comm/connection.h"
#include "core/comm/runtime.h"
#include "core/comm/wire.h"

namespace weft::comm {
namespace {

constexpr size_t kMaxReason = 512;

}  // namespace

void Connection::OnFailure(const LoadedTransport& transport, absl::Status cause) {
  // The report may come from inside a send, and so from a tensor's destructor, under its owner's
  // locks. The Group's callbacks must not run there.
  RunAfter(absl::ZeroDuration(), [&transport, cause = std::move(cause)](Connection& self) {
    const absl::Status lost =
        self.state_ < State::kSelecting
            ? self.Unreachable(cause)
            : absl::UnavailableError(absl::StrCat(self.terms_.them, " disconnected (",
                                                  transport.name(), ": ", cause.message(), ")"));
    if (&transport == &self.runtime_->bootstrap() || &transport == self.selection_.route().team) {
      self.Break(lost, /*peer_listens=*/false);
    } else if (self.state_ == State::kSelecting && !self.attempt_.ours &&
               &transport == self.selection_.current().transport) {
      self.OnConnected(self.selection_.position(), absl::UnavailableError(cause.message()));
    } else {
      self.OnFault(transport, cause.message(), lost);
    }
  });
}

void Connection::OnTransferFailed(const LoadedTransport& transport, std::string_view what,
                                  const plugin::Status& status, AftermathCallback done) {
  const std::shared_ptr<Connection> self = shared_from_this();
  std::string failure =
      absl::StrCat(terms_.us, " failed to ", what, " ", terms_.them, " over ", transport.name());
  // Not Run, which drops its task once the connection has closed.
  strand_.Run([this, &transport, status = ToAbslStatus(status), failure = std::move(failure),
               done = std::move(done)]() mutable {
    if (!ended_.ok()) return done({.rerouted = false, .cause = ended_});
    casualties_.push_back({&transport, failure, std::move(done)});
    OnFault(transport, status.message(), Annotate(status, failure));
  });
}

void Connection::WatchLink(bool polled) {
  if (state_ != State::kOpen || route().link == nullptr) return;
  const uint64_t sent = owner_->CountMessages(*this).sent;
  const uint64_t delivered = delivered_;
  if (link_watch_.IsCut(sent, delivered, peer_polled_.exchange(false) && polled)) {
    const LoadedTransport& link = *route().link;
    const std::string reason = absl::StrFormat("it delivered nothing for %.1f s",
                                               absl::ToDoubleSeconds(terms_.peer_timeout));
    OnFault(link, reason, Unreachable(absl::StrCat(link.name(), ": ", reason)));
  } else if (delivered == sent) {
    // Otherwise a cut would go unnoticed by a pair that only waits for a transfer.
    runtime_->Defer([self = shared_from_this()] { self->owner_->Probe(*self); });
  }
}

void Connection::OnFault(const LoadedTransport& transport, std::string_view reason,
                         const absl::Status& cause) {
  faults_.try_emplace(&transport, Fault{std::string(reason.substr(0, kMaxReason)), cause});
  RerouteIfBroken();
}

bool Connection::CanReplace(const LoadedTransport& transport) const {
  return &transport != &runtime_->bootstrap() && selection_.CanReplace(transport);
}

void Connection::RerouteIfBroken() {
  if (state_ != State::kOpen) return;  // Open comes back here.
  for (const LoadedTransport* transport : {route().team, route().data, route().link}) {
    const auto fault = faults_.find(transport);
    if (fault == faults_.end()) continue;
    if (CanReplace(*transport)) return ProposeReroute(*transport);
    return Break(fault->second.cause, /*peer_listens=*/true);
  }
  for (Casualty& casualty : std::exchange(casualties_, {})) {
    absl::Status cause = absl::UnavailableError(
        absl::StrCat(casualty.failure, ", which broke (", faults_.at(casualty.transport).reason,
                     "); they now use ", route().data->name()));
    runtime_->Defer([cause = std::move(cause), done = std::move(casualty.done)]() mutable {
      done({.rerouted = true, .cause = cause});
    });
  }
}

// The transport stays connected until the peer has answered, or it would report our Disconnect as
// the reason.
void Connection::ProposeReroute(const LoadedTransport& broken) {
  state_ = State::kAwaitingReroute;
  proposed_ = &broken;
  // If the peer is frozen, the heartbeats say so first.
  SetDeadline(terms_.peer_timeout + terms_.connect_timeout);
  std::string message = Encode(Control::kReroute);
  Writer(message).Put<uint8_t>(selection_.PositionOf(broken)).PutBytes(faults_.at(&broken).reason);
  SendControl(message);
}

absl::Status Connection::OnReroute(std::string_view body) {
  Reader reader(body);
  const LoadedTransport* theirs = transport_at(reader.Get<uint8_t>());
  const std::string_view reason = reader.GetBytes().substr(0, kMaxReason);
  const Route& old = route();
  if (!reader.ok() || theirs == nullptr || (theirs != old.data && theirs != old.link) ||
      !CanReplace(*theirs)) {
    return InvalidArgument("it asked to leave a transport that the pair cannot leave");
  }
  // If both ends noticed, both record the caller's reason.
  if (state_ == State::kOpen || theirs != proposed_ || dialled_address_.empty()) {
    faults_[theirs].reason = reason;
  }
  if (state_ == State::kOpen) ProposeReroute(*theirs);

  for (LoadedTransport* transport : {old.data, old.link == old.data ? nullptr : old.link}) {
    if (transport == theirs || transport == proposed_) Retire(*transport);
  }
  state_ = State::kSelecting;
  TryNextTransport();
  return absl::OkStatus();
}

void Connection::Retire(LoadedTransport& broken) {
  selection_.Retire(broken, absl::StrCat("it broke (", faults_.at(&broken).reason, ")"));
  std::erase(connected_, &broken);
  ++draining_;
  broken.api().Disconnect(id_, [self = shared_from_this()](const plugin::Status&) {
    // As with a report, this may come from inside a send.
    self->RunAfter(absl::ZeroDuration(), [](Connection& connection) {
      --connection.draining_;
      connection.SayReadyIfDue();
    });
  });
}

void Connection::FailCasualties(const absl::Status& cause) {
  ended_.Update(cause);
  for (Casualty& casualty : std::exchange(casualties_, {})) {
    casualty.done({.rerouted = false, .cause = ended_});
  }
}

}  // namespace weft::comm
