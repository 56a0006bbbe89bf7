#include "core/comm/outbox.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace weft::comm {
namespace {

// Far more receives than any member posts. It bounds what a faulty one can make us remember.
constexpr size_t kMaxWants = size_t{1} << 22;

}  // namespace

std::optional<Outgoing> Outbox::Push(Outgoing send) {
  if (wanted_.erase(send.key) > 0) {
    send.wanted = true;
  } else if (credits_ > 0) {
    --credits_;
  } else {
    const Key key = send.key;
    waiting_.emplace(key, std::move(send));
    return std::nullopt;
  }
  return send;
}

bool Outbox::TryTakeCredit(const Key& key) {
  // With a credit in hand, no send is waiting.
  if (credits_ == 0 || wanted_.contains(key)) return false;
  --credits_;
  return true;
}

absl::Status Outbox::OnCredit(CreditFrame frame, std::vector<Outgoing>& ready) {
  if (frame.count > window_ - credits_) {
    return InvalidArgument("it returned ", frame.count, " credits, but held ", window_ - credits_);
  }
  for (credits_ += frame.count; credits_ > 0 && !waiting_.empty(); --credits_) {
    ready.push_back(std::move(waiting_.extract(waiting_.begin()).mapped()));
  }
  return absl::OkStatus();
}

absl::Status Outbox::OnWant(WantFrame frame, std::vector<Outgoing>& ready) {
  if (!frame.wanted) {
    wanted_.erase(frame.key);
  } else if (auto node = waiting_.extract(frame.key)) {
    node.mapped().wanted = true;
    ready.push_back(std::move(node.mapped()));
  } else if (wanted_.size() < kMaxWants) {
    wanted_.insert(frame.key);
  } else {
    return InvalidArgument("it awaits more than ", kMaxWants, " tensors");
  }
  return absl::OkStatus();
}

std::optional<Outgoing> Outbox::Withdraw(const Key& key) {
  const auto entry = waiting_.find(key);
  if (entry == waiting_.end() || !entry->second.lent) return std::nullopt;
  return std::move(waiting_.extract(entry).mapped());
}

void Outbox::Pin(plugin::TransferId id, Tensor tensor, std::unique_ptr<Device::Event> ready,
                 const Key& key) {
  pins_[id] = {.tensor = std::move(tensor), .ready = std::move(ready), .key = key};
}

void Outbox::MarkLent(plugin::TransferId id, const Key& key, DoneCallback on_return) {
  Pinned& pin = pins_[id];
  pin.on_return = std::move(on_return);
  pin.key = key;
  lent_.insert(key);
}

void Outbox::MarkOffered(plugin::TransferId id) { pins_[id].on_offer = true; }

absl::Status Outbox::OnRelease(ReleaseFrame frame) {
  const auto pin = pins_.find(frame.id);
  if (pin == pins_.end() || !std::exchange(pin->second.on_offer, false)) {
    return InvalidArgument("it released transfer ", frame.id, ", which it does not hold");
  }
  return absl::OkStatus();
}

Outbox::Pinned Outbox::Unpin(plugin::TransferId id) {
  Pinned pin = std::move(pins_.extract(id).mapped());
  if (pin.on_return) lent_.erase(pin.key);
  return pin;
}

std::vector<Outbox::Pinned> Outbox::UnpinAll() {
  std::vector<Pinned> all;
  for (auto& [id, pin] : std::exchange(pins_, {})) all.push_back(std::move(pin));
  lent_.clear();
  return all;
}

void Outbox::ListWaits(int rank, std::vector<Wait>& waits) const {
  const size_t first = waits.size();
  for (const auto& [id, pin] : pins_) {
    if (pin.on_offer) waits.push_back({Wait::Kind::kRelease, rank, pin.key});
  }
  std::ranges::sort(waits.begin() + first, waits.end(), KeyOrder(), &Wait::key);
  for (const auto& [key, send] : waiting_) waits.push_back({Wait::Kind::kCredit, rank, key});
}

}  // namespace weft::comm
