#include "core/comm/connection.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/comm/runtime.h"
#include "core/comm/wire.h"

namespace weft::comm {
namespace {

// How long a parting member waits for a peer that does not answer its Goodbye.
constexpr absl::Duration kLinger = absl::Seconds(1);
// A twin message may be as long as a control message, which must also hold its header.
constexpr size_t kTwinPartSize = plugin::kMaxMessageSize - 16;

}  // namespace

Connection::Connection(std::shared_ptr<Runtime> runtime, plugin::PeerId id)
    : runtime_(std::move(runtime)), id_(id), gate_(runtime_->options().token) {}

void Connection::Run(Task task) {
  const std::shared_ptr<Connection> self = shared_from_this();
  strand_.Run([this, task = std::move(task)]() mutable {
    if (state_ != State::kClosed) task(*this);
  });
}

Timer::Id Connection::RunAfter(absl::Duration delay, Task task) {
  return runtime_->timer().After(delay,
                                 [weak = weak_from_this(), task = std::move(task)]() mutable {
                                   if (const auto self = weak.lock()) self->Run(std::move(task));
                                 });
}

void Connection::SendControl(std::string_view message) {
  runtime_->bootstrap().api().bootstrap()->SendControl(id_, message);
}

void Connection::SendFrames(LoadedTransport* link, std::string_view frames) {
  if (link != nullptr) {
    link->api().link()->SendMessage(id_, frames);
  } else {
    SendControl(Encode(Control::kFrames, frames));
  }
}

void Connection::SendFormed(const std::vector<uint64_t>& incarnations) {
  SendControl(EncodeFormed(incarnations));
}

void Connection::OnFrames(const LoadedTransport* link, std::string_view frames) {
  const absl::Status status = routed_ && link == route().link
                                  ? owner_->OnFrames(shared_from_this(), frames)
                                  : InvalidArgument("it used a link that was not agreed");
  if (!status.ok()) Run([status](Connection& self) { self.Blame(status); });
}

void Connection::OnControlMessage(std::string_view message) {
  heard_ns_ = absl::ToInt64Nanoseconds(MonotonicTime());
  const auto type = static_cast<Control>(message.empty() ? 0 : message.front());
  const std::string_view body = message.substr(message.empty() ? 0 : 1);
  if (type == Control::kHeartbeat) return OnHeartbeat(body);
  if (type == Control::kFrames) return OnFrames(nullptr, body);
  Run([type, body = std::string(body)](Connection& self) {
    if (const absl::Status status = self.Handle(type, body); !status.ok()) self.Blame(status);
  });
}

absl::Status Connection::Handle(Control type, std::string_view body) {
  const bool greeted = state_ >= State::kSelecting;
  if (!gate_.is_open()) {
    OnGateMessage(type, body);
  } else if (type == Control::kGoodbye) {
    const absl::Status cause = DecodeStatus(body);
    if (cause.ok()) return InvalidArgument("it left without a cause");
    Break(cause, /*peer_listens=*/false);
  } else if (type == Control::kTwin && greeted) {
    return OnTwinMessage(body);
  } else if (state_ == State::kLeaving) {
    // It was sent before the peer heard that we are leaving.
  } else if (type == Control::kHello && state_ == State::kNew) {
    OnHello(body);
  } else if (type == Control::kRefusal && state_ == State::kAwaitingWelcome) {
    const absl::Status reason = DecodeStatus(body);
    if (reason.ok()) return InvalidArgument("it refused without a reason");
    Break(Annotate(reason, absl::StrCat(terms_.them, " refused ", terms_.us)),
          /*peer_listens=*/false);
  } else if (type == Control::kWelcome && state_ == State::kAwaitingWelcome) {
    return OnWelcome(body);
  } else if (type == Control::kVerdict && state_ == State::kSelecting && !attempt_.theirs) {
    OnVerdict(DecodeStatus(body));
  } else if (type == Control::kReady && state_ == State::kAwaitingReady && !their_ready_) {
    return OnReady(body);
  } else if (type == Control::kReroute &&
             (state_ == State::kOpen || state_ == State::kAwaitingReroute)) {
    return OnReroute(body);
  } else if (type == Control::kFormed && opened_) {
    WEFT_ASSIGN_OR_RETURN(std::vector<uint64_t> incarnations, DecodeFormed(body));
    return owner_->OnFormed(*this, std::move(incarnations));
  } else {
    return InvalidArgument("it sent a control message of type ", static_cast<int>(type),
                           " out of turn");
  }
  return absl::OkStatus();
}

void Connection::SendToTwin(const LoadedTransport& transport, std::string_view message) {
  Run([transport = &transport, message = std::string(message)](Connection& self) {
    const auto& candidates = self.selection_.candidates();
    const auto candidate =
        std::ranges::find(candidates, transport, &Selection::Candidate::transport);
    if (candidate == candidates.end()) return;
    std::string_view rest = message;
    do {
      const std::string_view part = rest.substr(0, kTwinPartSize);
      rest.remove_prefix(part.size());
      std::string encoded = Encode(Control::kTwin);
      Writer writer(encoded);
      writer.Put<uint8_t>(candidate - candidates.begin()).Put<bool>(rest.empty()).PutBytes(part);
      self.SendControl(encoded);
    } while (!rest.empty());
  });
}

absl::Status Connection::OnTwinMessage(std::string_view body) {
  Reader reader(body);
  const size_t position = reader.Get<uint8_t>();
  const bool last = reader.GetFlag();
  twin_message_.append(reader.GetBytes());
  if (!reader.ok() || position >= selection_.candidates().size() ||
      twin_message_.size() > plugin::kMaxMessageSize) {
    twin_message_.clear();
    return InvalidArgument("it sent a malformed message for a transport");
  }
  if (!last) return absl::OkStatus();
  const std::string message = std::exchange(twin_message_, {});
  // A transport that was rejected may still have had messages on their way.
  LoadedTransport* transport = selection_.candidates()[position].transport;
  if (std::ranges::find(connected_, transport) != connected_.end()) {
    transport->api().OnTwinMessage(id_, message);
  }
  return absl::OkStatus();
}

void Connection::Beat() {
  if (!beating_) return;
  // Only the host can tell whether a link that it polls is cut, or merely unattended.
  const bool watched = route().link != nullptr && route().link->api().polling() != nullptr;
  const uint64_t polls = watched ? runtime_->poller().Prod() : polls_;
  const bool polled = std::exchange(polls_, polls) != polls;
  std::string heartbeat = Encode(Control::kHeartbeat);
  Writer(heartbeat).Put<uint64_t>(owner_->CountMessages(*this).received).Put<bool>(polled);
  SendControl(heartbeat);

  const absl::Duration heard = absl::Nanoseconds(heard_ns_.load());
  const absl::Duration now = MonotonicTime();
  if (liveness_->IsLost(now, heard)) {
    const absl::Status cause = absl::UnavailableError(absl::StrFormat(
        "%s stopped answering %.1f s ago", terms_.them, absl::ToDoubleSeconds(now - heard)));
    return Run([cause](Connection& self) { self.Break(cause, /*peer_listens=*/false); });
  }
  if (watched) Run([polled](Connection& self) { self.WatchLink(polled); });
  runtime_->timer().After(liveness_->interval(), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Beat();
  });
}

void Connection::OnHeartbeat(std::string_view body) {
  Reader reader(body);
  delivered_ = reader.Get<uint64_t>();
  if (reader.GetFlag()) peer_polled_ = true;
}

void Connection::SetDeadline(absl::Duration delay) {
  runtime_->timer().Cancel(deadline_);
  deadline_ = RunAfter(delay, &Connection::OnDeadline);
}

void Connection::OnDeadline() {
  // A deadline that was cancelled or moved may already have been on its way.
  if (state_ == State::kOpen || std::chrono::steady_clock::now() < deadline_.first) return;
  const std::string what = state_ == State::kSelecting
                               ? selection_.current().ours.name + " did not connect"
                               : "it did not answer";
  const absl::Duration allowed =
      terms_.connect_timeout + (opened_ ? terms_.peer_timeout : absl::ZeroDuration());
  Break(Unreachable(absl::StrCat(what, " within ", absl::FormatDuration(allowed))),
        /*peer_listens=*/false);
}

void Connection::Blame(const absl::Status& violation) {
  const std::string who = owner_ ? terms_.them : "the caller";
  Break(absl::InternalError(absl::StrCat(who, " broke the protocol: ", violation.message())),
        /*peer_listens=*/owner_ != nullptr);
}

void Connection::Break(const absl::Status& cause, bool peer_listens) {
  Leave(owner_ ? owner_->OnBroken(*this, cause) : cause, peer_listens);
}

void Connection::Close(absl::Status cause) {
  Run([cause = std::move(cause)](Connection& self) { self.Leave(cause, /*peer_listens=*/true); });
}

void Connection::Drop() { Run(&Connection::Finish); }

void Connection::Leave(const absl::Status& cause, bool peer_listens) {
  if (state_ == State::kNew || state_ == State::kDialling) return Finish();
  if (std::exchange(state_, State::kLeaving) != State::kLeaving) {
    beating_ = false;
    SendControl(Encode(Control::kGoodbye, cause));
    SetDeadline(kLinger);
    FailCasualties(cause);
  }
  if (!peer_listens) Finish();
}

void Connection::Disconnect(LoadedTransport& transport) {
  std::erase(connected_, &transport);
  transport.api().Disconnect(id_, [self = shared_from_this()](const plugin::Status&) {});
}

void Connection::Finish() {
  state_ = State::kClosed;
  beating_ = false;
  runtime_->timer().Cancel(deadline_);
  runtime_->timer().Cancel(attempt_.deadline);
  while (!connected_.empty()) Disconnect(*connected_.back());
  runtime_->bootstrap().api().bootstrap()->HangUp(id_);
  runtime_->Remove(id_);
  FailCasualties(absl::CancelledError("the connection was dropped"));
}

}  // namespace weft::comm
