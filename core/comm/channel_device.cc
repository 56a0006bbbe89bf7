// A Channel's GPU tensors. They go through the team's transport if there is one, else through the
// pair's own if that moves GPU memory, and else by way of a copy on the host.

#include <utility>

#include "core/base/status.h"
#include "core/comm/channel.h"
#include "core/comm/runtime.h"
#include "core/tensor/device_copy.h"

namespace weft::comm {
namespace {

bool MovesGpu(const LoadedTransport& transport) {
  return transport.api().Moves(plugin::MemoryKind::kGpu);
}

}  // namespace

void Channel::OnTeam(const absl::Status& verdict) {
  const std::lock_guard lock(mutex_);
  team_ = verdict;
}

void Channel::LaunchFromGpu(const ConnectionRef& connection, OfferHeader header, Outgoing send) {
  Runtime& runtime = connection->runtime();
  if (send.tensor.device() == runtime.options().device.get()) {
    Lock lock(mutex_);
    const bool by_team = team_.has_value() && team_->ok();
    lock.unlock();
    const Route& route = connection->route();
    if (by_team || (send.tensor.byte_size() > inline_bytes_ && MovesGpu(*route.data))) {
      return Export(connection, std::move(header), std::move(send),
                    by_team ? kByTeam : ByTransportAt(route.data_position));
    }
  }

  // Not the GPU's pinned pool: the peer decides how long this is held, and copies need that pool.
  const std::shared_ptr<Allocator> exportable = ExportAllocator(runtime.staging());
  Tensor source = std::move(send.tensor);
  CopyToHost(std::move(source), exportable ? *exportable : *runtime.staging(),
             [this, connection, send = std::move(send)](absl::StatusOr<Tensor> copy) mutable {
               // The send has had its credit, so it cannot fail alone.
               if (!copy.ok()) return send.done(FailToOffer(*connection, copy.status()));
               send.tensor = *std::move(copy);
               Launch(connection, std::move(send));
             });
}

absl::Status Channel::FailToOffer(Connection& connection, const absl::Status& cause) {
  const Connection::Terms& terms = connection.terms();
  return connection.Fail(
      Annotate(cause, absl::StrCat(terms.us, " cannot send a GPU tensor to ", terms.them)));
}

bool Channel::NeedsStaging(const Connection& connection, const Match& match) {
  const OfferHeader& header = match.offer.header;
  const bool to_gpu = match.receive.options.to_device;
  if (IsByTeam(header.id)) return !to_gpu;
  return to_gpu && header.size > 0 && (header.id == 0 || !MovesGpu(MoverOf(connection, header.id)));
}

void Channel::AllocateOnGpuAndFill(const ConnectionRef& connection, Match match) {
  // Growing or trimming a GPU's pool may wait for its kernels, and this may be a polling thread.
  connection->runtime().Defer([this, connection, match = std::move(match)]() mutable {
    auto& [offer, receive] = match;
    absl::StatusOr<Tensor> destination =
        Destination(offer.header, std::move(receive.options), connection->terms().them);
    if (destination.ok()) {
      receive.options = {.destination = *std::move(destination), .to_device = true};
      Fill(connection, std::move(match));
    } else {
      Deliver(connection, offer.header, std::move(destination), /*adopted=*/false,
              std::move(receive.done));
    }
    Flush(Lock(mutex_));
  });
}

void Channel::FillByStaging(const ConnectionRef& connection, Match match) {
  auto& [offer, receive] = match;
  const bool to_gpu = receive.options.to_device;
  absl::StatusOr<Tensor> destination =
      Destination(offer.header, std::move(receive.options), connection->terms().them);
  if (!destination.ok()) {
    return Deliver(connection, offer.header, std::move(destination), /*adopted=*/false,
                   std::move(receive.done));
  }
  const Runtime& runtime = connection->runtime();
  receive.options = to_gpu ? RecvOptions{.allocator = runtime.staging(), .adopt = true}
                           : RecvOptions{.allocator = runtime.options().device, .to_device = true};
  receive.done = [connection, destination = *std::move(destination),
                  done = std::move(receive.done)](absl::StatusOr<Tensor> landed) mutable {
    if (!landed.ok()) {
      connection->runtime().Discard(std::move(destination));
      return done(std::move(landed));
    }
    // The Group's OnEnd waits for the connection, and so for this copy.
    CopyAcross(*std::move(landed), std::move(destination),
               [connection, done = std::move(done)](absl::StatusOr<Tensor> filled) mutable {
                 done(std::move(filled));
               });
  };
  Fill(connection, std::move(match));
}

}  // namespace weft::comm
