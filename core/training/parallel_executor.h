#ifndef CORE_TRAINING_PARALLEL_EXECUTOR_H_
#define CORE_TRAINING_PARALLEL_EXECUTOR_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/session/cluster.h"
#include "core/session/model.h"
#include "core/session/session.h"
#include "core/tensor/tensor.h"

namespace weft {

struct ParallelOptions {
  // Its `replicas` is the number of copies of the model. 0: one for each worker.
  SessionOptions session = {.replicas = 0};
  // Inputs that every replica gets whole. The others are split along their first axis.
  std::vector<std::string> shared_inputs;
  // Outputs that are the same on every replica, as an AllReduce's is, and so come from the first.
  // The others must have a row for each row of the batch.
  std::vector<std::string> shared_outputs;
};

// Runs each batch on all the replicas of a model at once: on the workers of a Cluster, or, through
// Cluster::InProcess, on several devices of this process. A cheap handle, and thread-safe.
class ParallelExecutor {
 public:
  // Loads the model on the first replica, and broadcasts its parameters to the others. If any of
  // them lacks the memory, it fails at once, naming the device, the bytes needed and those free.
  static absl::StatusOr<ParallelExecutor> Create(const Model& model, const Cluster& cluster,
                                                 const ParallelOptions& options = {});

  const Model& model() const;
  int replicas() const;

  // Splits the rows of the inputs among the replicas, and joins the rows of their outputs.
  absl::StatusOr<std::vector<Tensor>> Run(const std::map<std::string, Tensor>& feeds,
                                          const RunOptions& options = {}) const;

 private:
  struct State;
  explicit ParallelExecutor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace weft

#endif  // CORE_TRAINING_PARALLEL_EXECUTOR_H_
