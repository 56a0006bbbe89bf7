#ifndef CORE_SESSION_TRACING_TIMELINE_H_
#define CORE_SESSION_TRACING_TIMELINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tracing {

// What a client and its workers did, on one clock: nanoseconds since the trace began. Text is as
// the model has it, and need not be UTF-8.
struct Timeline {
  struct Member {
    std::string name;
    // How far its clock was ahead of the client's, and by how much that may be wrong.
    int64_t clock_offset = 0;
    int64_t clock_error = 0;
  };

  struct Span {
    enum class Kind : uint8_t {
      kKernel,     // It occupied `thread`.
      kLaunch,     // So did this, but only to queue its work on a GPU.
      kAsync,      // A kernel that waits without a thread, such as a Recv or a collective.
      kOperation,  // The client's, from asking for something until it had the result.
    };

    Kind kind = Kind::kKernel;
    bool is_unfinished = false;  // It was still going on at `end`.
    int member = 0;
    int thread = 0;
    uint32_t lane = 0;  // Tells apart the passes of one step.
    std::string_view name;
    std::string_view op;
    std::string_view step;  // The name of its operation, as "step 41", if that is in the trace.
    int64_t begin = 0;
    int64_t end = 0;
  };

  struct Transfer {
    int from = 0;
    int to = 0;
    std::string_view name;  // Empty if it has none.
    std::string_view step;
    std::string_view transport;
    uint64_t bytes = 0;
    // One is missing if that end is not in the trace. Otherwise `sent` is the earlier.
    std::optional<int64_t> sent;
    std::optional<int64_t> arrived;
  };

  std::vector<Member> members;  // The workers, and then the client.
  std::vector<Span> spans;
  std::vector<Transfer> transfers;
  std::vector<std::string> omissions;  // A sentence for each thing that the trace lacks.
  std::shared_ptr<const void> texts;   // Keeps the views valid.
};

}  // namespace weft::tracing

#endif  // CORE_SESSION_TRACING_TIMELINE_H_
