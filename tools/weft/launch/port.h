#ifndef TOOLS_WEFT_LAUNCH_PORT_H_
#define TOOLS_WEFT_LAUNCH_PORT_H_

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::cli {

// A TCP port that the system gives to no other program while this lives, and on which rank 0 may
// listen all the same: it is bound with SO_REUSEADDR, and never listened on.
class ReservedPort {
 public:
  static absl::StatusOr<ReservedPort> OnLoopback();

  ReservedPort(ReservedPort&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), number_(other.number_) {}
  ~ReservedPort();

  uint16_t number() const { return number_; }

 private:
  explicit ReservedPort(int fd) : fd_(fd) {}

  int fd_;
  uint16_t number_ = 0;
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_LAUNCH_PORT_H_
