#ifndef CORE_COMM_GATE_H_
#define CORE_COMM_GATE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/comm/control.h"

namespace weft::comm {

// One end of the exchange that opens every control channel, in which two hosts show that they speak
// one version and hold one token, or that neither holds any.
//
//   caller                      listener
//   Knock            ->                       a version and a nonce
//                    <-         Challenge     a nonce; with no token, that is all
//   Proof            ->                       an HMAC of the sender's role and both nonces
//                    <-         Proof
//
// The listener may answer with a Refusal instead. It proves itself last, so that a stranger gets
// nothing to test guesses of the token against.
//
// It does no I/O, and keeps no time. Not thread-safe.
class Gate {
 public:
  struct Step {
    std::string reply;    // A message to send, even after an error, unless it is empty.
    absl::Status status;  // An error is final: hang up. In its text, "it" is the listener.
  };

  // `token` may be empty, and must outlive the Gate.
  explicit Gate(std::string_view token) : token_(token) {}

  // Makes this the caller's end, and returns its first message. Otherwise it is the listener's.
  std::string Knock();

  // Takes every message from the other end, until the Gate is open.
  Step Hear(Control type, std::string_view body);

  bool is_open() const { return state_ == State::kOpen; }
  // Once it is open: what this pair's transports know each other by. It is new for each exchange,
  // and nobody who lacks the token can work it out.
  const std::string& secret() const { return secret_; }

 private:
  enum class State : uint8_t { kAwaitingKnock, kAwaitingChallenge, kAwaitingProof, kOpen, kShut };

  // These return the reply.
  absl::StatusOr<std::string> Advance(Control type, std::string_view body);
  absl::StatusOr<std::string> OnKnock(std::string_view body);
  absl::StatusOr<std::string> OnChallenge(std::string_view body);
  absl::StatusOr<std::string> OnProof(std::string_view body);

  absl::StatusOr<std::string> Sign(std::string_view label) const;
  void Open(std::string secret);

  const std::string_view token_;
  bool is_caller_ = false;
  State state_ = State::kAwaitingKnock;
  std::string nonces_;  // The caller's, then the listener's.
  std::string secret_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_GATE_H_
