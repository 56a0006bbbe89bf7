#ifndef CORE_BASE_SPIN_H_
#define CORE_BASE_SPIN_H_

#include <chrono>
#include <thread>

#include "absl/time/time.h"

namespace weft {

// Tells the processor that this thread is in a spin loop.
inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Polls `ready` for at most `limit`, and returns whether it came true. It offers the core to other
// threads as it goes, in case the one that it waits for has none.
template <typename Predicate>
bool SpinUntil(absl::Duration limit, Predicate ready) {
  if (limit <= absl::ZeroDuration()) return ready();
  const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(limit);
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      Pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return ready();
}

}  // namespace weft

#endif  // CORE_BASE_SPIN_H_
