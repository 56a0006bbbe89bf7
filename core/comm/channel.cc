#include "core/comm/channel.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/status.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

plugin::TransferId NewTransferId() {
  static std::atomic<plugin::TransferId> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

LoadedTransport& MoverOf(const Connection& connection, plugin::TransferId id) {
  return *(IsByTeam(id) ? connection.route().team : connection.route().data);
}

// Ends the Group because the transport failed, and returns the first cause of that end.
absl::Status FailTransfer(Connection& connection, plugin::TransferId id, std::string_view what,
                          const plugin::Status& cause) {
  const Connection::Terms& terms = connection.terms();
  return connection.Fail(
      Annotate(ToAbslStatus(cause), absl::StrCat(terms.us, " failed to ", what, " ", terms.them,
                                                 " over ", MoverOf(connection, id).name())));
}

absl::StatusOr<Tensor> MakeDestination(const OfferHeader& header, RecvOptions& options) {
  Tensor& destination = options.destination;
  if (!destination) {
    return Tensor::Allocate(header.dtype, header.shape,
                            options.allocator ? *options.allocator : SystemAllocator());
  }
  if (destination.dtype() != header.dtype || destination.shape() != header.shape) {
    return InvalidArgument("it is ", FormatType(header.dtype, header.shape),
                           ", but its destination is ", destination.type_string());
  }
  if (destination.storage()->access() != Storage::Access::kWritable) {
    return InvalidArgument("its destination is read-only");
  }
  return std::move(destination);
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
  if (closed_.ok()) connection_ = connection;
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
  ended_steps_ = {};
  std::string().swap(partial_post_);
  const absl::Status cause = closed_;
  lock.unlock();
  for (Outbox::Pinned& pin : outbox.UnpinAll()) {
    pin.tensor = {};
    if (pin.on_return) pin.on_return(cause);
  }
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
    frames_.TakeAll(sending_);
    lock.unlock();
    for (std::string& message : sending_) connection->SendFrames(std::exchange(message, {}));
    sending_.clear();
    lock.lock();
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

void Channel::Send(Outgoing send) {
  Lock lock(mutex_);
  absl::Status refusal = Refusal(send.key.step);
  refusal.Update(departure_);
  if (refusal.ok() && outbox_.is_waiting(send.key)) {
    refusal = InvalidArgument(FormatKey(send.key), " is being sent already");
  }
  if (!refusal.ok()) {
    lock.unlock();
    return send.done(refusal);
  }
  ++unoffered_;
  if (send.lent) unoffered_loans_[send.key] = false;
  std::optional<Outgoing> ready = outbox_.Push(std::move(send));
  if (!ready) return;
  const ConnectionRef connection = connection_;
  lock.unlock();
  Launch(connection, *std::move(ready));
}

bool Channel::Settle(const Key& key) {
  --unoffered_;
  const auto loan = unoffered_loans_.extract(key);
  return loan && loan.mapped();
}

void Channel::Withdraw(const Key& key) {
  Lock lock(mutex_);
  if (!closed_.ok()) return;
  if (std::optional<Outgoing> waiting = outbox_.Withdraw(key)) {
    std::vector<Outgoing> sends;
    sends.push_back(*std::move(waiting));
    return Fail(std::move(lock), std::move(sends), {}, Withdrawn());
  }
  if (const auto loan = unoffered_loans_.find(key); loan != unoffered_loans_.end()) {
    loan->second = true;
  } else if (outbox_.is_lent(key)) {
    frames_.Add(WithdrawFrame{key});
  }
  Flush(std::move(lock));
}

void Channel::Launch(const ConnectionRef& connection, Outgoing send) {
  const Tensor& tensor = send.tensor;
  OfferHeader header{send.key, 0, send.wanted, tensor.dtype(), tensor.shape()};
  const size_t size = tensor.byte_size();
  if (tensor.device() != nullptr && size > 0) {
    return LaunchFromGpu(connection, std::move(header), std::move(send));
  }
  if (size > inline_bytes_) return Export(connection, std::move(header), std::move(send));

  Lock lock(mutex_);
  const absl::Status status = closed_;
  Settle(send.key);
  if (status.ok()) {
    frames_.Add(OfferFrame{std::move(header), {tensor.data<char>(), size}});
    ++stats_.tensors_sent;
    stats_.bytes_sent += size;
  }
  Flush(std::move(lock));
  connection->runtime().Discard(std::move(send.tensor));
  send.done(status);
}

void Channel::Export(const ConnectionRef& connection, OfferHeader header, Outgoing send,
                     bool by_team) {
  const plugin::TransferId id = header.id = NewTransferId() | (by_team ? kByTeam : 0);
  LoadedTransport& transport = MoverOf(*connection, id);
  absl::StatusOr<LentView> lent = transport.ViewOf(send.tensor);
  if (!lent.ok()) return send.done(FailToOffer(*connection, lent.status()));
  const plugin::TensorView source = lent->view;
  header.size = source.size;
  {
    std::lock_guard lock(mutex_);
    outbox_.Pin(id, std::move(send.tensor), std::move(lent->event));
    if (send.lent) outbox_.MarkLent(id, send.key, std::exchange(send.done, [](auto) {}));
  }
  // The connection keeps the Group, and so this Channel, alive.
  transport.api().TransportOptionsFromTensor(
      connection->id(), id, source,
      [this, connection, header = std::move(header), done = std::move(send.done)](
          plugin::Status status, plugin::TransportOptions options) mutable {
        if (status.ok() && options.size() > kMaxOfferPayload) {
          status = {plugin::Code::kInternal, "its options are too long for an offer"};
        }
        if (!status.ok())
          return done(FailTransfer(*connection, header.id, "offer a tensor to", status));
        Lock lock(mutex_);
        const absl::Status result = closed_;
        const Key key = header.key;
        const bool withdrawn = Settle(key);
        if (result.ok()) {
          outbox_.MarkOffered(header.id);
          ++stats_.tensors_sent;
          stats_.bytes_sent += header.size;
          frames_.Add(OfferFrame{std::move(header), options});
          if (withdrawn) frames_.Add(WithdrawFrame{key});
        }
        Flush(std::move(lock));
        done(result);
      });
}

absl::Status Channel::OnRelease(const ConnectionRef& connection, ReleaseFrame frame) {
  absl::Status outcome;
  {
    std::lock_guard lock(mutex_);
    if (!closed_.ok()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(outbox_.OnRelease(frame));
    if (frame.declined) outcome = departure_.ok() ? Withdrawn() : departure_;
  }
  MoverOf(*connection, frame.id)
      .api()
      .Release(
          connection->id(), frame.id,
          [this, connection, id = frame.id, outcome](const plugin::Status& status) {
            if (!status.ok()) {
              return FailTransfer(*connection, id, "take a tensor back from", status).IgnoreError();
            }
            Lock lock(mutex_);
            Outbox::Pinned pin = outbox_.Unpin(id);
            lock.unlock();
            connection->runtime().Discard(std::move(pin.tensor));
            if (pin.on_return) pin.on_return(outcome);
          });
  return absl::OkStatus();
}

void Channel::Recv(Incoming receive) {
  Lock lock(mutex_);
  if (leaving_ || parting_.heard() >= PartingStage::kSentAll || leftovers_.contains(receive.key)) {
    return RecvAfterDeparture(std::move(lock), std::move(receive));
  }
  absl::Status refusal = Refusal(receive.key.step);
  if (refusal.ok() && inbox_.is_waiting(receive.key)) {
    refusal = InvalidArgument(FormatKey(receive.key), " is awaited already");
  }
  if (!refusal.ok()) {
    lock.unlock();
    return receive.done(refusal);
  }
  std::optional<Match> match = inbox_.Push(std::move(receive));
  if (!match) return Flush(std::move(lock));
  ++filling_;
  const ConnectionRef connection = connection_;
  lock.unlock();
  Fill(connection, *std::move(match));
  Flush(Lock(mutex_));
}

bool Channel::CancelRecv(const Key& key, const absl::Status& cause) {
  Lock lock(mutex_);
  std::optional<Incoming> receive = inbox_.Cancel(key);
  lock.unlock();
  if (receive) receive->done(cause);
  return receive.has_value();
}

absl::StatusOr<Tensor> Channel::Destination(const OfferHeader& header, RecvOptions options,
                                            std::string_view sender) {
  absl::StatusOr<Tensor> tensor = MakeDestination(header, options);
  if (tensor.ok()) return tensor;
  const std::string name = options.name.empty() ? FormatKey(header.key) : options.name;
  return Annotate(tensor.status(), absl::StrCat("cannot receive ", name, " from ", sender));
}

void Channel::Fill(const ConnectionRef& connection, Match match) {
  if (NeedsStaging(*connection, match)) return FillByStaging(connection, std::move(match));
  auto& [offer, receive] = match;
  const OfferHeader& header = offer.header;
  if (header.id != 0 && receive.options.adopt && !receive.options.destination) {
    if (absl::StatusOr<Tensor> view = TryAdopt(connection, offer); !view.ok() || *view) {
      return Deliver(connection, header, std::move(view), /*adopted=*/true,
                     std::move(receive.done));
    }
  }
  absl::StatusOr<Tensor> tensor =
      Destination(header, std::move(receive.options), connection->terms().them);
  LoadedTransport& transport = MoverOf(*connection, header.id);
  if (tensor.ok() && header.id == 0) {
    std::ranges::copy(offer.payload, tensor->mutable_data<char>());
  } else if (auto lent = tensor.ok() ? transport.ViewOf(*tensor) : tensor.status(); !lent.ok()) {
    tensor = lent.status();
  } else {
    return transport.api().TensorFromTransportOptions(
        connection->id(), header.id, lent->view, offer.payload,
        [this, connection, header, tensor = std::move(tensor), ready = std::move(lent->event),
         done = std::move(receive.done)](const plugin::Status& status) mutable {
          if (!status.ok()) {
            connection->runtime().Discard(*std::move(tensor));
            tensor = FailTransfer(*connection, header.id, "receive a tensor from", status);
          }
          Deliver(connection, header, std::move(tensor), /*adopted=*/false, std::move(done));
          Flush(Lock(mutex_));
        });
  }
  Deliver(connection, header, std::move(tensor), /*adopted=*/false, std::move(receive.done));
}

absl::StatusOr<Tensor> Channel::TryAdopt(const ConnectionRef& connection, const Offer& offer) {
  const OfferHeader& header = offer.header;
  StorageRef storage =
      connection->route().data->Adopt(connection->id(), header.id, header.size, offer.payload,
                                      [weak = weak_from_this(), id = header.id] {
                                        const std::shared_ptr<Channel> self = weak.lock();
                                        if (self == nullptr) return;
                                        Lock lock(self->mutex_);
                                        if (self->closed_.ok()) self->inbox_.Release(id);
                                        self->Flush(std::move(lock));
                                      });
  if (!storage) return Tensor();
  if (reinterpret_cast<uintptr_t>(storage->data()) % SizeOf(header.dtype) != 0) {
    return connection->Fail(absl::InternalError(absl::StrCat(
        connection->terms().them, " broke the protocol: it offered a misaligned tensor")));
  }
  return Tensor(header.dtype, header.shape, std::move(storage));
}

void Channel::Deliver(const ConnectionRef& connection, const OfferHeader& header,
                      absl::StatusOr<Tensor> result, bool adopted, RecvCallback done) {
  Lock lock(mutex_);
  const absl::Status refusal = Refusal(header.key.step);
  --filling_;
  if (closed_.ok()) {
    if (!adopted) inbox_.Release(header.id);
    inbox_.Consume(header);
  }
  if (result.ok()) {
    (adopted          ? stats_.bytes_adopted
     : header.id != 0 ? stats_.bytes_copied
                      : stats_.bytes_inline) += header.size;
  }
  lock.unlock();
  if (refusal.ok()) return done(std::move(result));
  if (result.ok()) connection->runtime().Discard(*std::move(result));
  done(refusal);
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
  Flush(Lock(mutex_));
  return absl::OkStatus();
}

absl::Status Channel::OnFrame(const ConnectionRef& connection, const Frame& frame,
                              GroupHandler* handler) {
  if (const auto* release = std::get_if<ReleaseFrame>(&frame))
    return OnRelease(connection, *release);
  if (const auto* parting = std::get_if<PartingFrame>(&frame))
    return OnParting(connection, *parting);
  std::optional<Match> match;
  std::vector<Outgoing> ready;
  {
    Lock lock(mutex_);
    if (!closed_.ok()) return absl::OkStatus();
    if (const auto* offer = std::get_if<OfferFrame>(&frame)) {
      if (IsByTeam(offer->header.id) && connection->route().team == nullptr) {
        return InvalidArgument("it offered a tensor through a team that does not exist");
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
    }
  }
  if (const auto* post = std::get_if<PostFrame>(&frame)) return OnPost(*post, handler);
  if (match) Fill(connection, *std::move(match));
  for (Outgoing& send : ready) Launch(connection, std::move(send));
  return absl::OkStatus();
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
  if (connection_ == nullptr) return std::nullopt;
  PeerStats stats = stats_;
  stats.rank = rank_;
  stats.transport = connection_->route().data->name();
  stats.rejected = connection_->route().rejected;
  if (team_.has_value() && team_->ok()) {
    stats.device_transport = connection_->route().team->name();
  } else if (connection_->route().data->api().Moves(plugin::MemoryKind::kGpu) &&
             connection_->runtime().options().device != nullptr) {
    stats.device_transport = stats.transport;
  }
  if (team_.has_value() && !team_->ok()) stats.rejected.emplace_back(team_->message());
  stats.pins = outbox_.pins();
  return stats;
}

}  // namespace weft::comm
