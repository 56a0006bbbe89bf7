// A Channel's sending half: from Send to the end of the tensor's pin.

#include <atomic>
#include <utility>

#include "core/base/status.h"
#include "core/comm/channel.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

plugin::TransferId NewTransferId() {
  static std::atomic<plugin::TransferId> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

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

bool Channel::TrySendInline(const Key& key, const Tensor& tensor) {
  if (tensor.byte_size() > kMaxInlineSize || tensor.device() != nullptr) return false;
  Lock lock(mutex_);
  if (!open_ || !departure_.ok() || !Refusal(key.step).ok()) return false;
  // Unless the peer can read our memory, a transfer costs a request and a release as well. But
  // a borrowed link was not chosen for tensors, and the control channel carries the heartbeats.
  const Route& route = connection_->route();
  const bool worth_it = tensor.byte_size() <= inline_bytes_ ||
                        (route.link == route.data && route.data->api().allocator() == nullptr);
  if (!worth_it || !outbox_.TryTakeCredit(key)) return false;
  AddInline({key, 0, /*wanted=*/false, tensor.dtype(), tensor.shape()}, tensor);
  Flush(std::move(lock));
  return true;
}

void Channel::AddInline(OfferHeader header, const Tensor& tensor) {
  frames_.Add(OfferFrame{std::move(header), {tensor.data<char>(), tensor.byte_size()}});
  ++stats_.tensors_sent;
  stats_.bytes_sent += tensor.byte_size();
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
  if (size > inline_bytes_) {
    return Export(connection, std::move(header), std::move(send),
                  ByTransportAt(connection->route().data_position));
  }

  Lock lock(mutex_);
  const absl::Status status = closed_;
  Settle(send.key);
  if (status.ok()) AddInline(std::move(header), tensor);
  Flush(std::move(lock));
  connection->runtime().Discard(std::move(send.tensor));
  send.done(status);
}

void Channel::Export(const ConnectionRef& connection, OfferHeader header, Outgoing send,
                     plugin::TransferId mover) {
  const plugin::TransferId id = header.id = NewTransferId() | mover;
  LoadedTransport& transport = MoverOf(*connection, id);
  absl::StatusOr<LentView> lent = transport.ViewOf(send.tensor);
  if (!lent.ok()) return send.done(FailToOffer(*connection, lent.status()));
  const plugin::TensorView source = lent->view;
  header.size = source.size;
  {
    std::lock_guard lock(mutex_);
    outbox_.Pin(id, std::move(send.tensor), std::move(lent->event), send.key);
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
        if (!status.ok()) return OnExportFailed(connection, header, status, std::move(done));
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

// The peer has heard nothing of this send, so it can start again on the next transport.
void Channel::OnExportFailed(const ConnectionRef& connection, const OfferHeader& header,
                             const plugin::Status& status, DoneCallback done) {
  auto retry = [this, connection, header,
                done = std::move(done)](const Connection::Aftermath& aftermath) mutable {
    if (!aftermath.rerouted) return done(aftermath.cause);
    Lock lock(mutex_);
    Outbox::Pinned pin = outbox_.Unpin(header.id);
    lock.unlock();
    const bool lent = pin.on_return != nullptr;
    Launch(connection, {.key = header.key,
                        .tensor = std::move(pin.tensor),
                        .done = std::move(lent ? pin.on_return : done),
                        .wanted = header.wanted,
                        .lent = lent});
  };
  connection->OnTransferFailed(MoverOf(*connection, header.id), "offer a tensor to", status,
                               std::move(retry));
}

absl::Status Channel::OnRelease(const ConnectionRef& connection, ReleaseFrame frame) {
  absl::Status outcome;
  {
    std::lock_guard lock(mutex_);
    if (!closed_.ok()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(outbox_.OnRelease(frame));
    if (frame.declined) outcome = departure_.ok() ? Withdrawn() : departure_;
  }
  LoadedTransport& transport = MoverOf(*connection, frame.id);
  if (frame.lost) {
    const Connection::Terms& terms = connection->terms();
    outcome =
        absl::UnavailableError(absl::StrCat(terms.them, " failed to receive a tensor from ",
                                            terms.us, " over ", transport.name(), ", which broke"));
  }
  transport.api().Release(
      connection->id(), frame.id,
      [this, connection, id = frame.id, outcome](const plugin::Status& status) {
        if (status.ok()) return EndPin(connection, id, outcome);
        // Every pin that outlasts its transport comes this way, and ends after the Disconnect.
        connection->OnTransferFailed(
            MoverOf(*connection, id), "take a tensor back from", status,
            [this, connection, id, outcome](const Connection::Aftermath& aftermath) {
              if (aftermath.rerouted) EndPin(connection, id, outcome);
            });
      });
  return absl::OkStatus();
}

void Channel::EndPin(const ConnectionRef& connection, plugin::TransferId id,
                     const absl::Status& outcome) {
  Lock lock(mutex_);
  Outbox::Pinned pin = outbox_.Unpin(id);
  lock.unlock();
  connection->runtime().Discard(std::move(pin.tensor));
  if (pin.on_return) pin.on_return(outcome);
}

}  // namespace weft::comm
