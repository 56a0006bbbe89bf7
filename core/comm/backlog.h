#ifndef CORE_COMM_BACKLOG_H_
#define CORE_COMM_BACKLOG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/comm/frames.h"

namespace weft::comm {

// How many link messages one end has handed to its links, and how many it has had from them.
struct MessageCounts {
  uint64_t sent = 0;
  uint64_t received = 0;
};

// Lets a pair change links without losing or repeating a message.
//
// Messages carry no numbers: each end counts them. The sender keeps each until an AckFrame covers
// it, and then gives its buffer back to the queue. Beyond what is on the wire, that is at most
// kMostUnacknowledged messages or kMostUnacknowledgedBytes.
//
// Not thread-safe. An error means that the peer broke the protocol.
class Backlog {
 public:
  static constexpr uint64_t kMostUnacknowledged = 128;
  static constexpr size_t kMostUnacknowledgedBytes = size_t{256} * 1024;

  explicit Backlog(FrameQueue& frames) : frames_(frames) {}

  // Moves the queue's messages into `batch`, which must be empty. Send them, then pass it to Keep,
  // which empties it. Any other method may be called between the two.
  void Take(std::vector<std::string>& batch);
  void Keep(std::vector<std::string>& batch);
  absl::Status OnAck(AckFrame frame);
  // The link is gone, and delivered only the first `count` messages. The rest go back to the front
  // of the queue.
  absl::Status Rewind(uint64_t count);

  void OnReceived(size_t size);
  // Queues an AckFrame, due or not.
  void Acknowledge();

  MessageCounts counts() const { return {sent_, received_}; }
  size_t size() const { return kept_.size() - oldest_; }
  void Clear();

 private:
  // Recycles what is acknowledged, and rewinds if that is due.
  void Settle();

  FrameQueue& frames_;

  std::vector<std::string> kept_;  // From `oldest_` on, the last size() messages of `sent_`.
  size_t oldest_ = 0;
  uint64_t sent_ = 0;
  uint64_t taken_ = 0;  // More than `sent_` between Take and Keep.
  uint64_t acknowledged_ = 0;
  bool must_rewind_ = false;

  uint64_t received_ = 0;
  uint64_t untold_ = 0;  // Of those, since our last AckFrame.
  size_t untold_bytes_ = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_BACKLOG_H_
