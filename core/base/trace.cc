#include "core/base/trace.h"

#include <atomic>
#include <mutex>

#include "absl/base/no_destructor.h"

namespace weft {
namespace {

constinit std::atomic<bool> recording = false;
constinit std::atomic<uint64_t> last_track = 0;

struct Recorders {
  std::mutex mutex;  // Guards their spans too.
  std::vector<TraceRecorder*> all;
};

Recorders& TheRecorders() {
  static absl::NoDestructor<Recorders> recorders;
  return *recorders;
}

}  // namespace

TraceRecorder::TraceRecorder() {
  std::lock_guard lock(TheRecorders().mutex);
  TheRecorders().all.push_back(this);
  recording = true;
}

TraceRecorder::~TraceRecorder() {
  std::lock_guard lock(TheRecorders().mutex);
  std::erase(TheRecorders().all, this);
  recording = !TheRecorders().all.empty();
}

std::vector<TraceSpan> TraceRecorder::spans() const {
  std::lock_guard lock(TheRecorders().mutex);
  return spans_;
}

uint64_t NewTraceTrack() { return recording.load(std::memory_order_relaxed) ? ++last_track : 0; }

void RecordSpan(const TraceSpan& span) {
  std::lock_guard lock(TheRecorders().mutex);
  for (TraceRecorder* recorder : TheRecorders().all) recorder->spans_.push_back(span);
}

}  // namespace weft
