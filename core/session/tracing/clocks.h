// Brings the clocks of several machines onto one axis. Times are in nanoseconds.

#ifndef CORE_SESSION_TRACING_CLOCKS_H_
#define CORE_SESSION_TRACING_CLOCKS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace weft::tracing {

// A worker's clock showed `remote` at some time between `asked` and `answered` of the client's.
struct RoundTrip {
  int64_t midpoint() const { return asked + error(); }
  int64_t error() const { return (answered - asked) / 2; }

  int64_t asked = 0;
  int64_t remote = 0;
  int64_t answered = 0;
};

// Converts a worker's times to the client's. It interpolates between the quickest round trips,
// which follows drift, and never reverses two times.
class ClockMap {
 public:
  // `trips` are in order. If none contradicts it, the two are taken to share one clock.
  explicit ClockMap(std::span<const RoundTrip> trips);

  int64_t ToClient(int64_t remote) const;

  // How far ahead the worker's clock was at the quickest trip.
  int64_t offset() const { return offset_; }
  // That trip's error().
  int64_t error() const { return error_; }

 private:
  std::vector<RoundTrip> anchors_;  // Empty for a shared clock.
  int64_t offset_ = 0;
  int64_t error_ = 0;
};

// A transfer can be quicker than a round trip's error, and then seem to end before it starts. This
// delays its receiver's times from that arrival on, by the least that puts the two in order. So
// what the receiver did next stays after the arrival.
class CausalOrder {
 public:
  struct Message {
    int from = 0;
    int to = 0;
    int64_t sent = 0;
    int64_t arrived = 0;
  };

  // No real transfer is quicker, and a viewer's rounding cannot close the gap.
  static constexpr int64_t kLeastTransit = 100;

  // Orders all of `messages`, unless no real clocks could have given their times.
  CausalOrder(int members, std::span<const Message> messages);

  int64_t Adjust(int member, int64_t time) const;

 private:
  struct Delay {
    int64_t from = 0;  // Until the next.
    int64_t amount = 0;
  };
  std::vector<std::vector<Delay>> delays_;  // By member, and then in order.
};

}  // namespace weft::tracing

#endif  // CORE_SESSION_TRACING_CLOCKS_H_
