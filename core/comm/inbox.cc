#include "core/comm/inbox.h"

#include <utility>

#include "core/base/status.h"

namespace weft::comm {

std::optional<Match> Inbox::Push(Incoming receive) {
  const Key key = receive.key;
  if (auto node = unclaimed_.extract(key)) {
    return Match{std::move(node.mapped()), std::move(receive)};
  }
  waiting_.emplace(key, std::move(receive));
  KeepPeerMoving();
  return std::nullopt;
}

absl::StatusOr<std::optional<Match>> Inbox::OnOffer(const OfferFrame& frame, bool step_is_over) {
  const OfferHeader& header = frame.header;
  const Key& key = header.key;
  if (header.wanted ? !step_is_over && !named_.contains(key) : held_ == window_) {
    return InvalidArgument("it offered ", FormatKey(key), " beyond the window of ", window_);
  }
  if (unclaimed_.contains(key)) return InvalidArgument("it offered ", FormatKey(key), " twice");
  if (header.id != 0 && !pinned_.insert(header.id).second) {
    return InvalidArgument("it used the transfer number ", header.id, " twice");
  }
  if (!header.wanted) ++held_;
  if (step_is_over) {
    Discard(header);
    return std::nullopt;
  }

  auto receive = waiting_.extract(key);
  if (!receive) {
    receive = named_.extract(key);
    // If the offer crossed our want, the peer would remember that want for ever.
    if (receive && !header.wanted) replies_.Add(WantFrame{key, false});
  }
  Offer offer{header, std::string(frame.payload)};
  std::optional<Match> match;
  if (receive) {
    match = Match{std::move(offer), std::move(receive.mapped())};
  } else {
    unclaimed_.emplace(key, std::move(offer));
  }
  KeepPeerMoving();
  return match;
}

void Inbox::Consume(const OfferHeader& offer) {
  if (offer.wanted) return;
  ++owed_;
  KeepPeerMoving();
}

void Inbox::Release(plugin::TransferId id, bool declined) {
  if (pinned_.erase(id) > 0) replies_.Add(ReleaseFrame{id, declined});
}

void Inbox::ReleaseLost(plugin::TransferId id) {
  if (pinned_.erase(id) > 0) replies_.Add(ReleaseFrame{.id = id, .lost = true});
}

void Inbox::OnWithdraw(WithdrawFrame frame) {
  const auto node = unclaimed_.extract(frame.key);
  if (!node) return;
  Release(node.mapped().header.id, /*declined=*/true);
  Consume(node.mapped().header);
}

std::optional<Incoming> Inbox::Cancel(const Key& key) {
  auto node = waiting_.extract(key);
  if (!node) return std::nullopt;
  return std::move(node.mapped());
}

void Inbox::Discard(const OfferHeader& offer) {
  Release(offer.id, declining_);
  Consume(offer);
}

std::vector<Incoming> Inbox::Drop(StepRange steps) {
  std::vector<Incoming> dropped = TakeSteps(waiting_, steps);
  for (Incoming& receive : TakeSteps(named_, steps)) {
    replies_.Add(WantFrame{receive.key, false});
    dropped.push_back(std::move(receive));
  }
  for (const Offer& offer : TakeSteps(unclaimed_, steps)) Discard(offer.header);
  return dropped;
}

void Inbox::ReturnCredits() {
  if (owed_ == 0) return;
  replies_.Add(CreditFrame{static_cast<uint32_t>(owed_)});
  held_ -= std::exchange(owed_, 0);
}

void Inbox::ListWaits(int rank, std::vector<Wait>& waits) const {
  for (const KeyMap<Incoming>* receives : {&named_, &waiting_}) {
    for (const auto& [key, receive] : *receives) {
      waits.push_back({Wait::Kind::kOffer, rank, key, receive.options.name});
    }
  }
}

void Inbox::KeepPeerMoving() {
  // Credits get a message of their own only when the peer may be running short.
  if (held_ == window_ || owed_ * 4 >= window_) ReturnCredits();

  // A window that is full of transfers empties by itself, and naming keys would only lift the bound
  // on them. One that is mostly unclaimed may never empty.
  if (held_ < window_ || std::ssize(unclaimed_) * 2 <= window_) return;
  for (const auto& [key, receive] : waiting_) replies_.Add(WantFrame{key, true});
  named_.merge(waiting_);
}

}  // namespace weft::comm
