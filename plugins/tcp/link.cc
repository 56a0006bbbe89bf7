#include "plugins/tcp/link.h"

#include <cstring>
#include <utility>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::tcp {
namespace {

constexpr size_t kReadBufferSize = sizeof(FrameHeader) + kMaxMessageSize;
// A buffer that a burst has grown past this is given back.
constexpr size_t kKeptCapacity = 4 * kMaxMessageSize;

}  // namespace

Status LinkWriter::Post(FrameHeader::Kind kind, std::string_view payload) {
  std::unique_lock lock(mutex_);
  queued_ += BytesOf(FrameHeader{kind, static_cast<uint32_t>(payload.size())});
  queued_ += payload;
  return corked_ || full_ ? Status() : Flush(std::move(lock));
}

void LinkWriter::Cork() {
  const std::lock_guard lock(mutex_);
  corked_ = true;
}

Status LinkWriter::Uncork() {
  std::unique_lock lock(mutex_);
  corked_ = false;
  return Flush(std::move(lock));
}

Status LinkWriter::Flush(std::unique_lock<std::mutex> lock) {
  if (std::exchange(writing_, true)) return {};
  Status status;
  full_ = false;
  while (status.ok() && !full_ && !(batch_.empty() && queued_.empty())) {
    if (batch_.empty()) batch_.swap(queued_);
    lock.unlock();
    status = wire_.Write(std::string_view(batch_).substr(written_), {}, &written_);
    if (written_ == batch_.size()) {
      written_ = 0;
      batch_.clear();
      if (batch_.capacity() > kKeptCapacity) batch_.shrink_to_fit();
    }
    lock.lock();
    full_ = !batch_.empty();
  }
  writing_ = false;
  return status.ok() ? wire_.AwaitRoom(full_) : status;
}

LinkReader::LinkReader(Wire& wire)
    : wire_(wire), buffer_(std::make_unique_for_overwrite<char[]>(kReadBufferSize)) {}

Status LinkReader::Fill(bool* got_any) {
  end_ -= begin_;
  std::memmove(buffer_.get(), buffer_.get() + std::exchange(begin_, 0), end_);
  const size_t before = end_;
  Status status = wire_.Read({buffer_.get() + end_, kReadBufferSize - end_}, {}, &end_);
  *got_any = end_ > before;
  return status;
}

Status LinkReader::Next(std::optional<Frame>* frame) {
  frame->reset();
  const std::string_view bytes(buffer_.get() + begin_, end_ - begin_);
  FrameHeader header{};
  if (!FromBytes(bytes.substr(0, sizeof header), &header)) return {};
  if (header.size > kMaxMessageSize) return ProtocolError("a link message is too long");
  if (bytes.size() - sizeof header < header.size) return {};
  *frame = {header.kind, bytes.substr(sizeof header, header.size)};
  begin_ += sizeof header + header.size;
  return {};
}

}  // namespace weft::plugin::tcp
