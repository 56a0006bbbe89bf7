// Stream, on gRPC's callback API. Only network.cc includes this, to compile gRPC's headers once.

#ifndef PLUGINS_GRPC_CALL_STREAM_H_
#define PLUGINS_GRPC_CALL_STREAM_H_

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/transport/sdk/drain.h"
#include "plugins/grpc/heap_anchors.h"
#include "plugins/grpc/socket_loop.h"
#include "plugins/grpc/stream.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin::rpc {

class SliceReader final : public Incoming {
 public:
  // Empties `buffer`.
  explicit SliceReader(grpc::ByteBuffer& buffer) {
    if (buffer.Dump(&slices_).ok()) remaining_ = buffer.Length();
    buffer.Clear();
  }

  std::span<const grpc::Slice> slices() const { return slices_; }
  size_t remaining() const override { return remaining_; }

  bool Read(void* destination, size_t size) override {
    if (size > remaining_) return false;
    remaining_ -= size;
    for (auto* out = static_cast<char*>(destination); size > 0;) {
      const grpc::Slice& slice = slices_[index_];
      const size_t count = std::min(size, slice.size() - offset_);
      std::memcpy(out, slice.begin() + offset_, count);
      out += count;
      size -= count;
      offset_ += count;
      if (offset_ == slice.size()) {
        ++index_;
        offset_ = 0;
      }
    }
    return true;
  }

 private:
  std::vector<grpc::Slice> slices_;
  size_t index_ = 0;
  size_t offset_ = 0;
  size_t remaining_ = 0;
};

class SliceWriter final : public Outgoing {
 public:
  size_t size() const override { return size_; }

  void Append(const void* data, size_t size) override {
    copied_.append(static_cast<const char*>(data), size);
    size_ += size;
  }

  void Lend(const void* data, size_t size, void (*give_back)(void*), void* context) override {
    Seal();
    slices_.emplace_back(const_cast<void*>(data), size, give_back, context);
    size_ += size;
  }

  void MoveTo(grpc::ByteBuffer& buffer) {
    Seal();
    grpc::ByteBuffer(slices_.data(), slices_.size()).Swap(&buffer);
    slices_.clear();
  }

 private:
  void Seal() {
    if (!copied_.empty()) slices_.emplace_back(std::exchange(copied_, {}));
  }

  std::vector<grpc::Slice> slices_;
  std::string copied_;  // Appended since the last slice.
  size_t size_ = 0;
};

// What the two ends of a call share. `Reactor` is gRPC's base class for one of them.
//
// A read is always outstanding until the stream breaks, and at most one write. The call is ended
// once neither is. Welcome and goodbye are messages, and not the call's metadata and status,
// because gRPC may drop the messages ahead of a status.
template <typename Reactor>
class CallStream : public Stream,
                   public Reactor,
                   public std::enable_shared_from_this<CallStream<Reactor>> {
 public:
  // `alive` is held until the call is over.
  CallStream(std::shared_ptr<TcpSocket> socket, SocketLoop& loop, std::shared_ptr<Drain> alive)
      : alive_(std::move(alive)), loop_(loop), socket_(std::move(socket)) {}

  void Flush() override {
    std::unique_lock lock(mutex_);
    more_to_write_ = true;
    if (writing_ || !reading_ || broken_) return;
    writing_ = true;
    WriteNext(std::move(lock));
  }

  void Close(std::string reason) override {
    {
      const std::lock_guard lock(mutex_);
      if (broken_ || goodbye_) return;
      goodbye_ = std::move(reason);
      // The peer answers a goodbye by breaking the connection, unless it is frozen.
      loop_.After(kLinger, [weak = this->weak_from_this()] {
        if (const auto self = weak.lock()) self->Abort();
      });
    }
    Flush();
  }

  void Abort() override { Break(); }

  bool broken() const override {
    const std::lock_guard lock(mutex_);
    return broken_;
  }

  void OnReadDone(bool ok) override {
    const Status status = ok ? Receive() : Status(Code::kUnavailable, "the connection broke");
    if (!status.ok()) {
      if (const std::shared_ptr<Handler> handler = Break()) handler->OnClosed(status);
    }
    std::unique_lock lock(mutex_);
    if (!broken_) {
      lock.unlock();
      return this->StartRead(&read_buffer_);
    }
    reading_ = false;
    EndIfIdle(std::move(lock));
  }

  void OnWriteDone(bool ok) override {
    write_buffer_.Clear();
    std::unique_lock lock(mutex_);
    // The read fails too, and reports it, after any message that is still to be delivered.
    write_failed_ = !ok;
    more_to_write_ = true;
    WriteNext(std::move(lock));
  }

 protected:
  // Lets gRPC finish the call, and so call OnDone.
  virtual void EndCall() = 0;

  // False if the stream has broken, which `handler` is then told.
  bool Attach(const std::shared_ptr<Handler>& handler, bool send_welcome) {
    std::unique_lock lock(mutex_);
    if (broken_) {
      lock.unlock();
      handler->OnClosed({Code::kUnavailable, "the connection broke"});
      return false;
    }
    handler_ = handler;
    welcome_due_ = send_welcome;
    welcomed_ = send_welcome;
    return true;
  }

  // From here on the stream keeps itself alive, until CallIsOver.
  void BeginReading() {
    {
      const std::lock_guard lock(mutex_);
      self_ = this->shared_from_this();
      reading_ = true;
    }
    this->StartRead(&read_buffer_);
  }

  void CallIsOver() {
    std::shared_ptr<Drain> alive;
    std::shared_ptr<CallStream> self;
    const std::lock_guard lock(mutex_);
    alive = std::move(alive_);
    self = std::move(self_);
  }

 private:
  // The first byte of each message.
  enum class Tag : uint8_t { kData = 1, kWelcome = 2, kGoodbye = 3 };

  static constexpr std::chrono::seconds kLinger{1};
  static constexpr size_t kMaxReasonSize = 500;

  // Returns the handler, the first time.
  std::shared_ptr<Handler> Break() {
    const std::lock_guard lock(mutex_);
    broken_ = true;
    if (socket_ != nullptr) std::exchange(socket_, nullptr)->Shutdown();
    return std::move(handler_);
  }

  Status Receive() {
    SliceReader message(read_buffer_);
    anchors_.Consider(message.slices());
    Tag tag = {};
    message.Read(&tag, sizeof tag);
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Handler> handler = handler_;
    const bool welcomed = std::exchange(welcomed_, true);
    lock.unlock();
    if (tag == Tag::kGoodbye) {
      std::string reason(std::min(message.remaining(), kMaxReasonSize), '\0');
      message.Read(reason.data(), reason.size());
      std::ranges::replace_if(reason, [](char c) { return c < ' ' || c > '~'; }, '?');
      return {welcomed ? Code::kUnavailable : Code::kPermissionDenied, reason};
    }
    if (handler == nullptr || tag != (welcomed ? Tag::kData : Tag::kWelcome)) {
      return {Code::kDataLoss, "the peer sent a message out of turn"};
    }
    if (welcomed) return handler->OnMessage(message);
    handler->OnWelcome();
    return {};
  }

  // The caller has set `writing_`, which stays set until nothing is left to write.
  void WriteNext(std::unique_lock<std::mutex> lock) {
    while (std::exchange(more_to_write_, false) && !broken_ && !write_failed_ && !goodbye_sent_) {
      if (std::exchange(welcome_due_, false)) return Write(std::move(lock), Tag::kWelcome, "");
      // Read first, so that a goodbye follows all that was queued before Close.
      const bool closing = goodbye_.has_value();
      std::shared_ptr<Handler> handler = handler_;
      lock.unlock();
      SliceWriter message;
      const Tag tag = Tag::kData;
      message.Append(&tag, sizeof tag);
      if (handler != nullptr) std::exchange(handler, nullptr)->Produce(message);
      if (message.size() > sizeof tag) return Write(message);
      lock.lock();
      if (closing) {
        goodbye_sent_ = true;
        return Write(std::move(lock), Tag::kGoodbye, *goodbye_);
      }
    }
    writing_ = false;
    EndIfIdle(std::move(lock));
  }

  void Write(std::unique_lock<std::mutex> lock, Tag tag, const std::string& text) {
    SliceWriter message;
    message.Append(&tag, sizeof tag);
    message.Append(text.data(), text.size());
    lock.unlock();
    Write(message);
  }

  void Write(SliceWriter& message) {
    message.MoveTo(write_buffer_);
    this->StartWrite(&write_buffer_);
  }

  void EndIfIdle(std::unique_lock<std::mutex> lock) {
    const bool idle = !reading_ && !writing_;
    lock.unlock();
    if (idle) EndCall();
  }

  std::shared_ptr<Drain> alive_;
  SocketLoop& loop_;
  grpc::ByteBuffer read_buffer_;
  HeapAnchors anchors_;
  grpc::ByteBuffer write_buffer_;

  mutable std::mutex mutex_;
  std::shared_ptr<TcpSocket> socket_;
  std::shared_ptr<CallStream> self_;
  std::shared_ptr<Handler> handler_;
  std::optional<std::string> goodbye_;
  bool reading_ = false;
  bool writing_ = false;
  bool more_to_write_ = false;
  bool welcome_due_ = false;
  bool welcomed_ = false;
  bool goodbye_sent_ = false;
  bool write_failed_ = false;
  bool broken_ = false;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_CALL_STREAM_H_
