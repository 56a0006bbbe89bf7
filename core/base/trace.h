// Records what ran when, in this process.
//
//   TraceRecorder recorder;
//   ...
//   for (const TraceSpan& span : recorder.spans()) ...

#ifndef CORE_BASE_TRACE_H_
#define CORE_BASE_TRACE_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

struct TraceSpan {
  using Clock = std::chrono::steady_clock;

  std::string name;
  uint64_t track = 0;  // Shared by the spans of one activity, such as one worker's part in a step.
  Clock::time_point begin;
  Clock::time_point end;
};

// Collects the spans that end while it lives. Several may live at once. Thread-safe.
class TraceRecorder {
 public:
  TraceRecorder();
  ~TraceRecorder();
  TraceRecorder(const TraceRecorder&) = delete;
  TraceRecorder& operator=(const TraceRecorder&) = delete;

  // In the order in which they ended.
  std::vector<TraceSpan> spans() const;

 private:
  friend void RecordSpan(const TraceSpan& span);
  std::vector<TraceSpan> spans_;
};

// A track for an activity that is about to start, or 0 if nothing records. The activity asks once,
// and then needs only a branch to skip each of its spans.
uint64_t NewTraceTrack();

void RecordSpan(const TraceSpan& span);

}  // namespace weft

#endif  // CORE_BASE_TRACE_H_
