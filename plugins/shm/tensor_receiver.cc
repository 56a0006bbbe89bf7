#include "plugins/shm/tensor_receiver.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/copy.h"

namespace weft::plugin::shm {
namespace {

// A copy from an arena looks up this often, to see whether the connection has ended.
constexpr uint64_t kSliceSize = 8 * kMiB;

}  // namespace

Status TensorReceiver::closed() {
  std::lock_guard lock(mutex_);
  return closed_;
}

// Checks the options, and sets `view` if they name bytes that are mapped here.
Status TensorReceiver::Locate(TransferId id, uint64_t size, TransportOptions options, View* view) {
  if (Status status = closed(); !status.ok()) return status;
  Location location{};
  if (!FromBytes(options, &location) || location.transfer != id) {
    return {Code::kInvalidArgument, "the peer's shared-memory options are malformed"};
  }
  if (location.size != size) {
    return {Code::kInvalidArgument, "the peer offered " + std::to_string(location.size) +
                                        " bytes, but " + std::to_string(size) + " were expected"};
  }
  if (location.arena == 0 || size == 0) return {};
  const std::shared_ptr<const SharedMemory> arena = arenas_.Find(location.arena);
  if (arena == nullptr) return {};
  if (location.offset > arena->size() || size > arena->size() - location.offset) {
    return {Code::kInvalidArgument, "the peer offered bytes that lie outside its arena"};
  }
  *view = View(arena, arena->data() + location.offset);
  return {};
}

TensorReceiver::View TensorReceiver::Adopt(TransferId id, uint64_t size, TransportOptions options) {
  View view;
  return Locate(id, size, options, &view).ok() && !channel_.peer_has_closed() ? view : nullptr;
}

void TensorReceiver::Fetch(TransferId id, TensorView destination, TransportOptions options,
                           StatusCallback done) {
  Transfer transfer{static_cast<std::byte*>(destination.data), destination.size, std::move(done)};
  View view;
  Status status = Locate(id, destination.size, options, &view);
  if (!status.ok() || destination.size == 0) {
    transfer.done(std::move(status));
  } else if (view == nullptr) {
    if (status = Admit(id, transfer); !status.ok()) return transfer.done(std::move(status));
    services_.Post(kRequest, BytesOf(Request{id, destination.size}));
  } else if (destination.size <= kQuickCopySize) {
    CopyFromArena(view.get(), transfer);
  } else {
    services_.Defer([this, view = std::move(view), transfer = std::move(transfer)]() mutable {
      CopyFromArena(view.get(), transfer);
    });
  }
}

void TensorReceiver::CopyFromArena(const std::byte* source, Transfer& transfer) {
  for (uint64_t offset = 0; offset < transfer.size; offset += kSliceSize) {
    if (Status status = closed(); !status.ok()) return transfer.done(std::move(status));
    CopyBytes(transfer.data + offset, source + offset, std::min(transfer.size - offset, kSliceSize),
              OutgrowsCache(transfer.size));
  }
  // If this process was frozen and given up for lost, the owner may have changed the tensor since.
  // Only a check after the copy covers a freeze in the middle of it.
  transfer.done(channel_.peer_has_closed()
                    ? Status(Code::kUnavailable, "the peer disconnected while its tensor was read")
                    : Status());
}

// Takes `transfer` only if it succeeds.
Status TensorReceiver::Admit(TransferId id, Transfer& transfer) {
  std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  if (requested_.contains(id)) return {Code::kInvalidArgument, "a transfer was started twice"};
  requested_.emplace(id, std::move(transfer));
  return {};
}

void TensorReceiver::Resume() {
  {
    std::lock_guard lock(mutex_);
    if (std::exchange(draining_, true)) return;
  }
  Drain(Pace::kQuick);
}

// Runs until the ring is empty. It never waits for a chunk: it leaves the ring waiting, and the
// polling thread resumes it.
void TensorReceiver::Drain(Pace pace) {
  uint64_t copied = 0;
  while (true) {
    ring_.StopWaiting();
    RingReader::Record record;
    if (!ring_.Peek(&record)) {
      if (ring_.broken()) return services_.Fail(ProtocolError("its tensor ring is corrupt"));
      std::lock_guard lock(mutex_);
      if (!ring_.WaitForRecord()) continue;
      draining_ = false;
      return;
    }
    if ((record.kind != kChunk && record.kind != kRefusal) ||
        record.payload.size() < kChunkDataOffset) {
      return services_.Fail(ProtocolError("a record in its tensor ring is malformed"));
    }
    ChunkHeader header{};
    std::memcpy(&header, record.payload.data(), sizeof(header));

    std::unique_lock lock(mutex_);
    if (!closed_.ok()) return;
    const auto found = requested_.find(header.transfer);
    if (found == requested_.end()) {
      lock.unlock();
      return services_.Fail(ProtocolError("it sent a tensor that was not requested"));
    }
    if (pace == Pace::kQuick && (copied >= kQuickCopySize || found->second.size > kQuickCopySize)) {
      lock.unlock();
      return services_.Defer([this] { Drain(Pace::kDeferred); });
    }
    Transfers::node_type transfer = requested_.extract(found);
    lock.unlock();

    copied += record.payload.size();
    if (Status status = Accept(record, header, std::move(transfer)); !status.ok()) {
      return services_.Fail(status);
    }
  }
}

// Consumes a record, and then ends its transfer or puts it back. An error is the connection's.
Status TensorReceiver::Accept(const RingReader::Record& record, const ChunkHeader& header,
                              Transfers::node_type node) {
  Transfer& transfer = node.mapped();
  const std::span<const std::byte> bytes = record.payload.subspan(kChunkDataOffset);
  Status result;
  if (record.kind == kRefusal) {
    result = {Code::kFailedPrecondition, "the peer does not hold the tensor that was offered"};
  } else if (header.offset != transfer.received || bytes.empty() ||
             bytes.size() > transfer.size - transfer.received) {
    result = ProtocolError("a chunk does not fit its tensor");
    transfer.done(result);
    return result;
  } else {
    CopyBytes(transfer.data + transfer.received, bytes.data(), bytes.size(),
              OutgrowsCache(transfer.size));
    transfer.received += bytes.size();
  }
  ring_.Pop();
  channel_.Notify(ring_);

  if (result.ok() && transfer.received < transfer.size) {
    result = Admit(node.key(), transfer);
    if (result.ok()) return {};
  }
  transfer.done(std::move(result));
  return {};
}

void TensorReceiver::Close(const Status& cause) {
  Transfers failed;
  {
    std::lock_guard lock(mutex_);
    if (closed_.ok()) closed_ = cause;
    failed.swap(requested_);
  }
  for (auto& [id, transfer] : failed) transfer.done(cause);
}

}  // namespace weft::plugin::shm
