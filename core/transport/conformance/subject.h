// What the conformance suite is run on, and what comes of it.

#ifndef CORE_TRANSPORT_CONFORMANCE_SUBJECT_H_
#define CORE_TRANSPORT_CONFORMANCE_SUBJECT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft {
class Device;
class TransportRegistry;
}  // namespace weft

namespace weft::conformance {

struct Subject {
  std::string transport;
  std::map<std::string, std::string, std::less<>> settings;  // Without the transport's name.
  // For a transport with a bootstrap: an address on which any number of instances can listen.
  std::string listen = "127.0.0.1:0";
  // Null is TransportRegistry::Default().
  std::shared_ptr<TransportRegistry> registry;
  // Gives side 0 or 1 a GPU, which then holds its tensors. Empty: they are in host memory.
  std::function<absl::StatusOr<std::shared_ptr<Device>>(int side)> open_device;

  // The largest tensor is a few bytes more than this. It should exceed the transport's chunk.
  uint64_t largest = 16 << 20;
  // How many transfers are started at once, each way. It should exceed the transport's queues.
  int in_flight = 2500;
  // How long any one call or wait may take.
  absl::Duration timeout = absl::Minutes(1);
};

struct CaseResult {
  enum class Verdict : uint8_t { kPassed, kFailed, kSkipped };

  std::string name;
  Verdict verdict = Verdict::kPassed;
  std::string reason;  // Why it failed or was skipped.
  absl::Duration time;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SUBJECT_H_
