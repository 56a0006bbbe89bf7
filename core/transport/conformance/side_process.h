// The program that a ProcessPair starts, once for each side.

#ifndef CORE_TRANSPORT_CONFORMANCE_SIDE_PROCESS_H_
#define CORE_TRANSPORT_CONFORMANCE_SIDE_PROCESS_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/transport/conformance/subject.h"

namespace weft::conformance {

using DeviceOpener =
    std::function<absl::StatusOr<std::shared_ptr<Device>>(const std::string& name, int side)>;

// Whether a ProcessPair started this process. If so, `main` should return ServeSide() at once.
bool IsSide();

// Runs the cases that the parent asks for, and returns the exit status. `open_device` is for any
// device but "simulated".
int ServeSide(const DeviceOpener& open_device);

// How the parent and a side talk. Each message is a verb and its arguments.
namespace side_protocol {

inline constexpr char kVariable[] = "WEFT_CONFORMANCE_SIDE";  // "a" or "b".
inline constexpr int kParentSocket = 3;
inline constexpr int kOtherSideSocket = 4;

// From the parent, which closes the socket when the side should exit.
// File, expected name, device, address, largest, in flight, timeout, then keys and values.
inline constexpr char kLoad[] = "load";
inline constexpr char kRun[] = "run";  // A case.

// From a side.
inline constexpr char kLoaded[] = "loaded";    // The transport's name.
inline constexpr char kRefused[] = "refused";  // Why it cannot be tested.
inline constexpr char kFault[] = "fault";      // What went wrong.
inline constexpr char kFinished[] = "finished";
inline constexpr char kSkipped[] = "skipped";  // Why.
inline constexpr char kCutShort[] = "cut short";
inline constexpr char kDying[] = "dying";  // As the case wants.

}  // namespace side_protocol

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SIDE_PROCESS_H_
