#include "core/comm/backlog.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace weft::comm {
namespace {

// From this many on, an AckFrame rides with whatever is leaving. So it seldom needs a message of
// its own, and a steady exchange cycles through few buffers.
constexpr uint64_t kWorthAcknowledging = 16;

}  // namespace

void Backlog::Take(std::vector<std::string>& batch) {
  if (untold_ >= kWorthAcknowledging) Acknowledge();
  frames_.TakeAll(batch);
  taken_ += batch.size();
}

void Backlog::Keep(std::vector<std::string>& batch) {
  for (std::string& message : batch) kept_.push_back(std::move(message));
  batch.clear();
  sent_ = taken_;
  // An answer can come before the send has returned.
  if (must_rewind_ || acknowledged_ > sent_ - size()) Settle();
}

absl::Status Backlog::OnAck(AckFrame frame) {
  if (frame.count > taken_) {
    return InvalidArgument("it acknowledged ", frame.count, " messages, but was sent ", taken_);
  }
  // One that was replayed may be older than the count that came with the new link.
  acknowledged_ = std::max(acknowledged_, frame.count);
  if (sent_ == taken_) Settle();
  return absl::OkStatus();
}

absl::Status Backlog::Rewind(uint64_t count) {
  if (count < acknowledged_ || count > taken_) {
    return InvalidArgument("it counted ", count, " messages, but was sent ", taken_,
                           " and had acknowledged ", acknowledged_);
  }
  must_rewind_ = true;
  return OnAck({count});
}

void Backlog::Settle() {
  while (size() > sent_ - acknowledged_) frames_.Recycle(std::move(kept_[oldest_++]));
  if (must_rewind_ || oldest_ >= size()) {
    kept_.erase(kept_.begin(), kept_.begin() + std::exchange(oldest_, 0));
  }
  if (std::exchange(must_rewind_, false)) {
    frames_.Prepend(std::exchange(kept_, {}));
    sent_ = taken_ = acknowledged_;
  }
}

void Backlog::OnReceived(size_t size) {
  ++received_;
  untold_bytes_ += size;
  if (++untold_ >= kMostUnacknowledged || untold_bytes_ >= kMostUnacknowledgedBytes) Acknowledge();
}

void Backlog::Acknowledge() {
  frames_.Add(AckFrame{received_});
  untold_ = 0;
  untold_bytes_ = 0;
}

void Backlog::Clear() {
  std::vector<std::string>().swap(kept_);
  oldest_ = 0;
}

}  // namespace weft::comm
