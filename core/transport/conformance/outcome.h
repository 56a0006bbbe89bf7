#ifndef CORE_TRANSPORT_CONFORMANCE_OUTCOME_H_
#define CORE_TRANSPORT_CONFORMANCE_OUTCOME_H_

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "core/transport/conformance/referee.h"
#include "core/transport/sdk/transport.h"

namespace weft::conformance {

// The result of one operation. Copies share it. A second call of the callback is a fault.
class Outcome {
 public:
  Outcome();
  // `referee` expects the callback of the method `call` from now on.
  Outcome(std::shared_ptr<Referee> referee, const char* call);

  plugin::StatusCallback Done() const;
  plugin::OptionsCallback DoneWithOptions() const;

  const char* call() const;
  bool fired() const;
  // Whether the callback has fired by the end of `limit`.
  bool WaitFor(std::chrono::milliseconds limit) const;
  // It is a fault if the callback never fires.
  absl::Status Wait() const;
  // Waits, and returns the options that the callback was given. An error is a fault.
  std::string options() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_OUTCOME_H_
