// Lets one thread see how far another has come in loading a model.
//
//   const LoadWatch watch;
//   ...start a thread that reads watch.progress()...
//   Session::Create(model, cluster);

#ifndef CORE_SESSION_PROGRESS_LOAD_PROGRESS_H_
#define CORE_SESSION_PROGRESS_LOAD_PROGRESS_H_

#include <atomic>
#include <cstdint>
#include <memory>

namespace weft::internal {

// Bytes of weights, summed over the workers. Each number only grows.
struct LoadProgress {
  struct Part {
    std::atomic<uint64_t> total = 0;
    std::atomic<uint64_t> done = 0;
  };

  std::atomic<uint64_t> weights = 0;
  Part compared;  // With a worker's own copy of their file.
  Part streamed;  // A piece is done once the worker has it, or it has failed.
};

// While this lives, the loads that its thread makes add to one LoadProgress.
class LoadWatch {
 public:
  LoadWatch();
  ~LoadWatch();
  LoadWatch(const LoadWatch&) = delete;
  LoadWatch& operator=(const LoadWatch&) = delete;

  const LoadProgress& progress() const { return *progress_; }

  // That of the calling thread's innermost watch, or null. It is shared, as a transport may hold a
  // piece for longer than a failed load lasts.
  static std::shared_ptr<LoadProgress> Current();

 private:
  const std::shared_ptr<LoadProgress> progress_ = std::make_shared<LoadProgress>();
  const LoadWatch* const outer_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_PROGRESS_LOAD_PROGRESS_H_
