// A Channel's receiving half: from Recv to the tensor's delivery.

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/comm/channel.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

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
  if (match.receive.options.to_device && !match.receive.options.destination) {
    return AllocateOnGpuAndFill(connection, std::move(match));
  }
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
  if (tensor.ok() && header.id == 0) {
    std::ranges::copy(offer.payload, tensor->mutable_data<char>());
  } else if (auto lent =
                 tensor.ok() ? MoverOf(*connection, header.id).ViewOf(*tensor) : tensor.status();
             !lent.ok()) {
    tensor = lent.status();
  } else {
    return MoverOf(*connection, header.id)
        .api()
        .TensorFromTransportOptions(
            connection->id(), header.id, lent->view, offer.payload,
            [this, connection, header, tensor = std::move(tensor), ready = std::move(lent->event),
             done = std::move(receive.done)](const plugin::Status& status) mutable {
              if (!status.ok()) {
                connection->runtime().Discard(*std::move(tensor));
                return OnFillFailed(connection, header, status, std::move(done));
              }
              Deliver(connection, header, std::move(tensor), /*adopted=*/false, std::move(done));
              Flush(Lock(mutex_));
            });
  }
  Deliver(connection, header, std::move(tensor), /*adopted=*/false, std::move(receive.done));
}

void Channel::OnFillFailed(const ConnectionRef& connection, const OfferHeader& header,
                           const plugin::Status& status, RecvCallback done) {
  auto fail = [this, connection, header,
               done = std::move(done)](const Connection::Aftermath& aftermath) mutable {
    {
      const std::lock_guard lock(mutex_);
      if (closed_.ok()) inbox_.ReleaseLost(header.id);
    }
    Deliver(connection, header, aftermath.cause, /*adopted=*/false, std::move(done));
    Flush(Lock(mutex_));
  };
  connection->OnTransferFailed(MoverOf(*connection, header.id), "receive a tensor from", status,
                               std::move(fail));
}

absl::StatusOr<Tensor> Channel::TryAdopt(const ConnectionRef& connection, const Offer& offer) {
  const OfferHeader& header = offer.header;
  StorageRef storage = MoverOf(*connection, header.id)
                           .Adopt(connection->id(), header.id, header.size, offer.payload,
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

}  // namespace weft::comm
