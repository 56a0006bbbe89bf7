// What twins say to each other. Only tensors cross NCCL itself.
//
// A transfer:    receiver -Want-> sender -TransferReady-> sequencer -TransferOrder-> both
// A collective:  each rank -CollectiveReady-> sequencer -CollectiveOrder-> each rank
//
// Rank 0 is the sequencer. Each order is one NCCL group, and has the next number. When a rank's GPU
// has finished a group, it says Finished to those that received its bytes.

#ifndef PLUGINS_NCCL_PROTOCOL_H_
#define PLUGINS_NCCL_PROTOCOL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::nccl {

inline constexpr int kProtocolVersion = 2;
inline constexpr int kSequencerRank = 0;

// The first two groups are the warm-up's. The sequencer numbers the rest.
inline constexpr uint64_t kExchangeNumber = 1;
inline constexpr uint64_t kJoinedNumber = 2;

// The first message on a connection, and the only one that belongs to no team.
struct Hello {
  uint64_t secret_digest = 0;
  auto fields() { return std::tie(secret_digest); }
};

// "I have all that I need to join." A rank that has not says End.
struct Vote {
  int32_t rank = 0;
  int32_t ranks = 0;
  std::string gpu;  // Equal for two ranks just if NCCL would take them to share a GPU.
  auto fields() { return std::tie(rank, ranks, gpu); }
};

struct UniqueId {
  std::string bytes;
  auto fields() { return std::tie(bytes); }
};

// "My destination is ready." There is no taking it back.
struct Want {
  TransferId id = 0;
  uint64_t size = 0;
  auto fields() { return std::tie(id, size); }
};

struct WantRefused {
  TransferId id = 0;
  Status cause;
  auto fields() { return std::tie(id, cause); }
};

struct TransferReady {
  int32_t to = 0;
  TransferId id = 0;
  auto fields() { return std::tie(to, id); }
};

// Those of a group's transfers that concern the rank that is told.
struct TransferOrder {
  struct Transfer {
    int32_t from = 0;
    int32_t to = 0;
    TransferId id = 0;
    auto fields() { return std::tie(from, to, id); }
  };

  uint64_t number = 0;
  std::vector<Transfer> transfers;
  auto fields() { return std::tie(number, transfers); }
};

struct CollectiveReady {
  uint64_t id = 0;
  std::string description;
  auto fields() { return std::tie(id, description); }
};

// In place of CollectiveReady.
struct CollectiveDeclined {
  uint64_t id = 0;
  Status cause;
  auto fields() { return std::tie(id, cause); }
};

// After CollectiveReady. It has no effect if the collective has a number.
struct CollectiveWithdrawn {
  uint64_t id = 0;
  Status cause;
  auto fields() { return std::tie(id, cause); }
};

// Each CollectiveReady is answered by one of these two.
struct CollectiveOrder {
  uint64_t number = 0;
  uint64_t id = 0;
  auto fields() { return std::tie(number, id); }
};

struct CollectiveRefused {
  uint64_t id = 0;
  Status cause;
  auto fields() { return std::tie(id, cause); }
};

// "My GPU finished my groups up to this one, and was not aborted."
struct Finished {
  uint64_t number = 0;
  auto fields() { return std::tie(number); }
};

// A rank's last message to a team.
struct End {
  static constexpr int32_t kNobody = -1;

  Status cause;
  int32_t culprit = kNobody;  // The rank that seems to have failed. Nobody, if one merely left.
  uint64_t confirmed = 0;     // Every rank is known to have finished its groups up to this one.
  auto fields() { return std::tie(cause, culprit, confirmed); }
};

using Message = std::variant<Hello, Vote, UniqueId, Want, WantRefused, TransferReady, TransferOrder,
                             CollectiveReady, CollectiveDeclined, CollectiveWithdrawn,
                             CollectiveOrder, CollectiveRefused, Finished, End>;

struct Envelope {
  // Hosts number their teams differently, so a pair counts the Joins that it has been in, from 1.
  uint64_t join = 0;
  Message message;
};

std::string Encode(Envelope envelope);
// Empty unless the bytes are exactly one message, in which every Status is an error.
std::optional<Envelope> Decode(std::string_view bytes);

// The error for a message that no correct rank could have sent.
Status Violation(std::string_view what);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_PROTOCOL_H_
