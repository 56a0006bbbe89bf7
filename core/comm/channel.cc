#include "core/comm/channel.h"

#include <utility>

#include "core/base/status.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

LoadedTransport* FindMover(const Connection& connection, plugin::TransferId id) {
  return IsByTeam(id) ? connection.route().team : connection.transport_at(TransportPosition(id));
}

}  // namespace

Channel::Channel(int rank, const GroupOptions& options)
    : rank_(rank),
      window_(options.window),
      inline_bytes_(options.inline_bytes),
      may_leave_(options.may_leave),
      outbox_(window_),
      inbox_(window_, frames_) {}

void Channel::Attach(const ConnectionRef& connection) {
  std::lock_guard lock(mutex_);
  if (!closed_.ok()) return;
  connection_ = connection;
  link_ = connection->route().link;
}

void Channel::Open() {
  Lock lock(mutex_);
  if (!closed_.ok()) return;
  open_ = true;
  const ConnectionRef connection = connection_;
  std::vector<Outgoing> ready;
  const absl::Status status = outbox_.OnCredit({static_cast<uint32_t>(window_)}, ready);
  Flush(std::move(lock));
  for (Outgoing& send : ready) Launch(connection, std::move(send));
  if (!status.ok()) connection->Fail(Annotate(status, connection->terms().them)).IgnoreError();
}

void Channel::Close(const absl::Status& cause) {
  ConnectionRef connection;
  Lock lock(mutex_);
  closed_ = cause;
  open_ = false;
  connection = std::move(connection_);
  if (connection != nullptr) stats_.transport = connection->route().data->name();
  DropSteps(std::move(lock), {}, cause);
}

void Channel::Clear() {
  // Destroyed after the lock is released.
  Outbox outbox(window_);
  std::vector<Tensor> unsent;
  Lock lock(mutex_);
  std::swap(outbox, outbox_);
  unsent.swap(unsent_);
  frames_ = {};
  backlog_.Clear();
  ended_steps_ = {};
  std::string().swap(partial_post_);
  const absl::Status cause = closed_;
  lock.unlock();
  for (Outbox::Pinned& pin : outbox.UnpinAll()) {
    pin.tensor = {};
    if (pin.on_return) pin.on_return(cause);
  }
}

MessageCounts Channel::CountMessages() {
  const std::lock_guard lock(mutex_);
  return backlog_.counts();
}

absl::Status Channel::OnRerouted(uint64_t delivered) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok() || link_ == connection_->route().link) return absl::OkStatus();
  link_ = connection_->route().link;
  return backlog_.Rewind(delivered);
}

void Channel::Probe() {
  Lock lock(mutex_);
  if (open_) backlog_.Acknowledge();
  Flush(std::move(lock));
}

absl::Status Channel::Refusal(uint64_t step) const {
  return closed_.ok() ? ended_steps_.Check(step) : closed_;
}

void Channel::Flush(Lock lock) {
  if (closed_.ok()) parting_.Advance(unoffered_ == 0, filling_ == 0, frames_);
  if (flushing_ || !open_ || frames_.empty()) return lock.unlock();
  flushing_ = true;
  const ConnectionRef connection = connection_;
  while (open_ && !frames_.empty()) {
    inbox_.ReturnCredits();
    backlog_.Take(sending_);
    LoadedTransport* const link = link_;
    lock.unlock();
    for (const std::string& message : sending_) connection->SendFrames(link, message);
    lock.lock();
    backlog_.Keep(sending_);
  }
  flushing_ = false;
  lock.unlock();
}

void Channel::AbortStep(uint64_t step, const absl::Status& cause) {
  Lock lock(mutex_);
  if (!closed_.ok()) return;
  ended_steps_.Abort(step, cause);
  DropSteps(std::move(lock), {step, step}, cause);
}

void Channel::RetireStepsBelow(uint64_t step) {
  if (step == 0) return;
  static const auto* const cause = new absl::Status(absl::AbortedError("the step is over"));
  Lock lock(mutex_);
  ended_steps_.RetireBelow(step);
  DropSteps(std::move(lock), {0, step - 1}, *cause);
}

void Channel::DropSteps(Lock lock, StepRange steps, const absl::Status& cause) {
  Fail(std::move(lock), outbox_.Drop(steps), inbox_.Drop(steps), cause);
}

void Channel::Fail(Lock lock, std::vector<Outgoing> sends, std::vector<Incoming> receives,
                   const absl::Status& cause) {
  // The Group's OnEnd waits for the connection, and so for these callbacks.
  const ConnectionRef connection = connection_;
  for (const Outgoing& send : sends) Settle(send.key);
  if (!closed_.ok()) {
    // A Group often ends on the thread that polls or sends heartbeats, and deleters may be slow.
    for (Outgoing& send : sends) unsent_.push_back(std::exchange(send.tensor, {}));
  }
  Flush(std::move(lock));
  for (Outgoing& send : sends) {
    if (connection) connection->runtime().Discard(std::move(send.tensor));
    send.tensor = {};
    send.done(cause);
  }
  for (Incoming& receive : receives) receive.done(cause);
}

LoadedTransport& Channel::MoverOf(const Connection& connection, plugin::TransferId id) {
  return *FindMover(connection, id);
}

void Channel::Post(std::string_view message) {
  const bool large = message.size() > kMaxBatchSize;
  FrameQueue parts;
  if (large) parts.AddPost(message);  // Too much to copy under the lock.
  Lock lock(mutex_);
  if (!closed_.ok() || !departure_.ok()) return;
  if (large) {
    frames_.Append(std::move(parts));
  } else {
    frames_.AddPost(message);
  }
  Flush(std::move(lock));
}

absl::Status Channel::OnFrames(const ConnectionRef& connection, std::string_view frames,
                               GroupHandler* handler) {
  for (Reader reader(frames); !reader.empty() && !violated_;) {
    const absl::StatusOr<Frame> frame = ReadFrame(reader);
    absl::Status status = frame.ok() ? OnFrame(connection, *frame, handler) : frame.status();
    if (!status.ok()) {
      violated_ = true;
      return status;
    }
  }
  Lock lock(mutex_);
  backlog_.OnReceived(frames.size());
  Flush(std::move(lock));
  return absl::OkStatus();
}

absl::Status Channel::OnFrame(const ConnectionRef& connection, const Frame& frame,
                              GroupHandler* handler) {
  if (const auto* release = std::get_if<ReleaseFrame>(&frame))
    return OnRelease(connection, *release);
  if (const auto* parting = std::get_if<PartingFrame>(&frame))
    return OnParting(connection, *parting);
  if (const auto* offer = std::get_if<OfferFrame>(&frame);
      offer != nullptr && offer->header.id == 0 && offer->payload.size() < offer->header.size) {
    return OnSplitOffer(connection, *offer);
  }
  std::optional<Match> match;
  std::vector<Outgoing> ready;
  {
    Lock lock(mutex_);
    if (!closed_.ok()) return absl::OkStatus();
    if (const auto* offer = std::get_if<OfferFrame>(&frame)) {
      const plugin::TransferId id = offer->header.id;
      if (id != 0 && FindMover(*connection, id) == nullptr) {
        return InvalidArgument("it offered a tensor through a ",
                               IsByTeam(id) ? "team" : "transport", " that does not exist");
      }
      const bool step_is_over = leaving_ || !ended_steps_.Check(offer->header.key.step).ok();
      WEFT_ASSIGN_OR_RETURN(match, inbox_.OnOffer(*offer, step_is_over));
      if (match) {
        ++filling_;
      } else if (!departure_.ok()) {
        KeepUnclaimed(std::move(lock), connection);
      }
    } else if (const auto* withdraw = std::get_if<WithdrawFrame>(&frame)) {
      inbox_.OnWithdraw(*withdraw);
    } else if (const auto* credit = std::get_if<CreditFrame>(&frame)) {
      WEFT_RETURN_IF_ERROR(outbox_.OnCredit(*credit, ready));
    } else if (const auto* want = std::get_if<WantFrame>(&frame)) {
      WEFT_RETURN_IF_ERROR(outbox_.OnWant(*want, ready));
    } else if (const auto* ack = std::get_if<AckFrame>(&frame)) {
      WEFT_RETURN_IF_ERROR(backlog_.OnAck(*ack));
    }
  }
  if (const auto* post = std::get_if<PostFrame>(&frame)) return OnPost(*post, handler);
  if (match) Fill(connection, *std::move(match));
  for (Outgoing& send : ready) Launch(connection, std::move(send));
  return absl::OkStatus();
}

absl::Status Channel::OnSplitOffer(const ConnectionRef& connection, OfferFrame offer) {
  if (partial_post_.size() + offer.payload.size() != offer.header.size) {
    return InvalidArgument("an offer of ", offer.header.size, " bytes carries ",
                           partial_post_.size() + offer.payload.size());
  }
  offer.payload = partial_post_.append(offer.payload);
  absl::Status status = OnFrame(connection, Frame(std::move(offer)), /*handler=*/nullptr);
  partial_post_.clear();
  return status;
}

absl::Status Channel::OnPost(PostFrame frame, GroupHandler* handler) {
  if (partial_post_.size() + frame.bytes.size() > Group::kMaxPostSize) {
    return InvalidArgument("it sent a message of more than ", Group::kMaxPostSize, " bytes");
  }
  if (!frame.last || !partial_post_.empty()) partial_post_.append(frame.bytes);
  if (!frame.last) return absl::OkStatus();
  std::string whole;
  whole.swap(partial_post_);
  if (handler != nullptr) handler->OnMessage(rank_, whole.empty() ? frame.bytes : whole);
  return absl::OkStatus();
}

std::shared_ptr<Connection> Channel::connection() {
  const std::lock_guard lock(mutex_);
  return connection_;
}

std::shared_ptr<Allocator> Channel::ExportAllocator(std::shared_ptr<Allocator> fallback) {
  const ConnectionRef connection = this->connection();
  if (connection == nullptr) return nullptr;
  return connection->route().data->MakeAllocator(inline_bytes_, std::move(fallback));
}

std::optional<PeerStats> Channel::stats() {
  std::lock_guard lock(mutex_);
  if (connection_ == nullptr && stats_.transport.empty()) return std::nullopt;
  PeerStats stats = stats_;
  stats.rank = rank_;
  if (connection_ == nullptr) return stats;  // The final counts, for a worker's totals.
  const Route& route = connection_->route();
  stats.transport = route.data->name();
  stats.rejected = route.rejected;
  if (team_.has_value() && team_->ok()) {
    stats.device_transport = route.team->name();
  } else if (route.data->api().Moves(plugin::MemoryKind::kGpu) &&
             connection_->runtime().options().device != nullptr) {
    stats.device_transport = stats.transport;
  }
  if (team_.has_value() && !team_->ok()) stats.rejected.emplace_back(team_->message());
  stats.pins = outbox_.pins();
  return stats;
}

void Channel::ListWaits(std::vector<Wait>& waits) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return;
  inbox_.ListWaits(rank_, waits);
  outbox_.ListWaits(rank_, waits);
}

}  // namespace weft::comm
