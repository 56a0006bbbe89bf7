#include "core/comm/parting.h"

#include "core/base/status.h"

namespace weft::comm {

using enum PartingStage;

void Parting::Say(PartingStage stage, FrameQueue& frames) {
  said_ = stage;
  frames.Add(PartingFrame{stage});
}

void Parting::Begin(FrameQueue& frames) {
  if (said() == kNone) Say(kBegun, frames);
}

absl::Status Parting::OnFrame(PartingFrame frame) {
  const int stage = static_cast<int>(frame.stage);
  // Each of the last two stages answers the one before it.
  const bool early = frame.stage >= kReadAll && static_cast<int>(said()) < stage - 1;
  if (stage != static_cast<int>(heard()) + 1 || frame.stage > kFinished || early) {
    return InvalidArgument("it announced stage ", stage, " of parting out of turn");
  }
  heard_ = frame.stage;
  return absl::OkStatus();
}

void Parting::Advance(bool sent_all, bool read_all, FrameQueue& frames) {
  if (said() == kBegun && sent_all) Say(kSentAll, frames);
  if (said() == kSentAll && heard() >= kSentAll && read_all) Say(kReadAll, frames);
  if (said() == kReadAll && heard() >= kReadAll) Say(kFinished, frames);
}

}  // namespace weft::comm
