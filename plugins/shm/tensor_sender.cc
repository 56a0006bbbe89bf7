#include "plugins/shm/tensor_sender.h"

#include <algorithm>
#include <utility>

namespace weft::plugin::shm {
namespace {

// Bounds the queue against a peer that keeps asking for what does not exist, and never reads.
constexpr size_t kMaxRefusals = 64 * 1024;

// A tensor of one chunk would be copied in, and only then out. In several, the two overlap.
uint64_t ChunkSizeFor(uint64_t tensor_size) {
  return tensor_size <= 2 * kChunkSize ? kChunkSize / 4 : kChunkSize;
}

}  // namespace

void TensorSender::Export(TransferId id, TensorView source, OptionsCallback done) {
  Location location{.transfer = id, .size = source.size};
  const Status status = Register(source, &location);
  done(status, status.ok() ? BytesOf(location) : TransportOptions());
}

Status TensorSender::Register(const TensorView& source, Location* location) {
  const ArenaPool::Place place = pool_.Find(source.data, source.size);
  std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  if (sources_.contains(location->transfer)) {
    return {Code::kInvalidArgument, "a transfer's id is in use already"};
  }
  // The notice goes under the lock, so that no thread's options overtake it. If the socket is full,
  // this tensor takes the ring, and the next one tries again.
  if (place.arena != 0 &&
      (announced_arenas_.contains(place.arena) ||
       channel_.socket()
           .Send(BytesOf(ArenaNotice{place.arena, place.memory->size()}), place.memory->file())
           .ok())) {
    announced_arenas_.insert(place.arena);
    location->arena = place.arena;
    location->offset = place.offset;
  }
  sources_[location->transfer] = {static_cast<const std::byte*>(source.data), source.size,
                                  location->arena};
  return {};
}

void TensorSender::Release(TransferId id, StatusCallback done) {
  {
    std::lock_guard lock(mutex_);
    sources_.erase(id);
    if (being_read_ == id) {
      releases_.push_back(std::move(done));
      return;
    }
  }
  done({});
}

void TensorSender::OnArenaDropped(uint64_t arena) {
  {
    std::lock_guard lock(mutex_);
    if (announced_arenas_.erase(arena) == 0) return;
  }
  services_.Post(kArenaDropped, BytesOf(arena));
}

void TensorSender::OnRequest(const Request& request) {
  {
    std::lock_guard lock(mutex_);
    if (!closed_.ok()) return;
    if (replies_.size() < sources_.size() + kMaxRefusals) {
      const auto source = sources_.find(request.transfer);
      const bool refused = source == sources_.end() || source->second.size != request.size ||
                           std::exchange(source->second.requested, true);
      replies_.push_back({request.transfer, 0, refused});
      return;
    }
  }
  services_.Fail(ProtocolError("it keeps requesting tensors that were not offered"));
}

void TensorSender::Resume() {
  {
    std::lock_guard lock(mutex_);
    if (std::exchange(pumping_, true)) return;
  }
  Pump(Pace::kQuick);
}

// Runs until the replies are sent or the ring is full. It never waits for room: it leaves the ring
// waiting, and the polling thread resumes it.
void TensorSender::Pump(Pace pace) {
  uint64_t copied = 0;
  std::unique_lock lock(mutex_);
  ring_.StopWaiting();
  while (!replies_.empty()) {
    const Reply& reply = replies_.front();
    // A source is gone if the peer released it before it had it all.
    const auto found = reply.refused ? sources_.end() : sources_.find(reply.id);
    const Source* source = found == sources_.end() ? nullptr : &found->second;
    const size_t size =
        source != nullptr ? std::min(source->size - reply.offset, ChunkSizeFor(source->size)) : 0;

    std::byte* slot = ring_.Reserve(kChunkDataOffset + size);
    if (slot == nullptr) {
      if (ring_.broken() || ring_.WaitForRoom()) break;
      ring_.StopWaiting();
      continue;
    }
    if (pace == Pace::kQuick &&
        (copied >= kQuickCopySize || (source != nullptr && source->size > kQuickCopySize))) {
      lock.unlock();
      services_.Defer([this] { Pump(Pace::kDeferred); });
      return;
    }
    copied += size;
    Write(slot, source, size, lock);
  }
  const bool broken = ring_.broken();
  pumping_ = false;
  lock.unlock();
  if (broken) services_.Fail(ProtocolError("its position in the tensor ring is impossible"));
}

// Sends the next piece of the first reply, which with no source is a refusal.
void TensorSender::Write(std::byte* slot, const Source* source, size_t size,
                         std::unique_lock<std::mutex>& lock) {
  Reply& reply = replies_.front();
  const ChunkHeader header{reply.id, reply.offset};
  const Source from = source != nullptr ? *source : Source();
  const RecordKind kind = source != nullptr ? kChunk : kRefusal;
  reply.offset += size;
  if (kind == kRefusal || reply.offset == from.size) replies_.pop_front();
  being_read_ = header.transfer;
  lock.unlock();

  std::memcpy(slot, &header, sizeof(header));
  if (size > 0) copier_.Copy(slot + kChunkDataOffset, from.data + header.offset, size);
  ring_.Commit(kind);
  channel_.Notify(ring_);

  lock.lock();
  being_read_.reset();
  if (releases_.empty()) return;
  std::vector<StatusCallback> releases = std::exchange(releases_, {});
  lock.unlock();
  for (StatusCallback& done : releases) done({});
  lock.lock();
}

void TensorSender::Close(const Status& cause) {
  std::lock_guard lock(mutex_);
  if (closed_.ok()) closed_ = cause;
  for (const auto& [id, source] : sources_) {
    if (source.arena != 0) pool_.Retire(source.arena);
  }
  sources_.clear();
  announced_arenas_.clear();
  replies_.clear();
}

}  // namespace weft::plugin::shm
