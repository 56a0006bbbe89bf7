#ifndef CORE_COMM_LOBBY_H_
#define CORE_COMM_LOBBY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft::comm {

// The callers that have yet to pass the Gate and say Hello.
//
// If a full lobby turned newcomers away, idle connections could lock everyone out. So the machine
// with the most callers loses its oldest instead: a real caller is through in three round trips.
//
// Not thread-safe.
class Lobby {
 public:
  explicit Lobby(size_t capacity) : capacity_(capacity) {}

  // Returns the caller to hang up on, if any. Ids rise. `address` is "HOST:PORT", or any text.
  std::optional<uint64_t> Enter(uint64_t caller, std::string_view address);
  // Does nothing if it is not here.
  void Leave(uint64_t caller);

  // A line for the log. It is empty if the last was too recent; the next then counts this one.
  std::string NoteRefusal(uint64_t caller, const absl::Status& reason, absl::Duration now);

 private:
  const size_t capacity_;
  std::map<uint64_t, std::string> addresses_;
  std::map<std::string, std::set<uint64_t>> by_machine_;

  absl::Duration quiet_until_ = -absl::InfiniteDuration();
  uint64_t unreported_ = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_LOBBY_H_
