// Checkpoints on disk: safetensors files, and a manifest that names them. Internal.
// docs/training.md describes the format.

#ifndef CORE_TRAINING_CHECKPOINT_H_
#define CORE_TRAINING_CHECKPOINT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/units.h"
#include "core/tensor/tensor.h"

namespace weft::internal {

// One float32 tensor of a checkpoint.
struct CheckpointEntry {
  std::string parameter;  // Any bytes.
  // Empty for the parameter itself. Otherwise a part of its optimizer state: "momentum" for SGD,
  // and "exp_avg" or "exp_avg_sq" for AdamW.
  std::string slot;
  Shape shape;
};

// What a checkpoint holds besides tensors.
struct CheckpointState {
  std::string optimizer;  // "sgd" or "adamw".
  int64_t steps = 0;
  double learning_rate = 0;
  std::map<std::string, int64_t> position;
};

// Each returns, or takes, the tensor of entries[index], in host memory. They are called once for
// each entry: a fetch in order, and a store in the order in which the entries were saved.
using FetchEntry = absl::FunctionRef<absl::StatusOr<Tensor>(size_t index)>;
using StoreEntry = absl::FunctionRef<absl::Status(size_t index, Tensor tensor)>;

// Replaces the checkpoint in `directory`, which it makes if need be. After an error or a crash, the
// old checkpoint or the new one is whole. It holds one file's tensors at a time: `file_bytes`, or
// one tensor if that is more.
absl::Status WriteCheckpoint(const std::string& directory, const CheckpointState& state,
                             std::span<const CheckpointEntry> entries, FetchEntry fetch,
                             uint64_t file_bytes = 256 * kMiB);

// Checks that the checkpoint is of `optimizer`, holds just `entries` and is undamaged, and only
// then hands the tensors to `store`. The error is NotFound only if there is no checkpoint.
absl::StatusOr<CheckpointState> ReadCheckpoint(const std::string& directory,
                                               const std::string& optimizer,
                                               std::span<const CheckpointEntry> entries,
                                               StoreEntry store);

}  // namespace weft::internal

#endif  // CORE_TRAINING_CHECKPOINT_H_
