#include "plugins/gdr/connection.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {
namespace {

// Twin messages, which are sent only while connecting.
constexpr std::string_view kInvitation = "invitation:";
constexpr std::string_view kFailed = "failed:";

constexpr uint64_t kWordsBytes = 16 * kKiB;
constexpr uint64_t kLargestMtu = 4 * kKiB;
constexpr int kBatch = 32;
// Silence is counted in ticks, not read off a clock, so that a pause of our own is not the peer's.
constexpr int kTicksPerTimeout = 16;

}  // namespace

Connection::Connection(const Services& services, PeerId peer, std::string secret, Twin twin,
                       StatusCallback done)
    : services_(services),
      peer_(peer),
      twin_(std::move(twin)),
      dials_(std::pair(services.self.mtu, services.self.instance) <
             std::pair(twin_.mtu, twin_.instance)),
      depth_(std::min(services.self.queue_depth, twin_.queue_depth)),
      connected_(std::move(done)),
      errands_(services.environment, services.loop),
      link_queue_(kLinkWork, depth_, Messenger::kFragmentSize,
                  std::bind_front(&Connection::Check, this)),
      bulk_queue_(kBulkWork, depth_,
                  std::min(services.self.max_message_bytes, twin_.max_message_bytes),
                  std::bind_front(&Connection::Check, this)),
      messenger_(link_queue_, kReceive, depth_, std::bind_front(&Connection::OnMessage, this),
                 std::bind_front(&Connection::Check, this)),
      sender_(services.memory, errands_, messenger_),
      // On the link's pair, a lease does not wait behind the READs of later tensors.
      receiver_(services.memory, errands_, messenger_, bulk_queue_,
                std::bind_front(&Connection::ReadLease, this, std::ref(link_queue_))) {
  const Wire::Terms terms = {.peer = peer,
                             .secret = std::move(secret),
                             .depth = depth_,
                             .reads_issued = std::min<uint32_t>(
                                 services.card.limits().max_reads_issued, twin_.max_reads_served),
                             .timeout_ms = services.settings.timeout_ms};
  wire_.emplace(services.card, services.switchboard, terms, [this](ibv_qp* pair) {
    messenger_.Start(pair, wire_->memory().Part(kWordsBytes, Messenger::MemoryFor(depth_)));
  });
}

void Connection::Start() {
  errands_.Defer(
      [this] {
        GDR_RETURN_IF_ERROR(wire_->Prepare(kWordsBytes + Messenger::MemoryFor(depth_)));
        return services_.memory.ReserveStaging();
      },
      [this](Status status) { status.ok() ? OnPrepared() : Check(std::move(status)); });
}

void Connection::OnPrepared() {
  services_.memory.OpenStaging();
  words_ = StagingPool(wire_->memory().Part(0, kWordsBytes));
  state_ = State::kConnecting;
  dials_ ? DialIfInvited() : Check(Invite());
}

// So a request never comes before the ticket that it shows is known, and none need be kept.
Status Connection::Invite() {
  const std::vector<Address>& ours = services_.self.listeners;
  Path path;
  GDR_RETURN_IF_ERROR(ChoosePath(ours, twin_.listeners, &path));
  protocol::Invitation invitation;
  invitation.set_listener(std::ranges::find(ours, path.from.ip, &Address::ip) - ours.begin());
  GDR_RETURN_IF_ERROR(wire_->Listen(&path.from, invitation.mutable_nonce()));
  invitation.set_port(path.from.port);
  services_.environment.SendToTwin(peer_,
                                   absl::StrCat(kInvitation, invitation.SerializeAsString()));
  return {};
}

void Connection::OnTwinMessage(std::string_view message) {
  if (!connected_) return;
  if (absl::ConsumePrefix(&message, kFailed)) {
    Close(Unavailable("at the other end, ", absl::Utf8SafeCHexEscape(message.substr(0, kKiB))));
  } else if (absl::ConsumePrefix(&message, kInvitation) && dials_ && !invitation_) {
    if (!invitation_.emplace().ParseFromString(message) || invitation_->port() > UINT16_MAX ||
        invitation_->listener() >= twin_.listeners.size()) {
      return Check(ProtocolError("its invitation is malformed"));
    }
    DialIfInvited();
  }
}

void Connection::DialIfInvited() {
  if (state_ != State::kConnecting || !invitation_) return;
  Address listener = twin_.listeners[invitation_->listener()];
  listener.port = invitation_->port();
  Path path;
  const Status status = ChoosePath(services_.self.listeners, {&listener, 1}, &path);
  Check(status.ok() ? wire_->Dial(path, invitation_->nonce()) : status);
}

bool Connection::Admits(const Switchboard::Event& request) const {
  return state_ == State::kConnecting && !dials_ && wire_->Admits(request);
}

void Connection::OnEvent(Switchboard::Event event) {
  // The peer's last messages come before the news that it has left.
  while (event.type == RDMA_CM_EVENT_DISCONNECTED && Poll()) {
  }
  if (!is_live()) return;
  Check(event.caller ? wire_->Accept(std::move(event)) : wire_->OnEvent(event));
  if (state_ == State::kConnecting && wire_->is_established()) Greet();
}

// Each pair READs the word that names the peer.
void Connection::Greet() {
  state_ = State::kOpen;
  link_queue_.Open(wire_->pair(Wire::kLink));
  bulk_queue_.Open(wire_->pair(Wire::kBulk));
  // Before that, a full packet: a network that drops those must fail Connect, not the first tensor.
  words_.Acquire(this, std::min(kLargestMtu, twin_.leases.size), [this](Span buffer) {
    bulk_queue_.Read(buffer, twin_.leases.Part(0, buffer.size),
                     [this, buffer] { words_.Return(buffer); });
  });
  for (SendQueue* queue : {&link_queue_, &bulk_queue_}) {
    ReadLease(*queue, 0, [this](std::optional<uint64_t> word) {
      if (word != twin_.instance) return Check(Unavailable("another host answered in its place"));
      if (++greetings_ == Wire::kLanes) connected_({});
    });
  }
  Watch();
}

void Connection::Offer(TransferId id, const TensorView& source, OptionsCallback done) {
  if (!is_live()) return done(cause_, {});
  sender_.Offer(id, source, std::move(done));
  Watch();
}

void Connection::Fetch(TransferId id, const TensorView& destination, TransportOptions options,
                       StatusCallback done) {
  if (!is_live()) return done(cause_);
  if (state_ == State::kPreparing) return done(Unavailable("the peer is not connected yet"));
  receiver_.Fetch(id, destination, options, std::move(done));
  Watch();
}

void Connection::Release(TransferId id, StatusCallback done) {
  if (is_live()) return sender_.Release(id, std::move(done));
  WhenClosed([done = std::move(done)]() mutable { done({}); });
}

void Connection::SendMessage(std::string message) {
  if (!is_live()) return;
  if (message.size() > kMaxMessageSize) {
    return Check({Code::kInvalidArgument, "a link message is too long"});
  }
  messenger_.Send(Messenger::Kind::kHost, std::move(message));
  Watch();
}

bool Connection::Poll() {
  if (state_ != State::kConnecting && state_ != State::kOpen) return false;
  std::array<ibv_wc, kBatch> batch;
  const int count = ibv_poll_cq(wire_->completions(), batch.size(), batch.data());
  if (count < 0) Check(Unavailable("cannot poll ", services_.card.name()));
  for (int i = 0; i < count && is_live(); ++i) OnCompletion(batch[i]);
  return count != 0;
}

void Connection::Arm() {
  if (state_ != State::kConnecting && state_ != State::kOpen) return;
  if (const int error = ibv_req_notify_cq(wire_->completions(), 0)) {
    Check(services_.card.Error("arm a completion queue", error));
  }
}

void Connection::OnCompletion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    return Check(Unavailable(completion.status == IBV_WC_RETRY_EXC_ERR
                                 ? "the peer's card stopped answering "
                                 : "the RDMA connection failed on ",
                             services_.card.name(), " (",
                             services_.card.library().verbs.wc_status_str(completion.status), ")"));
  }
  silent_ticks_ = 0;
  if (completion.wr_id == kReceive) return messenger_.OnReceive(completion);
  (completion.wr_id == kLinkWork ? link_queue_ : bulk_queue_).OnCompletion();
}

void Connection::OnMessage(Messenger::Kind kind, std::string_view message) {
  if (kind == Messenger::Kind::kControl) return Check(OnControl(message));
  services_.environment.OnLinkMessage(peer_, message);
}

Status Connection::OnControl(std::string_view bytes) {
  protocol::Control message;
  switch (message.ParseFromString(bytes) ? message.kind_case() : protocol::Control::KIND_NOT_SET) {
    case protocol::Control::kRequest:
      sender_.OnRequest(message.transfer(), message.request());
      return {};
    case protocol::Control::kStaged:
      return receiver_.OnStaged(message.transfer(), message.staged());
    case protocol::Control::kConsumed:
      return sender_.OnConsumed(message.consumed());
    case protocol::Control::kRefused:
      return receiver_.OnRefused(message.transfer(), message.refused());
    default:
      return ProtocolError("it sent a malformed message");
  }
}

void Connection::ReadLease(SendQueue& queue, uint32_t slot,
                           Callback<std::optional<uint64_t>> done) {
  constexpr uint64_t kWord = sizeof(uint64_t);
  if (slot >= twin_.leases.size / kWord) return done(std::nullopt);
  words_.Acquire(this, kWord, [this, &queue, slot, done = std::move(done)](Span buffer) mutable {
    queue.Read(buffer, twin_.leases.Part(slot * kWord, kWord),
               [this, buffer, done = std::move(done)]() mutable {
                 uint64_t word = 0;
                 std::memcpy(&word, buffer.data, kWord);
                 words_.Return(buffer);
                 done(word);
               });
  });
}

void Connection::Watch() {
  services_.loop.RequestTick(
      std::chrono::milliseconds(services_.settings.timeout_ms / kTicksPerTimeout));
}

// A card notices a dead path only under work of its own, and a host that waits for its peer has
// none posted. So it READs a word now and then. The peer's card answers even if its host is busy.
void Connection::Tick() {
  if (state_ != State::kOpen) return;
  if (sender_.is_idle() && receiver_.is_idle() && link_queue_.is_idle() && bulk_queue_.is_idle()) {
    silent_ticks_ = 0;
    return;
  }
  if (++silent_ticks_ > kTicksPerTimeout) {
    return Check(Unavailable("the peer's card stopped answering ", services_.card.name(), " for ",
                             services_.settings.timeout_ms, " ms (gdr.timeout_ms)"));
  }
  if (silent_ticks_ > 1 && link_queue_.is_idle()) {
    ReadLease(link_queue_, 0, [](std::optional<uint64_t>) {});
  }
  Watch();
}

void Connection::Check(Status status) {
  if (status.ok() || !is_live()) return;
  if (connected_) {
    services_.environment.SendToTwin(peer_, absl::StrCat(kFailed, status.message()));
  } else {
    services_.environment.ReportFailure(peer_, status);
  }
  Close(std::move(status));
}

void Connection::Disconnect(Callback<> gone) {
  Close({Code::kCancelled, "the peer was disconnected"});
  WhenClosed(std::move(gone));
}

void Connection::Close(Status cause) {
  if (!is_live()) return;
  state_ = State::kClosing;
  cause_ = std::move(cause);
  link_queue_.Close();
  bulk_queue_.Close();
  messenger_.Close();
  sender_.Close();
  receiver_.Close();
  errands_.Close([this] { Finish(); });
}

void Connection::Finish() {
  wire_.reset();
  state_ = State::kClosed;
  sender_.Finish(cause_);
  receiver_.Finish(cause_);
  if (connected_) connected_(cause_);
  // One of these may destroy the connection.
  for (Callback<>& then : std::exchange(when_closed_, {})) then();
}

void Connection::WhenClosed(Callback<> then) {
  if (state_ == State::kClosed) return then();
  when_closed_.push_back(std::move(then));
}

}  // namespace weft::plugin::gdr
