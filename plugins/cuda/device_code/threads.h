// Shares a kernel's work among the threads of a launch.

#ifndef PLUGINS_CUDA_DEVICE_CODE_THREADS_H_
#define PLUGINS_CUDA_DEVICE_CODE_THREADS_H_

#include <algorithm>
#include <cstdint>

#include "plugins/cuda/device_code/memory.h"

namespace weft::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;

// A launch has `blocks` blocks of kBlockThreads threads. Each block is divided into teams.
struct Geometry {
  // Enough to fill the largest GPU several times. Each thread then loops.
  static constexpr int64_t kMostBlocks = 8192;

  static Geometry ForElements(int64_t count) { return Of(count, /*team=*/1); }

  // Neighbouring threads should read neighbouring elements. So if neighbouring rows are
  // interleaved, and there are enough of them to keep the GPU busy, each has one thread.
  static Geometry ForRows(int64_t count, int64_t length, int64_t inner) {
    if (length < 4 || (inner >= kWarpThreads && count >= length)) return Of(count, /*team=*/1);
    return Of(count, length <= 512 ? kWarpThreads : kBlockThreads);
  }

  static Geometry Of(int64_t tasks, int team) {
    const int teams = kBlockThreads / team;
    return {static_cast<int>(std::clamp<int64_t>((tasks + teams - 1) / teams, 1, kMostBlocks)),
            team};
  }

  int blocks = 1;
  int team = 1;  // Threads: 1, a warp or the block.
};

// One thread's view of its launch. `Hardware` is CUDA's built-in variables and functions:
//
//   block(), blocks()       Its block's number, and how many there are.
//   team(), lane(), width() Its team's number in the block, its own in the team, and the team's
//   size. Exchange(value, mask)   The value of the thread in its warp whose number differs by
//   `mask`. Synchronize()           Waits for the rest of the block. Shared<T>()             A word
//   for each warp, which the block shares.
template <typename Hardware>
struct Threads {
  // Calls `body(i)` for each i below `count`, on one thread each. The teams must be of 1.
  template <typename Body>
  WEFT_DEVICE void ForEach(int64_t count, Body body) const {
    ForEachRow(count, body);
  }

  // Calls `body(row)` for each row, on every thread of one team.
  template <typename Body>
  WEFT_DEVICE void ForEachRow(int64_t count, Body body) const {
    const int64_t teams = kBlockThreads / hardware.width();
    const int64_t step = teams * hardware.blocks();
    for (int64_t i = (hardware.block() * teams) + hardware.team(); i < count; i += step) body(i);
  }

  // Calls `body(i)` for each i below `length`, on the same thread of the team each time.
  template <typename Body>
  WEFT_DEVICE void ForEachInRow(int64_t length, Body body) const {
    for (int64_t i = hardware.lane(); i < length; i += hardware.width()) body(i);
  }

  WEFT_DEVICE bool leads_row() const { return hardware.lane() == 0; }

  // Gives every thread of the team the combination of all their values. All must call it.
  template <typename T, typename Operation>
  WEFT_DEVICE T Combine(T value, Operation operation) const {
    if (hardware.width() == 1) return value;
    for (int mask = kWarpThreads / 2; mask > 0; mask /= 2) {
      value = operation(value, hardware.Exchange(value, mask));
    }
    if (hardware.width() == kWarpThreads) return value;

    T* warps = hardware.template Shared<T>();
    if (hardware.lane() % kWarpThreads == 0) warps[hardware.lane() / kWarpThreads] = value;
    hardware.Synchronize();
    value = warps[0];
    for (int i = 1; i < kBlockThreads / kWarpThreads; ++i) value = operation(value, warps[i]);
    hardware.Synchronize();  // The next call overwrites them.
    return value;
  }

  Hardware hardware;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_THREADS_H_
