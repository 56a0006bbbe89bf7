#ifndef PLUGINS_GDR_SEND_QUEUE_H_
#define PLUGINS_GDR_SEND_QUEUE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

using FailureHandler = std::function<void(Status)>;

// The send side of a queue pair, which takes any amount of work: what exceeds the depth waits its
// turn. Each `done` runs, in order, when its work has succeeded. Not thread-safe.
class SendQueue {
 public:
  // Completions carry `tag` as their id.
  SendQueue(uint64_t tag, uint32_t depth, uint32_t max_message_bytes, FailureHandler fail)
      : tag_(tag), depth_(depth), max_message_bytes_(max_message_bytes), fail_(std::move(fail)) {}

  // Work is posted only between these two.
  void Open(ibv_qp* pair);
  void Close() { pair_ = nullptr; }

  // The two are of one size, which is not 0.
  void Read(const Span& to, const RemoteSpan& from, Callback<> done);
  void Send(const Span& bytes, uint32_t immediate, Callback<> done);

  // For each successful completion. A reliable connection's come in the order of posting.
  void OnCompletion();

  bool is_idle() const { return work_.empty(); }

 private:
  struct Work {
    ibv_wr_opcode opcode;
    Span local;
    RemoteSpan remote;
    uint32_t immediate = 0;
    Callback<> done;  // May be empty.
  };

  void Post();

  const uint64_t tag_;
  const uint32_t depth_;
  const uint32_t max_message_bytes_;
  const FailureHandler fail_;
  ibv_qp* pair_ = nullptr;
  std::deque<Work> work_;
  uint32_t posted_ = 0;  // The first so many of `work_`.
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SEND_QUEUE_H_
