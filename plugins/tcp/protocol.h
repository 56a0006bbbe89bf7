// What twins write to each other. Structs travel as they are, so both must be little-endian.
//
// A pair has two TCP connections, so that a small message never waits behind a tensor:
//
//   link  the hosts' messages, and requests for tensors
//   bulk  the chunks of the tensors that were requested, which take turns

#ifndef PLUGINS_TCP_PROTOCOL_H_
#define PLUGINS_TCP_PROTOCOL_H_

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "plugins/support/proof.h"
#include "plugins/support/system.h"

namespace weft::plugin::tcp {

static_assert(std::endian::native == std::endian::little);

// The transport's endpoint. It changes with anything in this file, and twins must agree on it.
inline constexpr std::string_view kProtocol = "weft-tcp 2";

// One call of Progress moves at most a chunk each way for a peer.
inline constexpr uint64_t kChunkSize = 512 * kKiB;

// A system call counts as at least this much of that, however little it moves.
inline constexpr uint64_t kSmallestShare = 16 * kKiB;

enum Lane : uint8_t { kLink, kBulk };
inline constexpr int kLanes = 2;

// Twin messages. Each twin sends an Introduction, and then the one that listens an Invitation.

// The numeric hosts at which this twin would reach the other follow, each ended by a newline.
struct Introduction {
  // The twin with the higher claim calls. One whose host dialled has the top bit set.
  uint64_t claim;
  Nonce nonce;  // For the other twin's Hellos.
};

struct Invitation {
  uint16_t host;  // Which of the caller's hosts to call.
  uint16_t port;
};

// The first bytes each way on a connection. A proof of the pair's secret follows.
struct Hello {
  Lane lane;
  bool is_from_caller;
};

// `nonce` is from the Introduction of the twin that will hear it.
inline std::string WithProof(Hello hello, std::string_view secret, const Nonce& nonce) {
  return std::string(BytesOf(hello)) + Prove(secret, {kProtocol, BytesOf(hello), BytesOf(nonce)});
}

// On the link. The payload follows.
struct FrameHeader {
  enum Kind : uint32_t { kMessage = 1, kRequest };

  Kind kind;
  uint32_t size;
};

// A tensor's transport options, and the payload of a request for it.
struct Ticket {
  uint64_t transfer;
  uint64_t size;
};

// On the bulk connection. The tensor's next `size` bytes follow. 0: the rest will not come.
struct ChunkHeader {
  uint64_t transfer;
  uint64_t size;
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_PROTOCOL_H_
