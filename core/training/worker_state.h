// What a worker keeps for a client that trains: variables, and autograd contexts.

#ifndef CORE_TRAINING_WORKER_STATE_H_
#define CORE_TRAINING_WORKER_STATE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/sharded_map.h"
#include "core/tensor/tensor.h"
#include "core/training/context_message.h"

namespace weft::internal {

// Whether it is on the host, and nobody else can see its elements.
bool IsOverwritable(const Tensor& tensor);

// A tensor that steps may replace. Whoever has read one keeps it unchanged. Thread-safe.
class Variable {
 public:
  // Null if it has no value.
  Tensor Read() const;
  Tensor Exchange(Tensor value);
  // Copies `value` over the elements, unless someone else holds them or either is on a GPU. Returns
  // whether it did.
  bool Overwrite(const Tensor& value);

 private:
  mutable std::mutex mutex_;
  Tensor value_;
};

// A client's variables, each of which lives as long as a kernel has it. Thread-safe.
class VariableTable {
 public:
  std::shared_ptr<Variable> Open(const std::string& key);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Variable>> variables_;
  size_t next_sweep_ = 0;  // The size at which to drop the entries of those that have gone.
};

// Tensors by name. Null stands for none. Thread-safe.
class TensorTable {
 public:
  Tensor Find(const std::string& key) const;
  Tensor Take(const std::string& key);
  // Leaves `value` in the table if the key is free. Otherwise takes what is there, and returns it.
  Tensor PutOrTake(const std::string& key, const Tensor& value);

 private:
  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, Tensor> tensors_;
};

// One worker's part of an autograd context. Thread-safe.
class WorkerContext {
 public:
  using Census = std::atomic<uint64_t>;

  // It counts itself in `census`, which must outlive it.
  explicit WorkerContext(Census& census) : census_(census) { ++census_; }
  ~WorkerContext() { --census_; }

  TensorTable& sums() { return sums_; }

  // The saved tensors of a pass. A backward run gets the last hold on them.
  std::shared_ptr<TensorTable> OpenPass(uint64_t pass, PassRole role);
  size_t pass_count() const { return pass_count_; }

 private:
  Census& census_;
  TensorTable sums_;
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<TensorTable>> passes_;
  std::atomic<size_t> pass_count_ = 0;
};

// What the kernels of a step that is in a context reach as StepState::service_state.
struct StepContext {
  std::shared_ptr<WorkerContext> context;
  std::shared_ptr<TensorTable> saved;  // Null if the step is in no pass.
};

// A client's contexts on one worker. Thread-safe.
class ContextTable {
 public:
  using Map = ShardedMap<std::shared_ptr<WorkerContext>>;

  explicit ContextTable(WorkerContext::Census& census, size_t shards = Map::DefaultShards())
      : census_(census), contexts_(shards) {}

  // Creates the context if this is the first step in it.
  StepContext Enter(const ContextMessage& message);

  // It takes every shard's lock.
  size_t size() const { return contexts_.size(); }

  // What the context holds is freed here, with no lock held, or when its last step ends.
  void Release(uint64_t id) { contexts_.Take(id); }

 private:
  WorkerContext::Census& census_;
  Map contexts_;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_WORKER_STATE_H_
