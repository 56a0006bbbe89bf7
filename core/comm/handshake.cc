// A Connection's way from a first contact to an open link.

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/comm/connection.h"
#include "core/comm/runtime.h"
#include "core/comm/wire.h"

namespace weft::comm {

absl::Status Connection::Unreachable(std::string_view reason) const {
  return absl::UnavailableError(
      absl::StrCat(terms_.us, " cannot reach ", terms_.them, ": ", reason));
}

absl::Status Connection::Unreachable(const absl::Status& cause) const {
  const absl::Status status = Unreachable(cause.message());
  return {absl::IsUnauthenticated(cause) ? cause.code() : status.code(), status.message()};
}

void Connection::AwaitHello(absl::Duration timeout) {
  RunAfter(timeout, [](Connection& self) {
    if (self.state_ == State::kNew) self.Finish();
  });
}

void Connection::Dial(std::shared_ptr<Owner> owner, Terms terms, std::string address, Hello hello) {
  Run([owner = std::move(owner), terms = std::move(terms), address = std::move(address),
       hello = std::move(hello)](Connection& self) mutable {
    self.owner_ = std::move(owner);
    self.terms_ = std::move(terms);
    self.dialled_address_ = std::move(address);
    self.state_ = State::kDialling;
    self.SetDeadline(self.terms_.connect_timeout);
    // The dial gives up a little sooner, because it knows better why it failed.
    self.runtime_->bootstrap().api().bootstrap()->Dial(
        self.id_, self.dialled_address_,
        absl::ToInt64Milliseconds(self.terms_.connect_timeout * 0.9),
        [weak = self.weak_from_this(), hello = std::move(hello)](const plugin::Status& status) {
          const auto connection = weak.lock();
          if (connection == nullptr) return;
          connection->Run([status = ToAbslStatus(status), hello](Connection& self) {
            self.OnDialled(status, hello);
          });
        });
  });
}

void Connection::OnDialled(const absl::Status& status, Hello hello) {
  if (!status.ok()) return Break(Unreachable(status), /*peer_listens=*/false);
  hello_ = std::move(hello);
  SendControl(gate_.Knock());
}

// The state stays as it was until the Gate is open, so that a stranger is told no Goodbye.
void Connection::OnGateMessage(Control type, std::string_view body) {
  const Gate::Step step = gate_.Hear(type, body);
  const bool calling = state_ == State::kDialling;
  if (!step.status.ok() && !calling) runtime_->NoteRefusal(id_, step.status);
  if (!step.reply.empty()) SendControl(step.reply);
  if (!step.status.ok()) {
    // A listener has no owner yet, so it only hangs up.
    Break(Annotate(step.status, absl::StrCat(terms_.us, " cannot connect to ", terms_.them)),
          /*peer_listens=*/false);
  } else if (calling && gate_.is_open()) {
    SayHello();
  }
}

void Connection::SayHello() {
  selection_ = Selection::Propose(*runtime_, terms_.transports);
  hello_.transports = selection_.ours();
  const std::string message = Encode(std::exchange(hello_, {}));
  if (message.size() > plugin::kMaxMessageSize) {
    return Break(InvalidArgument("the members' addresses take ", message.size(),
                                 " bytes, but the limit is ", plugin::kMaxMessageSize),
                 /*peer_listens=*/false);
  }
  state_ = State::kAwaitingWelcome;
  SendControl(message);
}

void Connection::OnHello(std::string_view body) {
  absl::StatusOr<Hello> hello = DecodeHello(body);
  absl::StatusOr<Admission> admission =
      hello.ok() ? runtime_->Greet(shared_from_this(), *hello) : hello.status();
  if (!admission.ok() || !admission->ended.ok()) {
    state_ = State::kLeaving;
    SendControl(admission.ok() ? Encode(Control::kGoodbye, admission->ended)
                               : Encode(Control::kRefusal, admission.status()));
    return Finish();
  }
  owner_ = std::move(admission->owner);
  terms_ = std::move(admission->terms);
  // Twice the caller's own limit, so that the caller is the one to say what went wrong.
  SetDeadline(2 * terms_.connect_timeout);
  if (owner_ == nullptr) {
    state_ = State::kParked;
    return;
  }
  selection_ = Selection::Answer(*runtime_, terms_.transports, hello->transports);
  state_ = State::kSelecting;
  SendControl(Encode(Welcome{runtime_->incarnation(), selection_.ours()}));
  TryNextTransport();
}

absl::Status Connection::OnWelcome(std::string_view body) {
  WEFT_ASSIGN_OR_RETURN(const Welcome welcome, DecodeWelcome(body));
  WEFT_RETURN_IF_ERROR(selection_.SetTheirs(welcome.transports));
  incarnation_ = welcome.incarnation;
  state_ = State::kSelecting;
  TryNextTransport();
  return absl::OkStatus();
}

void Connection::TryNextTransport() {
  runtime_->timer().Cancel(attempt_.deadline);
  attempt_ = {};
  if (!selection_.Advance(terms_.us, terms_.them)) return FinishSelection();

  const size_t position = selection_.position();
  if (selection_.has_alternative()) {
    // A transport that hangs must leave time for the others.
    const absl::Duration patience = terms_.connect_timeout / 3;
    attempt_.deadline = RunAfter(patience, [position, patience](Connection& self) {
      self.OnConnected(
          position, absl::DeadlineExceededError(absl::StrFormat("it did not connect within %.1f s",
                                                                absl::ToDoubleSeconds(patience))));
    });
  }
  const Selection::Candidate& candidate = selection_.current();
  connected_.push_back(candidate.transport);
  candidate.transport->api().Connect(
      {id_, candidate.theirs.endpoint, gate_.secret(), dialled_address_},
      [weak = weak_from_this(), position](const plugin::Status& status) {
        const auto connection = weak.lock();
        if (connection == nullptr) return;
        connection->Run([position, status = ToAbslStatus(status)](Connection& self) {
          self.OnConnected(position, status);
        });
      });
}

void Connection::OnConnected(size_t position, const absl::Status& status) {
  if (state_ != State::kSelecting || position != selection_.position() || attempt_.ours) return;
  attempt_.ours = status;
  SendControl(Encode(Control::kVerdict, status));
  if (attempt_.theirs) OnVerdict(absl::Status(*attempt_.theirs));
}

void Connection::OnVerdict(const absl::Status& verdict) {
  attempt_.theirs = verdict;
  if (!attempt_.ours) {
    // Our own try is pointless now, and might never end.
    if (!verdict.ok()) OnConnected(selection_.position(), verdict);
    return;
  }
  const absl::Status outcome = attempt_.ours->ok() ? verdict : *attempt_.ours;
  if (!outcome.ok()) Disconnect(*selection_.current().transport);
  selection_.Record(outcome);
  TryNextTransport();
}

void Connection::FinishSelection() {
  if (const Route& chosen = selection_.route(); chosen.data == nullptr) {
    return Break(Unreachable(absl::StrCat("no permitted transport connects them (",
                                          absl::StrJoin(chosen.rejected, "; "), ")")),
                 /*peer_listens=*/true);
  }
  state_ = State::kAwaitingReady;
  SayReadyIfDue();
}

void Connection::SayReadyIfDue() {
  if (state_ != State::kAwaitingReady || draining_ > 0) return;
  route_ = &routes_.emplace_back(selection_.route());
  // If the Group has ended, its Close is on the way.
  if (!opened_ && !owner_->OnRouted(shared_from_this())) return;
  routed_ = true;
  std::string ready = Encode(Control::kReady);
  Writer(ready).Put<uint64_t>(owner_->CountMessages(*this).received);
  SendControl(ready);
  if (their_ready_) Open();
}

absl::Status Connection::OnReady(std::string_view body) {
  Reader reader(body);
  their_ready_ = reader.Get<uint64_t>();
  if (!reader.ok()) return InvalidArgument("it did not say how many messages it has had");
  if (routed_ && draining_ == 0) Open();
  return absl::OkStatus();
}

void Connection::Open() {
  const uint64_t delivered = *std::exchange(their_ready_, std::nullopt);
  state_ = State::kOpen;
  runtime_->timer().Cancel(deadline_);
  link_watch_ = LinkWatch(terms_.peer_timeout);
  // Either lets go all that has queued, and the next heartbeat must not wait behind that.
  if (std::exchange(opened_, true)) {
    const absl::Status status = owner_->OnRerouted(*this, delivered);
    if (!status.ok()) return Blame(status);
    runtime_->Defer([self = shared_from_this()] { self->owner_->Probe(*self); });
  } else {
    liveness_.emplace(terms_.peer_timeout, MonotonicTime());
    beating_ = true;
    Beat();
    runtime_->Defer([self = shared_from_this()] { self->owner_->OnOpen(*self); });
  }
  RerouteIfBroken();
}

}  // namespace weft::comm
