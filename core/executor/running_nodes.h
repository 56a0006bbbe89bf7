#ifndef CORE_EXECUTOR_RUNNING_NODES_H_
#define CORE_EXECUTOR_RUNNING_NODES_H_

#include <array>
#include <atomic>
#include <optional>

namespace weft {

// Shows other threads which of a step's kernels are computing, for error messages. Nodes are
// indices of the Program's instructions. Thread-safe, and a reader's view may lag.
class RunningNodes {
 public:
  static constexpr int kNone = -1;

  // For the thread that drives the step.
  void SetDriven(int node) { slots_.back().store(node, std::memory_order_relaxed); }

  // For a node on another thread. Beyond a few at once, they go unseen.
  void AddApart(int node) { ReplaceApart(kNone, node); }
  void RemoveApart(int node) { ReplaceApart(node, kNone); }

  // The earliest, which has most likely run for longest.
  std::optional<int> First() const {
    std::optional<int> first;
    for (const std::atomic<int>& slot : slots_) {
      const int node = slot.load(std::memory_order_relaxed);
      if (node != kNone && (!first || node < *first)) first = node;
    }
    return first;
  }

 private:
  void ReplaceApart(int from, int to) {
    for (size_t i = 0; i + 1 < slots_.size(); ++i) {
      int expected = from;
      if (slots_[i].compare_exchange_strong(expected, to, std::memory_order_relaxed)) return;
    }
  }

  std::array<std::atomic<int>, 4> slots_{kNone, kNone, kNone, kNone};
};

}  // namespace weft

#endif  // CORE_EXECUTOR_RUNNING_NODES_H_
