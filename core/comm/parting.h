#ifndef CORE_COMM_PARTING_H_
#define CORE_COMM_PARTING_H_

#include <atomic>

#include "absl/status/status.h"
#include "core/comm/frames.h"

namespace weft::comm {

// How two members part, when one or both leave their Group. Each announces every PartingStage in
// turn over the link, in order with its offers and releases.
//
// Disconnecting can overtake the link. So an end disconnects only when it has heard kFinished, and
// an end that has said kFinished takes a broken connection as no loss.
//
// said() and heard() are thread-safe; the rest is not.
class Parting {
 public:
  PartingStage said() const { return said_; }
  PartingStage heard() const { return heard_; }

  // Does nothing if this end has begun.
  void Begin(FrameQueue& frames);
  // An error means that the peer broke the protocol.
  absl::Status OnFrame(PartingFrame frame);
  // Announces the stages that this end has reached, if it has begun.
  void Advance(bool sent_all, bool read_all, FrameQueue& frames);

 private:
  void Say(PartingStage stage, FrameQueue& frames);

  std::atomic<PartingStage> said_ = PartingStage::kNone;
  std::atomic<PartingStage> heard_ = PartingStage::kNone;
};

}  // namespace weft::comm

#endif  // CORE_COMM_PARTING_H_
