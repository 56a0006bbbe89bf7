#include "plugins/tcp/tensor_receiver.h"

#include <algorithm>

namespace weft::plugin::tcp {

Status TensorReceiver::Expect(TransferId id, const TensorView& destination, StatusCallback& done) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  if (transfers_.contains(id)) return {Code::kInvalidArgument, "a transfer was started twice"};
  transfers_[id] = {{static_cast<char*>(destination.data), destination.size}, std::move(done)};
  return {};
}

Status TensorReceiver::Pump() {
  Ended ended;
  std::unique_lock lock(mutex_);
  Status status = closed_.ok() ? Read(ended) : Status();
  lock.unlock();
  for (auto& [done, result] : ended) done(std::move(result));
  return status;
}

Status TensorReceiver::Read(Ended& ended) {
  for (size_t total = 0; total < kChunkSize;) {
    const auto header_left =
        std::span(reinterpret_cast<char*>(&next_), sizeof next_).subspan(next_read_);
    size_t count = 0;
    if (Status status = wire_.Read(bytes_left_, header_left, &count); !status.ok()) return status;
    total += std::max(count, kSmallestShare);

    const size_t of_chunk = std::min(count, bytes_left_.size());
    bytes_left_ = bytes_left_.subspan(of_chunk);
    if (of_chunk > 0 && bytes_left_.empty() && transfers_.at(current_).unfilled.empty()) {
      End(current_, {}, ended);
    }
    next_read_ += count - of_chunk;
    if (next_read_ < sizeof next_) break;  // The socket is empty.
    if (Status status = StartChunk(ended); !status.ok()) return status;
  }
  return {};
}

Status TensorReceiver::StartChunk(Ended& ended) {
  const auto found = transfers_.find(next_.transfer);
  if (found == transfers_.end()) return ProtocolError("it sent a tensor that was not requested");
  std::span<char>& unfilled = found->second.unfilled;
  if (next_.size > unfilled.size()) return ProtocolError("a chunk does not fit its tensor");
  next_read_ = 0;
  current_ = next_.transfer;
  bytes_left_ = unfilled.first(next_.size);
  unfilled = unfilled.subspan(next_.size);
  if (next_.size == 0) {
    End(current_, {Code::kFailedPrecondition, "the peer does not hold the tensor that was offered"},
        ended);
  }
  return {};
}

void TensorReceiver::End(TransferId id, Status status, Ended& ended) {
  ended.emplace_back(std::move(transfers_.extract(id).mapped().done), std::move(status));
}

void TensorReceiver::Close(const Status& cause) {
  std::unique_lock lock(mutex_);
  if (closed_.ok()) closed_ = cause;
  auto failed = std::exchange(transfers_, {});
  lock.unlock();
  for (auto& [id, transfer] : failed) transfer.done(cause);
}

}  // namespace weft::plugin::tcp
