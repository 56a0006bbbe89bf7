// What two hosts say over the bootstrap's control channel.
//
//   caller                      listener
//   (the exchange in gate.h)
//   Hello            ->
//                    <-         Welcome, or Refusal
//   Verdict          <->        Verdict       once for each transport that they try
//   Ready            <->        Ready         after which the link may be used
//   Heartbeat        <->        Heartbeat     until one says Goodbye, and the other answers it

#ifndef CORE_COMM_CONTROL_H_
#define CORE_COMM_CONTROL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/comm/host.h"

namespace weft::comm {

// Hosts of different versions refuse each other. So that they can say why, the start of a Knock and
// the whole of a Refusal never change.
inline constexpr uint32_t kProtocolVersion = 5;

inline constexpr uint32_t kMaxWorkers = 4096;
inline constexpr uint32_t kMaxTransports = 64;

// A control message is one of these bytes, and a body.
enum class Control : char {
  kKnock = 1,
  kRefusal,  // A status.
  kChallenge,
  kProof,
  kHello,
  kWelcome,
  kVerdict,  // A status.
  kReady,
  kHeartbeat,
  kFormed,   // From the client: every worker has joined. Their incarnations.
  kTwin,     // A transport's index in the Hello, whether this is the last part, and the part.
  kFrames,   // Stands in for a link, when the pair has none.
  kGoodbye,  // A status: the cause of the Group's end.
  kReroute,  // The pair leaves a broken transport. See reroute.cc.
};

// One transport, as one end of a pair has it.
struct TransportOffer {
  std::string name;
  std::string problem;  // Why this end cannot use it, or empty.
  std::string endpoint;
  bool has_link = false;
  bool link_only = false;  // The Group does not let it move tensors.
  bool gpu_only = false;
};

struct Hello {
  std::string group;  // Random bytes, so knowing them shows membership.
  uint32_t from = 0;
  uint32_t to = 0;
  uint64_t incarnation = 0;  // Of the listener that the caller expects. 0 with an invitation.
  std::optional<GroupOptions> invitation;  // From the client.
  std::vector<TransportOffer> transports;  // In the order to try them.
};

struct Welcome {
  uint64_t incarnation = 0;
  std::vector<TransportOffer> transports;  // One for each in the Hello.
};

// These return a whole message.
std::string Encode(Control type, std::string_view body = "");
std::string Encode(Control type, const absl::Status& status);
std::string Encode(const Hello& hello);
std::string Encode(const Welcome& welcome);
std::string EncodeFormed(const std::vector<uint64_t>& incarnations);

// These take a body.
absl::Status DecodeStatus(std::string_view body);
absl::StatusOr<Hello> DecodeHello(std::string_view body);
absl::StatusOr<Welcome> DecodeWelcome(std::string_view body);
absl::StatusOr<std::vector<uint64_t>> DecodeFormed(std::string_view body);

// Refuses options that no Group can have, and shortens infinite timeouts to very long ones.
absl::StatusOr<GroupOptions> CheckOptions(GroupOptions options);

// Unguessable bytes, for ids and secrets.
std::string RandomBytes(size_t size);

}  // namespace weft::comm

#endif  // CORE_COMM_CONTROL_H_
