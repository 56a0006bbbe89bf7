// What two members say over their link. A link message is one or more whole frames.

#ifndef CORE_COMM_FRAMES_H_
#define CORE_COMM_FRAMES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/comm/group.h"
#include "core/comm/wire.h"
#include "core/transport/sdk/transport.h"

namespace weft::comm {

// The most bytes of frames in one message. The rest is for a header, on the control channel.
inline constexpr size_t kMaxBatchSize = plugin::kMaxMessageSize - 16;
// The most bytes of elements or of transport options in an offer.
inline constexpr size_t kMaxOfferPayload = size_t{32} * 1024;
// The most bytes of elements that need no transfer. The first of those beyond kMaxOfferPayload go
// just ahead of their offer, in a PostFrame that is not the last.
inline constexpr size_t kMaxInlineSize = 2 * kMaxOfferPayload;

// Marks the id of a transfer that goes through the team's transport.
inline constexpr plugin::TransferId kByTeam = uint64_t{1} << 63;
constexpr bool IsByTeam(plugin::TransferId id) { return (id & kByTeam) != 0; }
// Any other id holds the position of its transport in the pair's list, as an offer may outlive the
// route that it was made for.
constexpr plugin::TransferId ByTransportAt(size_t position) { return uint64_t{position} << 56; }
constexpr size_t TransportPosition(plugin::TransferId id) { return id >> 56; }

// What an offer says about its tensor.
struct OfferHeader {
  Key key;
  plugin::TransferId id = 0;  // 0: the elements are inside the offer, and nothing is pinned.
  bool wanted = false;        // It answers a WantFrame, and takes no credit.
  DType dtype = DType::kUnknown;
  Shape shape;
  uint64_t size = 0;  // In bytes. Not sent: it follows from the type and the shape.
};

struct OfferFrame {
  OfferHeader header;
  std::string_view payload;  // The elements, or the transport's options.
};

// The receiver has finished with this many offers.
struct CreditFrame {
  uint32_t count = 0;
};

// The receiver has finished with a pinned tensor.
struct ReleaseFrame {
  plugin::TransferId id = 0;
  bool declined = false;  // It was withdrawn, or the receiver is leaving.
  bool lost = false;      // Its transport broke first.
};

// This many link messages have arrived, in all. See Backlog.
struct AckFrame {
  uint64_t count = 0;
};

// The sender asks for its offer back. A declined release answers it, unless that is too late.
struct WithdrawFrame {
  Key key;
};

// The receiver awaits this key, whatever the window; or it no longer does.
struct WantFrame {
  Key key;
  bool wanted = true;
};

// All or part of a message for the handler.
struct PostFrame {
  bool last = true;
  std::string_view bytes;
};

// How far one end of a pair has got, when either leaves the Group. See Parting.
enum class PartingStage : uint8_t {
  kNone,
  kBegun,     // It starts no more sends.
  kSentAll,   // No offer follows.
  kReadAll,   // No transfer is under way, and no release follows.
  kFinished,  // It has heard kReadAll, and so needs the connection no more.
};

struct PartingFrame {
  PartingStage stage = PartingStage::kNone;
};

using Frame = std::variant<OfferFrame, CreditFrame, ReleaseFrame, WantFrame, PostFrame,
                           WithdrawFrame, PartingFrame, AckFrame>;

// Reads one frame, whose views point into the reader's bytes. Refuses one that is malformed.
absl::StatusOr<Frame> ReadFrame(Reader& reader);

// Packs frames, in order, into few messages. Not thread-safe.
class FrameQueue {
 public:
  void Add(const OfferFrame& frame);
  void Add(const CreditFrame& frame);
  void Add(const ReleaseFrame& frame);
  void Add(const WantFrame& frame);
  void Add(const WithdrawFrame& frame);
  void Add(const PartingFrame& frame);
  void Add(const AckFrame& frame);
  // Adds as many PostFrames as `message` needs.
  void AddPost(std::string_view message);
  // Adds another queue's frames without copying them.
  void Append(FrameQueue other);
  // Puts messages that were taken back in front.
  void Prepend(std::vector<std::string> messages);
  // Keeps a spent message's buffer for a later one, if there is room.
  void Recycle(std::string message);

  bool empty() const { return messages_.empty(); }

  // Moves the messages into `messages`, which must be empty, and takes over its capacity.
  void TakeAll(std::vector<std::string>& messages) { messages.swap(messages_); }

 private:
  Writer Begin(uint8_t type, size_t variable_size = 0);

  std::vector<std::string> messages_;
  std::vector<std::string> spare_;
  size_t spare_bytes_ = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_FRAMES_H_
