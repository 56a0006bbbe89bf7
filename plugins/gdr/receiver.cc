#include "plugins/gdr/receiver.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "plugins/gdr/errors.h"
#include "plugins/gdr/twin.h"

namespace weft::plugin::gdr {
namespace {

// Less than any pool's, so only a tensor's last piece is smaller. Each takes a place in our queues.
constexpr uint64_t kSmallestPiece = kKiB;

}  // namespace

void Receiver::Fetch(TransferId id, const TensorView& destination, TransportOptions options,
                     StatusCallback done) {
  Offered offered;
  if (Status status = Offered::Parse(options, destination.size, &offered); !status.ok()) {
    return done(std::move(status));
  }
  if (destination.size == 0) return done({});

  const auto transfer = std::make_shared<Transfer>(Transfer{
      .id = id, .destination = destination, .done = std::move(done), .source = offered.source});
  if (offered.lease_slot != 0) transfer->lease = {offered.lease_slot, offered.lease_serial};
  if (!transfers_.emplace(id, transfer).second) {
    return transfer->done(ProtocolError("it offered two tensors under one id"));
  }
  memory_.Expose(destination, errands_,
                 [this, transfer](Status status, const std::optional<Span>& span) {
                   if (!status.ok()) return Complete(*transfer, std::move(status));
                   transfer->in_place = span;
                   Start(transfer);
                 });
}

void Receiver::Start(const TransferRef& transfer) {
  if (transfer->lease) return Read(transfer, transfer->source, {});
  transfer->expects_pieces = true;
  protocol::Control message;
  message.set_transfer(transfer->id);
  message.set_request(transfer->source.size);
  messenger_.Send(Messenger::Kind::kControl, message.SerializeAsString());
}

Status Receiver::OnStaged(TransferId id, const protocol::Remote& piece) {
  const auto found = transfers_.find(id);
  if (found == transfers_.end() || !found->second->expects_pieces) {
    return ProtocolError("it staged a piece that was not asked for");
  }
  const TransferRef transfer = found->second;
  const uint64_t missing = transfer->destination.size - transfer->bytes_started;
  const std::optional<RemoteSpan> from = Unpack(piece);
  if (!from || from->size < std::min(kSmallestPiece, missing) || from->size > missing) {
    return ProtocolError("it staged a piece that does not fit");
  }
  transfer->expects_pieces = from->size < missing;
  Read(transfer, *from, [this, address = from->address] {
    protocol::Control message;
    message.set_consumed(address);
    messenger_.Send(Messenger::Kind::kControl, message.SerializeAsString());
  });
  return {};
}

Status Receiver::OnRefused(TransferId id, std::string_view reason) {
  const auto found = transfers_.find(id);
  if (found == transfers_.end() || !found->second->expects_pieces) {
    return ProtocolError("it refused a tensor that was not asked for");
  }
  const TransferRef transfer = found->second;
  transfer->expects_pieces = false;
  OnLanded(transfer, 0,
           {Code::kAborted, "the sender refused: " + absl::CHexEscape(reason.substr(0, kKiB))});
  return {};
}

void Receiver::Read(const TransferRef& transfer, const RemoteSpan& from, Callback<> read) {
  const uint64_t offset = transfer->bytes_started;
  transfer->bytes_started += from.size;
  if (!transfer->in_place) return ReadStaged(transfer, offset, from, std::move(read));
  reads_.Read(transfer->in_place->Part(offset, from.size), from,
              [this, transfer, size = from.size, read = std::move(read)]() mutable {
                if (read) read();
                OnLanded(transfer, size, {});
              });
}

// Each piece asks for the next one's buffer, so that large tensors take turns with the others.
void Receiver::ReadStaged(const TransferRef& transfer, uint64_t offset, const RemoteSpan& from,
                          Callback<> read) {
  StagingPool& pool = memory_.incoming();
  auto granted = [this, transfer, offset, from, read = std::move(read)](Span buffer) mutable {
    const uint64_t size = buffer.size;
    Callback<> after_last = size == from.size ? std::exchange(read, {}) : Callback<>();
    if (size < from.size) {
      ReadStaged(transfer, offset + size, from.Part(size, from.size - size), std::move(read));
    }
    auto copied = [this, transfer, buffer](const Status& status) {
      memory_.incoming().Return(buffer);
      OnLanded(transfer, buffer.size, status);
    };
    reads_.Read(buffer, from.Part(0, size),
                [this, to = PartOf(transfer->destination, offset, size), buffer, copied,
                 after_last = std::move(after_last)]() mutable {
                  if (after_last) after_last();
                  memory_.Copy(to, buffer.host_view(), errands_, copied);
                });
  };
  pool.Acquire(this, std::min(from.size, pool.piece_size()), std::move(granted));
}

void Receiver::OnLanded(const TransferRef& transfer, uint64_t size, const Status& status) {
  if (transfer->status.ok()) transfer->status = status;
  transfer->bytes_landed += size;
  if (transfer->expects_pieces || transfer->bytes_landed < transfer->bytes_started) return;
  if (!transfer->status.ok()) return Complete(*transfer, transfer->status);
  transfer->lease ? CheckLease(transfer) : Flush(transfer);
}

void Receiver::CheckLease(const TransferRef& transfer) {
  read_lease_(transfer->lease->slot, [this, transfer](std::optional<uint64_t> word) {
    if (word == Leases::Word(transfer->lease->serial, transfer->id, transfer->source)) {
      return Flush(transfer);
    }
    Complete(*transfer,
             {Code::kAborted, "the tensor was no longer on offer once it had been read"});
  });
}

void Receiver::Flush(const TransferRef& transfer) {
  if (!transfer->in_place || transfer->destination.kind != MemoryKind::kGpu) {
    return Complete(*transfer, {});
  }
  memory_.Flush(transfer->destination, errands_,
                [this, transfer](Status status) { Complete(*transfer, std::move(status)); });
}

void Receiver::Complete(Transfer& transfer, Status status) {
  transfers_.erase(transfer.id);
  transfer.done(std::move(status));
}

void Receiver::Finish(const Status& cause) {
  memory_.incoming().Reclaim(this);
  for (const auto& [id, transfer] : std::exchange(transfers_, {})) transfer->done(cause);
}

}  // namespace weft::plugin::gdr
