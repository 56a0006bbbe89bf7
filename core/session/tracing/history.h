#ifndef CORE_SESSION_TRACING_HISTORY_H_
#define CORE_SESSION_TRACING_HISTORY_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/session/tracing/clocks.h"
#include "core/session/tracing/log.pb.h"
#include "core/session/tracing/timeline.h"

namespace weft::tracing {

// What one collection got from each member.
struct Round {
  struct Share {
    Log log;
    bool has_log = false;
    std::optional<RoundTrip> trip;  // The quickest.
  };

  // These return false, and keep nothing, if the member's answer makes no sense.
  bool SetLog(int member, std::string_view serialized);
  bool AddTrip(int member, const RoundTrip& trip);

  // Counts the client's Groups. Keys and workers' clocks mean nothing from one to the next.
  int epoch = 0;
  std::vector<Share> shares;  // By member.
};

// The latest rounds. Whole rounds make way, so all members' events cover the same time.
class History {
 public:
  // It keeps the fewest rounds that hold `max_events`.
  explicit History(uint64_t max_events) : max_events_(max_events) {}

  void Add(Round round);

  // `names` are the members'.
  Timeline Finish(const std::vector<std::string>& names) &&;

 private:
  const uint64_t max_events_;
  std::deque<Round> rounds_;
  uint64_t weight_ = 0;
  uint64_t outdated_ = 0;   // Events of the rounds that have made way.
  uint64_t overflown_ = 0;  // Events that members had no room for.
};

}  // namespace weft::tracing

#endif  // CORE_SESSION_TRACING_HISTORY_H_
