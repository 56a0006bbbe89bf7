#include "core/training/parallel_executor.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/comm/collectives/collectives.h"
#include "core/session/lockstep.h"
#include "core/tensor/memory_pool.h"
#include "core/training/batch.h"

namespace weft {
namespace {

using internal::Lists;

constexpr std::string_view kShareOutput =
    "; if every replica computes the same, list it in shared_outputs";

// Whether the model says that the first axis of `output` is another axis of an input, and no batch.
// Were the two equally long, no look at the values could tell.
bool StartsWithAnotherAxis(const ValueInfo& output, const std::vector<ValueInfo>& inputs) {
  if (!output.shape || output.shape->front().name.empty()) return false;
  bool is_another = false;
  for (const ValueInfo& input : inputs) {
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if ((*input.shape)[axis].name != output.shape->front().name) continue;
      if (axis == 0) return false;
      is_another = true;
    }
  }
  return is_another;
}

absl::Status CheckBatchAxes(const Model& model, const ParallelOptions& options) {
  WEFT_RETURN_IF_ERROR(internal::CheckSharedNames("input", options.shared_inputs, model.inputs()));
  WEFT_RETURN_IF_ERROR(
      internal::CheckSharedNames("output", options.shared_outputs, model.outputs()));
  WEFT_RETURN_IF_ERROR(internal::CheckSplittable(model, options.shared_inputs));
  for (const ValueInfo& output : model.outputs()) {
    if (Lists(options.shared_outputs, output.name)) continue;
    if (internal::MayHaveBatchAxis(output) && !StartsWithAnotherAxis(output, model.inputs()))
      continue;
    return InvalidArgument("output \"", output.name, "\" is ", output.type_string(),
                           ", so it has no batch axis to join", kShareOutput);
  }
  return absl::OkStatus();
}

// `parts` are by replica, and so are the `shares` that they came from.
absl::StatusOr<Tensor> Join(const std::string& name, std::span<const Tensor> parts,
                            std::span<const comm::Share> shares, Allocator& memory) {
  for (size_t replica = 0; replica < parts.size(); ++replica) {
    const Tensor& part = parts[replica];
    if (part.rank() == 0 || part.dim(0) != shares[replica].count) {
      return InvalidArgument("output \"", name, "\" has no batch axis to join: replica ", replica,
                             " made ", part.type_string(), " from ", shares[replica].count, " rows",
                             kShareOutput);
    }
    if (part.dtype() != parts[0].dtype() ||
        !std::ranges::equal(std::span(part.shape()).subspan(1),
                            std::span(parts[0].shape()).subspan(1))) {
      return InvalidArgument("output \"", name, "\" cannot be joined: it is ",
                             parts[0].type_string(), " on replica 0, but ", part.type_string(),
                             " on replica ", replica);
    }
  }
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  shape[0] = shares.back().first + shares.back().count;
  WEFT_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(parts[0].dtype(), std::move(shape), memory));
  std::byte* next = whole.mutable_data();
  for (const Tensor& part : parts) next = std::ranges::copy(part.bytes(), next).out;
  return whole;
}

}  // namespace

struct ParallelExecutor::State {
  internal::Lockstep session;
  int replicas;
  std::vector<std::string> shared_inputs;
  std::vector<std::string> shared_outputs;
  std::unique_ptr<MemoryPool> memory = std::make_unique<MemoryPool>();  // For joined outputs.
};

absl::StatusOr<ParallelExecutor> ParallelExecutor::Create(const Model& model,
                                                          const Cluster& cluster,
                                                          const ParallelOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckBatchAxes(model, options));
  SessionOptions each = options.session;
  if (each.replicas == 0) each.replicas = cluster.size();
  WEFT_ASSIGN_OR_RETURN(internal::Lockstep session,
                        internal::Lockstep::Create(model, cluster, each));
  return ParallelExecutor(internal::MakeForkSafe<State>(
      std::move(session), each.replicas, options.shared_inputs, options.shared_outputs));
}

const Model& ParallelExecutor::model() const { return state_->session.model(); }

int ParallelExecutor::replicas() const { return state_->replicas; }

absl::StatusOr<std::vector<Tensor>> ParallelExecutor::Run(
    const std::map<std::string, Tensor>& feeds, const RunOptions& options) const {
  const State& state = *state_;
  WEFT_ASSIGN_OR_RETURN(const int64_t rows,
                        internal::CountRows(model(), feeds, state.shared_inputs));
  // Many models cannot take an empty batch, so a replica gets one only if the others need it.
  const int working = state.session.has_collectives()
                          ? state.replicas
                          : static_cast<int>(std::clamp<int64_t>(rows, 1, state.replicas));
  std::vector<comm::Share> shares;
  std::vector<Feeds> split;
  for (int replica = 0; replica < working; ++replica) {
    shares.push_back(comm::ShareOf(rows, replica, working));
    split.push_back(internal::RowsOf(feeds, state.shared_inputs, shares.back()));
  }
  WEFT_ASSIGN_OR_RETURN(const auto results, state.session.Run(split, options));

  std::vector<Tensor> outputs;
  for (const ValueInfo& output : model().outputs()) {
    std::vector<Tensor> parts;
    for (const std::vector<Tensor>& of_replica : results)
      parts.push_back(of_replica[outputs.size()]);
    if (Lists(state.shared_outputs, output.name)) {
      outputs.push_back(parts[0]);
    } else {
      WEFT_ASSIGN_OR_RETURN(outputs.emplace_back(),
                            Join(output.name, parts, shares, *state.memory));
    }
  }
  return outputs;
}

}  // namespace weft
