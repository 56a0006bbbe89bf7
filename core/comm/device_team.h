#ifndef CORE_COMM_DEVICE_TEAM_H_
#define CORE_COMM_DEVICE_TEAM_H_

#include <cstdint>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "core/tensor/tensor.h"
#include "core/transport/sdk/transport.h"

namespace weft::comm {

// The members of a Group whose GPUs one transport has joined, and its native collectives.
// Thread-safe.
class DeviceTeam {
 public:
  // As plugin::Collective. The tensors are on the Group's device, or null where there is none.
  struct Call {
    // The same on every member, and never used twice. Aborting `step` cancels the call.
    uint64_t step = 0;
    uint32_t index = 0;

    plugin::Collective::Kind kind = plugin::Collective::Kind::kBroadcast;
    plugin::Collective::Reduction reduction = plugin::Collective::Reduction::kSum;
    int root = 0;  // A position in ranks().
    Tensor input;
    Tensor output;
  };

  virtual ~DeviceTeam() = default;

  // In the order that FormDeviceTeam was given.
  virtual const std::vector<int>& ranks() const = 0;

  // Every member answers alike.
  virtual bool Supports(const Call& call) const = 0;

  // The members must already know that they agree on the call, and that all will make it. `done` is
  // as a Group's callbacks are, and fires once this member's GPU has finished.
  virtual void Run(Call call, absl::AnyInvocable<void(absl::Status)> done) = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_DEVICE_TEAM_H_
