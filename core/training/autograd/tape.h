#ifndef CORE_TRAINING_AUTOGRAD_TAPE_H_
#define CORE_TRAINING_AUTOGRAD_TAPE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/fork.h"
#include "core/training/autograd/backward_pass.h"
#include "core/training/context_lease.h"

namespace weft::internal {

// The client's side of an autograd context: the steps that it has recorded, and the Buffers that
// join them. Thread-safe, and it shares nothing with other contexts.
class Tape {
 public:
  uint64_t id() const { return id_; }

  // Adds the runs of one step of `session` to `dispatch`, and records it.
  absl::StatusOr<NamedBuffers> Record(const std::shared_ptr<SessionPrograms>& session,
                                      Dispatch& dispatch, const Feeds& feeds);

  // These are as in autograd::Context.
  absl::Status Backward(const std::vector<Buffer>& roots, const std::vector<Gradient>& gradients,
                        const RunOptions& options);
  absl::StatusOr<NamedBuffers> Gradients(SessionPrograms& session);
  void Release();

 private:
  using BufferId = std::pair<const Epoch*, uint64_t>;

  // All that Release lets go of.
  struct Contents {
    std::vector<std::shared_ptr<RecordedStep>> steps;  // Each follows those that it was fed from.
    std::map<BufferId, StepOutput> outputs;
    std::map<const SessionPrograms*, Mask> reached;  // The parameters that have gradients.
    // Calls that are under way hold it too, so that no run follows the release.
    std::shared_ptr<ContextLease> lease;
  };

  static BufferId IdOf(const Buffer& buffer);
  // These need the lock.
  absl::Status CheckLive() const;
  absl::Status CheckWhole() const;
  std::optional<StepOutput> Find(const Buffer& buffer) const;

  // Backward and Gradients take turns, which fixes the order of the sums. A turn ends when the
  // promise is set or destroyed.
  absl::StatusOr<Promise<>> AwaitTurn(const RunOptions& options);

  const Origin origin_;
  const uint64_t id_ = NewContextId();
  mutable std::mutex mutex_;
  Contents contents_{.lease = std::make_shared<ContextLease>(id_)};
  std::optional<Future<>> last_turn_;
  absl::Status failure_;  // Of a backward pass that had started.
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_AUTOGRAD_TAPE_H_
