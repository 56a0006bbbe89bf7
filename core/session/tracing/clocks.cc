#include "core/session/tracing/clocks.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <ranges>

namespace weft::tracing {
namespace {

// Two crystals are seldom further apart.
constexpr double kDrift = 100e-6;
// A delay beyond this is no error of measurement.
constexpr int64_t kMaxDelay = int64_t{3600} * 1'000'000'000;

// Drops each trip about whose time an earlier, quicker one says more, even allowing for drift.
template <typename Trips>
std::vector<RoundTrip> WithoutSlow(const Trips& trips) {
  std::vector<RoundTrip> kept;
  for (const RoundTrip& trip : trips) {
    if (kept.empty() ||
        trip.error() <= kept.back().error() + (kDrift * std::abs(trip.asked - kept.back().asked))) {
      kept.push_back(trip);
    }
  }
  return kept;
}

// One end of a message. At equal times an arrival sorts first, as its delay moves that time.
struct End {
  int64_t time = 0;
  bool is_send = false;
  size_t message = 0;

  auto operator<=>(const End&) const = default;
};

}  // namespace

ClockMap::ClockMap(std::span<const RoundTrip> trips) {
  if (trips.empty()) return;
  const RoundTrip quickest = std::ranges::min(trips, {}, &RoundTrip::error);
  error_ = quickest.error();
  const auto allows_one_clock = [](const RoundTrip& trip) {
    return trip.asked <= trip.remote && trip.remote <= trip.answered;
  };
  if (std::ranges::all_of(trips, allows_one_clock)) return;
  offset_ = quickest.remote - quickest.midpoint();

  std::vector<RoundTrip> good = WithoutSlow(trips | std::views::reverse);
  std::ranges::reverse(good);
  for (const RoundTrip& trip : WithoutSlow(good)) {
    if (anchors_.empty() || trip.remote > anchors_.back().remote) anchors_.push_back(trip);
  }
}

int64_t ClockMap::ToClient(int64_t remote) const {
  if (anchors_.empty()) return remote;
  const auto after = std::ranges::upper_bound(anchors_, remote, {}, &RoundTrip::remote);
  const RoundTrip& base = after == anchors_.begin() ? *after : *std::prev(after);
  const int64_t elapsed = remote - base.remote;
  if (after == anchors_.begin() || after == anchors_.end()) return base.midpoint() + elapsed;
  const double part = static_cast<double>(elapsed) / (after->remote - base.remote);
  return base.midpoint() + std::llround(part * (after->midpoint() - base.midpoint()));
}

// Replays the members' ends, each in its own order, where an arrival waits for its send.
CausalOrder::CausalOrder(int members, std::span<const Message> messages) : delays_(members) {
  std::vector<std::vector<End>> left(members);  // Latest first.
  for (size_t i = 0; i < messages.size(); ++i) {
    left[messages[i].from].push_back({messages[i].sent, /*is_send=*/true, i});
    left[messages[i].to].push_back({messages[i].arrived, /*is_send=*/false, i});
  }
  for (std::vector<End>& ends : left) std::ranges::sort(ends, std::ranges::greater());

  std::vector<std::optional<int64_t>> sent(messages.size());
  // Returns false if the member has to wait.
  const auto replay = [&](int member, const End& end) {
    std::vector<Delay>& delays = delays_[member];
    const int64_t delay = delays.empty() ? 0 : delays.back().amount;
    if (end.is_send) sent[end.message] = end.time + delay;
    if (!sent[end.message]) return false;
    const int64_t needed = *sent[end.message] + kLeastTransit - end.time;
    if (!end.is_send && needed > delay && needed < kMaxDelay) delays.push_back({end.time, needed});
    return true;
  };
  while (true) {
    bool has_advanced = false;
    for (int member = 0; member < members; ++member) {
      for (auto& ends = left[member]; !ends.empty() && replay(member, ends.back());) {
        ends.pop_back();
        has_advanced = true;
      }
    }
    const auto waiting = std::ranges::find_if(left, [](const auto& ends) { return !ends.empty(); });
    if (waiting == left.end()) return;
    if (!has_advanced) waiting->pop_back();  // They wait in a circle.
  }
}

int64_t CausalOrder::Adjust(int member, int64_t time) const {
  const std::vector<Delay>& delays = delays_[member];
  const auto after = std::ranges::upper_bound(delays, time, {}, &Delay::from);
  return after == delays.begin() ? time : time + std::prev(after)->amount;
}

}  // namespace weft::tracing
