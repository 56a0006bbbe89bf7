// What one worker or rank is doing, as it tells another that asks.

#ifndef CORE_SESSION_DIAGNOSIS_ACTIVITY_H_
#define CORE_SESSION_DIAGNOSIS_ACTIVITY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace weft::internal {

struct Activity {
  enum class State : uint8_t {
    kAnswered,  // The rest is its answer. If that is empty, its program is busy elsewhere.
    kSilent,
    kFinished,  // It has done its part, or left.
  };

  // What it needs another member to do with `what`.
  struct Wait {
    enum class Need : uint8_t { kSend, kReceive, kCall, kContinue };

    Need need = Need::kSend;
    std::string what;  // A tensor, as in `"h"`, or for the last two a collective.
  };

  // Only an answer is encoded. Decoding makes its text printable.
  std::string Encode() const;
  static std::optional<Activity> Decode(std::string_view message);

  State state = State::kAnswered;
  std::string doing;          // Work of its own, as in `running node "a" (Conv)`.
  std::map<int, Wait> waits;  // By the other's rank: the first thing that it needs from each.
};

using Activities = std::map<int, Activity>;  // By rank.

// `text` as part of one line: control characters are escaped, and a long one is cut short.
std::string Printable(std::string_view text);

// A name from a model or a program, in quotes, escaped, and cut short if it is long.
std::string Quoted(std::string_view name);

}  // namespace weft::internal

#endif  // CORE_SESSION_DIAGNOSIS_ACTIVITY_H_
