#include "core/session/tracing/history.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace weft::tracing {
namespace {

using Rounds = std::vector<const Round*>;

// 36 years, which leaves room to add and subtract a few.
bool IsTime(int64_t time) { return time >= 0 && time < int64_t{1} << 60; }

bool IsValid(const Log& log, int members) {
  const auto is_text = [&](uint32_t index) { return std::cmp_less(index, log.texts_size()); };
  const auto is_span = [&](const Log::Span& span) {
    return Log::Span::Kind_IsValid(span.kind()) && is_text(span.name()) && is_text(span.op()) &&
           IsTime(span.begin()) && IsTime(span.end()) && span.begin() <= span.end();
  };
  const auto is_tensor = [&](const Log::Tensor& tensor) {
    return is_text(tensor.name()) && IsTime(tensor.time()) && tensor.peer() >= 0 &&
           tensor.peer() < members;
  };
  return std::ranges::all_of(log.spans(), is_span) &&
         std::ranges::all_of(log.unfinished(), is_span) &&
         std::ranges::all_of(log.tensors(), is_tensor);
}

uint64_t EventsOf(const Round& round) {
  uint64_t events = 0;
  for (const Round::Share& share : round.shares) {
    events += share.log.spans_size() + share.log.tensors_size();
  }
  return events;
}

// In events. A round in which nothing ended takes memory too.
uint64_t WeightOf(const Round& round) {
  uint64_t weight = EventsOf(round);
  for (const Round::Share& share : round.shares) {
    weight += 1 + share.log.unfinished_size() + share.log.peers_size();
  }
  return weight;
}

Timeline::Span::Kind KindOf(const Log::Span& span) {
  using enum Timeline::Span::Kind;
  switch (span.kind()) {
    case Log::Span::LAUNCH:
      return kLaunch;
    case Log::Span::ASYNC:
      return kAsync;
    case Log::Span::OPERATION:
      return kOperation;
    default:
      return kKernel;
  }
}

// Adds the rounds of one epoch to a Timeline.
class Merger {
 public:
  Merger(Rounds rounds, Timeline& timeline)
      : rounds_(std::move(rounds)),
        timeline_(timeline),
        members_(static_cast<int>(timeline.members.size())) {}

  void Run() && {
    for (int member = 0; member < members_; ++member) FitClock(member);
    const int client = members_ - 1;
    ForEachSpan(client, [&](const Log& log, const Log::Span& span, bool) {
      steps_[span.operation()] = log.texts(span.name());
    });
    for (int member = 0; member < members_; ++member) MatchTensors(member);

    std::vector<CausalOrder::Message> messages;
    for (const Timeline::Transfer& transfer : transfers_) {
      if (!transfer.sent || !transfer.arrived) continue;
      messages.push_back({transfer.from, transfer.to, *transfer.sent, *transfer.arrived});
    }
    const CausalOrder order(members_, messages);
    for (Timeline::Transfer& transfer : transfers_) AddTransfer(transfer, order);
    for (int member = 0; member < members_; ++member) AddSpans(member, order);
  }

 private:
  void FitClock(int member) {
    std::vector<RoundTrip> trips;
    for (const Round* round : rounds_) {
      if (const auto& trip = round->shares[member].trip) trips.push_back(*trip);
    }
    const ClockMap& clock = clocks_.emplace_back(trips);
    if (trips.empty()) return;
    timeline_.members[member].clock_offset = clock.offset();
    timeline_.members[member].clock_error = clock.error();
  }

  template <typename Visit>
  void ForEachSpan(int member, Visit visit) const {
    const Log* last = nullptr;
    for (const Round* round : rounds_) {
      if (!round->shares[member].has_log) continue;
      last = &round->shares[member].log;
      for (const Log::Span& span : last->spans()) visit(*last, span, /*is_unfinished=*/false);
    }
    if (last == nullptr) return;
    for (const Log::Span& span : last->unfinished()) visit(*last, span, /*is_unfinished=*/true);
  }

  std::string_view StepOf(uint64_t operation) const {
    const auto step = steps_.find(operation);
    return step == steps_.end() ? std::string_view() : step->second;
  }

  void MatchTensors(int member) {
    absl::flat_hash_map<int, const Log::Peer*> routes;  // A log lacks the peers that have gone.
    for (const Round* round : rounds_) {
      const Log& log = round->shares[member].log;
      for (const Log::Peer& peer : log.peers()) routes[peer.rank()] = &peer;
      for (const Log::Tensor& tensor : log.tensors()) {
        Timeline::Transfer& transfer = TransferOf(member, tensor);
        (tensor.is_arrival() ? transfer.arrived : transfer.sent) =
            clocks_[member].ToClient(tensor.time());
        if (transfer.name.empty()) transfer.name = log.texts(tensor.name());
        // Only the sender knows where the tensor lay, which decides its way.
        const Log::Peer* route = routes[tensor.peer()];
        if (route == nullptr || (tensor.is_arrival() && !transfer.transport.empty())) continue;
        const bool is_direct = tensor.on_device() && !route->device_transport().empty();
        transfer.transport = is_direct ? route->device_transport() : route->transport();
      }
    }
  }

  Timeline::Transfer& TransferOf(int member, const Log::Tensor& tensor) {
    const int from = tensor.is_arrival() ? tensor.peer() : member;
    const int to = tensor.is_arrival() ? member : tensor.peer();
    const auto [entry, is_new] =
        by_key_.try_emplace({from, to, tensor.operation(), tensor.key()}, transfers_.size());
    if (is_new) {
      transfers_.push_back(
          {.from = from, .to = to, .step = StepOf(tensor.operation()), .bytes = tensor.bytes()});
    }
    return transfers_[entry->second];
  }

  void AddTransfer(Timeline::Transfer& transfer, const CausalOrder& order) {
    if (transfer.sent) transfer.sent = order.Adjust(transfer.from, *transfer.sent);
    if (transfer.arrived) transfer.arrived = order.Adjust(transfer.to, *transfer.arrived);
    if (transfer.sent && transfer.arrived && *transfer.sent >= *transfer.arrived) {
      // A clock has gone backwards. Both ends stay, but no arrow joins them.
      timeline_.transfers.emplace_back(transfer).arrived.reset();
      transfer.sent.reset();
    }
    timeline_.transfers.push_back(transfer);
  }

  void AddSpans(int member, const CausalOrder& order) {
    const auto place = [&](int64_t time) {
      return order.Adjust(member, clocks_[member].ToClient(time));
    };
    ForEachSpan(member, [&](const Log& log, const Log::Span& span, bool is_unfinished) {
      timeline_.spans.push_back({.kind = KindOf(span),
                                 .is_unfinished = is_unfinished,
                                 .member = member,
                                 .thread = span.thread(),
                                 .lane = span.lane(),
                                 .name = log.texts(span.name()),
                                 .op = log.texts(span.op()),
                                 .step = StepOf(span.operation()),
                                 .begin = place(span.begin()),
                                 .end = place(span.end())});
    });
  }

  const Rounds rounds_;
  Timeline& timeline_;
  const int members_;
  std::vector<ClockMap> clocks_;                           // By member.
  absl::flat_hash_map<uint64_t, std::string_view> steps_;  // By operation.
  std::vector<Timeline::Transfer> transfers_;
  absl::flat_hash_map<std::tuple<int, int, uint64_t, uint64_t>, size_t> by_key_;
};

void StartAtZero(Timeline& timeline) {
  const auto for_each_time = [&](auto visit) {
    for (Timeline::Span& span : timeline.spans) {
      visit(span.begin);
      visit(span.end);
    }
    for (Timeline::Transfer& transfer : timeline.transfers) {
      if (transfer.sent) visit(*transfer.sent);
      if (transfer.arrived) visit(*transfer.arrived);
    }
  };
  int64_t origin = INT64_MAX;
  for_each_time([&](int64_t time) { origin = std::min(origin, time); });
  for_each_time([&](int64_t& time) { time -= origin; });
}

}  // namespace

bool Round::SetLog(int member, std::string_view serialized) {
  Share& share = shares[member];
  share.has_log =
      share.log.ParseFromString(serialized) && IsValid(share.log, static_cast<int>(shares.size()));
  if (!share.has_log) share.log = Log();
  return share.has_log;
}

bool Round::AddTrip(int member, const RoundTrip& trip) {
  if (!IsTime(trip.remote)) return false;
  std::optional<RoundTrip>& quickest = shares[member].trip;
  if (!quickest || trip.error() < quickest->error()) quickest = trip;
  return true;
}

void History::Add(Round round) {
  for (const Round::Share& share : round.shares) overflown_ += share.log.dropped();
  weight_ += WeightOf(round);
  rounds_.push_back(std::move(round));
  while (rounds_.size() > 1 && weight_ - WeightOf(rounds_.front()) >= max_events_) {
    weight_ -= WeightOf(rounds_.front());
    outdated_ += EventsOf(rounds_.front());
    rounds_.pop_front();
  }
}

Timeline History::Finish(const std::vector<std::string>& names) && {
  const auto rounds = std::make_shared<const std::deque<Round>>(std::move(rounds_));
  Timeline timeline{.texts = rounds};
  for (const std::string& name : names) timeline.members.push_back({name});
  for (auto next = rounds->begin(); next != rounds->end();) {
    Rounds epoch = {&*next++};
    while (next != rounds->end() && next->epoch == epoch[0]->epoch) epoch.push_back(&*next++);
    Merger(std::move(epoch), timeline).Run();
  }
  StartAtZero(timeline);

  if (outdated_ > 0) {
    timeline.omissions.push_back(absl::StrCat("the trace lacks the first ", outdated_,
                                              " events, as it keeps about the last ", max_events_));
  }
  if (overflown_ > 0) {
    timeline.omissions.push_back(absl::StrCat("the trace has gaps: ", overflown_,
                                              " events came faster than they could be collected"));
  }
  return timeline;
}

}  // namespace weft::tracing
