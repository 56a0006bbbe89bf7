// What an operation has asked of its workers, kept so that an error can say what is still missing.

#ifndef CORE_SESSION_CLIENT_PARTS_H_
#define CORE_SESSION_CLIENT_PARTS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/comm/group.h"
#include "core/session/diagnosis/activity.h"
#include "core/session/protocol.pb.h"

namespace weft::internal {

// The values that leave a stage, for other workers or as its outputs.
using Products = std::shared_ptr<const std::vector<std::string>>;

// One request to a worker, or one transfer between it and the client.
struct Part {
  enum class Kind : uint8_t { kRequest, kSend, kRecv };

  int worker = 0;
  Kind kind = Kind::kRequest;
  bool is_open = true;
  protocol::Request::KindCase request = protocol::Request::KIND_NOT_SET;
  Products products;  // Only for a Run.
};

// The workers that `parts` involve, each once, in order.
std::vector<int> WorkersOf(std::span<const Part> parts);

// The error of the operation called `description`, whose Group has ended with `cause`:
//
//   worker 1 (192.0.2.7:7070) stopped answering 5.0 s ago; step 41 was waiting for "h" from it
absl::Status Interrupted(const absl::Status& cause, std::string_view description,
                         std::span<const Part> parts, const comm::Group& group);

// Says what holds up an operation, from its parts and from what its workers say that they are
// doing.
std::string ExplainParts(std::span<const Part> parts, Activities workers, const comm::Group& group);

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_PARTS_H_
