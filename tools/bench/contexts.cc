// Measures the container of a worker's autograd contexts, with one shard and with its default.
//
//   bazel run //tools/bench:contexts -- [SECONDS for each row]
//
// A pass is what a worker does for one context: it creates it for a forward run, finds it for a
// backward run and for a read of the gradients, and releases it.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <latch>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/training/worker_state.h"

namespace weft::internal {
namespace {

using Seconds = std::chrono::duration<double>;

double PassesPerSecond(size_t shards, int threads, Seconds duration) {
  WorkerContext::Census census = 0;
  ContextTable table(census, shards);
  std::atomic<uint64_t> total = 0;
  std::latch ready(threads + 1);
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread](const std::stop_token& stop) {
      ready.arrive_and_wait();
      uint64_t passes = 0;
      for (; !stop.stop_requested(); ++passes) {
        const uint64_t id = (passes * threads) + thread;
        for (const PassRole role : {PassRole::kForward, PassRole::kBackward, PassRole::kNeither}) {
          table.Enter({.context = id, .role = role});
        }
        table.Release(id);
      }
      total += passes;
    });
  }
  const auto start = std::chrono::steady_clock::now();
  ready.arrive_and_wait();
  std::this_thread::sleep_for(duration);
  for (std::jthread& thread : team) thread.request_stop();
  team.clear();
  return static_cast<double>(total) / Seconds(std::chrono::steady_clock::now() - start).count();
}

}  // namespace
}  // namespace weft::internal

int main(int argc, char** argv) {
  double seconds = 1;
  if (argc > 2 || (argc == 2 && !absl::SimpleAtod(argv[1], &seconds)) ||
      !(seconds > 0 && seconds <= 3600)) {
    std::fprintf(stderr, "usage: %s [SECONDS for each row, up to 3600]\n", argv[0]);
    return 2;
  }
  std::printf("%6s %7s %15s\n", "shards", "threads", "passes a second");
  for (const size_t shards : {size_t{1}, weft::internal::ContextTable::Map::DefaultShards()}) {
    for (const int threads : {1, 2, 8}) {
      std::printf(
          "%6zu %7d %15.0f\n", shards, threads,
          weft::internal::PassesPerSecond(shards, threads, weft::internal::Seconds(seconds)));
    }
  }
  return 0;
}
