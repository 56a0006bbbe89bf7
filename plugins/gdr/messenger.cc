#include "plugins/gdr/messenger.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {
namespace {

// The immediate data: a Kind, or 0 for credits alone; whether a message ends; and credits.
constexpr uint32_t kKindMask = 3;
constexpr uint32_t kLastFragment = 4;
constexpr uint32_t kCreditShift = 8;

constexpr size_t kMaxRefusals = 64 * kKiB;

}  // namespace

Messenger::Messenger(SendQueue& queue, uint64_t tag, uint32_t depth, Handler handler,
                     FailureHandler fail)
    : queue_(queue),
      tag_(tag),
      depth_(depth),
      window_(depth - 2),
      handler_(std::move(handler)),
      fail_(std::move(fail)),
      credits_(window_) {}

void Messenger::Start(ibv_qp* pair, const Span& memory) {
  pair_ = pair;
  slots_ = memory.Part(0, depth_ * kFragmentSize);
  send_buffer_ = FreeList(memory.Part(slots_.size, kSendBufferSize));
  for (uint32_t index = 0; index < depth_; ++index) PostReceive(index);
  Pump();
}

void Messenger::PostReceive(uint32_t index) {
  if (pair_ == nullptr) return;
  ibv_sge piece = {Slot(index).address(), kFragmentSize, slots_.local_key};
  ibv_recv_wr request = {.wr_id = tag_, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(pair_, &request, &refused)) {
    Close();
    fail_(SystemError("post a receive to the card", error));
  }
}

void Messenger::OnReceive(const ibv_wc& completion) {
  const uint32_t immediate = ntohl(completion.imm_data);
  const uint32_t kind = immediate & kKindMask;
  const uint32_t credits = immediate >> kCreditShift;
  if ((completion.wc_flags & IBV_WC_WITH_IMM) == 0 || completion.byte_len > kFragmentSize ||
      kind == kKindMask || credits > window_ - credits_) {
    return fail_(ProtocolError("it sent a malformed fragment"));
  }
  const uint32_t index = std::exchange(next_slot_, (next_slot_ + 1) % depth_);
  if (kind != 0) {
    Assemble(static_cast<Kind>(kind), (immediate & kLastFragment) != 0,
             {reinterpret_cast<const char*>(Slot(index).data), completion.byte_len});
  }
  // Credits count, either way, only once the slot is posted again.
  PostReceive(index);
  credits_ += credits;
  if (kind != 0) ++owed_;
  Pump();
}

void Messenger::Assemble(Kind kind, bool last, std::string_view fragment) {
  if (last && partial_.empty()) return handler_(kind, fragment);
  if (partial_.size() + fragment.size() > kMaxMessageSize) {
    return fail_(ProtocolError("it sent a message that is too long"));
  }
  partial_.append(fragment);
  if (!last) return;
  handler_(kind, partial_);
  partial_.clear();
}

void Messenger::Send(Kind kind, std::string message) {
  outgoing_.push_back({kind, std::move(message)});
  Pump();
}

void Messenger::Refuse(std::string message) {
  if (refusals_ == kMaxRefusals) {
    return fail_(ProtocolError("it keeps requesting tensors that were not offered"));
  }
  ++refusals_;
  outgoing_.push_back({.kind = Kind::kControl, .bytes = std::move(message), .is_refusal = true});
  Pump();
}

void Messenger::Pump() {
  while (SendFragment()) {
  }
  // Each of these returns at least half of the window, so at most two can be unread.
  if (pair_ != nullptr && 2 * owed_ >= window_) {
    queue_.Send({}, std::exchange(owed_, 0) << kCreditShift, {});
  }
}

bool Messenger::SendFragment() {
  if (pair_ == nullptr || outgoing_.empty() || credits_ == 0) return false;
  Outgoing& message = outgoing_.front();
  const uint64_t size = std::min(message.bytes.size() - message.sent, kFragmentSize);
  const std::optional<Span> buffer = send_buffer_.Take(std::max<uint64_t>(size, 1));
  if (!buffer) return false;
  std::memcpy(buffer->data, message.bytes.data() + message.sent, size);
  message.sent += size;
  uint32_t immediate = static_cast<uint32_t>(message.kind) | std::exchange(owed_, 0)
                                                                 << kCreditShift;
  if (message.sent == message.bytes.size()) {
    immediate |= kLastFragment;
    if (message.is_refusal) --refusals_;
    outgoing_.pop_front();
  }
  --credits_;
  queue_.Send(buffer->Part(0, size), immediate, [this, data = buffer->data] {
    send_buffer_.Return(data);
    Pump();
  });
  return true;
}

}  // namespace weft::plugin::gdr
