#ifndef CORE_TRAINING_TRAINER_BATCH_RUN_H_
#define CORE_TRAINING_TRAINER_BATCH_RUN_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/training/context_lease.h"
#include "core/training/trainer/parts.h"
#include "core/training/trainer/passes.h"

namespace weft::internal {

// Takes one batch through the passes on every worker, in one Dispatch. Each worker has one run at a
// time, in a fixed order. Destroying it stops whatever has not ended.
class BatchRun {
 public:
  // The references must outlive it. With no `context`, there are only forward passes.
  BatchRun(std::shared_ptr<Deployment> deployment, const Passes& passes, const Batch& batch,
           ContextLease* context)
      : deployment_(std::move(deployment)), passes_(passes), batch_(batch), context_(context) {}
  ~BatchRun();
  BatchRun(const BatchRun&) = delete;
  BatchRun& operator=(const BatchRun&) = delete;

  // Call once. It runs `epilogue`, if there is one, on the first replica after the passes, and
  // `results` gets its outputs, stage by stage.
  absl::StatusOr<Evaluation> Run(std::string description, const RunOptions& options,
                                 const LoadedProgram* epilogue = nullptr,
                                 std::vector<Tensor>* results = nullptr);

 private:
  struct Totals {
    Future<Tensor> tensor;
    double weight = 0;
  };

  absl::Status SendPasses(Dispatch& dispatch);
  void SendForward(Dispatch& dispatch, int stage, int micro_batch);
  void SendBackward(Dispatch& dispatch, int stage, int micro_batch);
  NamedBuffers Send(Dispatch& dispatch, const LoadedProgram& program, int worker,
                    const Feeds& feeds, ContextLease::Role role, int micro_batch);
  absl::StatusOr<Evaluation> AddUp() const;

  const std::shared_ptr<Deployment> deployment_;
  const Passes& passes_;
  const Batch& batch_;
  ContextLease* const context_;

  Cancellation stop_;
  std::vector<uint64_t> latest_runs_;        // By worker: its name, or 0.
  std::vector<std::vector<Totals>> totals_;  // By micro-batch, then by replica.
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_BATCH_RUN_H_
