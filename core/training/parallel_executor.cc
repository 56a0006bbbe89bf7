#include "core/training/parallel_executor.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "core/base/status.h"
#include "core/comm/collectives/collectives.h"
#include "core/session/lockstep.h"
#include "core/tensor/memory_pool.h"

namespace weft {
namespace {

using Tensors = std::map<std::string, Tensor>;

constexpr std::string_view kShareInput =
    "; list it in shared_inputs to give it whole to every replica";
constexpr std::string_view kShareOutput =
    "; if every replica computes the same, list it in shared_outputs";

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// A value of unknown rank gets the benefit of the doubt, until it is seen.
bool MayHaveBatchAxis(const ValueInfo& value) {
  return !value.shape || (!value.shape->empty() && !value.shape->front().is_fixed());
}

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

absl::Status CheckNames(std::string_view kind, const std::vector<std::string>& shared,
                        const std::vector<ValueInfo>& values) {
  for (const std::string& name : shared) {
    if (std::ranges::find(values, name, &ValueInfo::name) != values.end()) continue;
    return InvalidArgument("shared_", kind, "s lists \"", name, "\", but the model has no such ",
                           kind);
  }
  return absl::OkStatus();
}

absl::Status CheckBatchAxes(const Model& model, const ParallelOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckNames("input", options.shared_inputs, model.inputs()));
  WEFT_RETURN_IF_ERROR(CheckNames("output", options.shared_outputs, model.outputs()));
  bool has_batch = false;
  for (const ValueInfo& input : model.inputs()) {
    if (Lists(options.shared_inputs, input.name)) continue;
    has_batch = true;
    if (MayHaveBatchAxis(input)) continue;
    return InvalidArgument("input \"", input.name, "\" is ", input.type_string(),
                           ", so it has no batch axis, of a size that may vary, to split",
                           kShareInput);
  }
  if (!has_batch) return InvalidArgument("the model has no input to split among the replicas");
  for (const ValueInfo& output : model.outputs()) {
    if (Lists(options.shared_outputs, output.name)) continue;
    if (MayHaveBatchAxis(output) && !StartsWithAnotherAxis(output, model.inputs())) continue;
    return InvalidArgument("output \"", output.name, "\" is ", output.type_string(),
                           ", so it has no batch axis to join", kShareOutput);
  }
  return absl::OkStatus();
}

// The rows that the inputs which are split have in common.
absl::StatusOr<int64_t> CountRows(const Model& model, const Tensors& feeds,
                                  const std::vector<std::string>& shared) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : feeds) names.push_back(name);
  WEFT_RETURN_IF_ERROR(model.CheckInputNames(names));
  const Tensors::value_type* first = nullptr;
  for (const Tensors::value_type& feed : feeds) {
    const auto& [name, tensor] = feed;
    if (!tensor) return InvalidArgument("input \"", name, "\" is null");
    WEFT_RETURN_IF_ERROR(model.CheckInput(name, tensor.dtype(), tensor.shape()));
    if (Lists(shared, name)) continue;
    if (tensor.rank() == 0) {
      return InvalidArgument("input \"", name, "\" is a scalar, so it has no batch axis to split",
                             kShareInput);
    }
    if (first == nullptr) first = &feed;
    if (tensor.dim(0) == first->second.dim(0)) continue;
    return InvalidArgument("input \"", name, "\" has ", tensor.dim(0), " rows, but \"",
                           first->first, "\" has ", first->second.dim(0),
                           "; list an input that is not part of the batch in shared_inputs");
  }
  return first->second.dim(0);  // CheckBatchAxes saw to it that there is one.
}

Tensor RowsOf(const Tensor& tensor, comm::Share rows) {
  Shape shape = tensor.shape();
  shape[0] = rows.count;
  return tensor.View(std::move(shape),
                     rows.count == 0 ? 0 : rows.first * (tensor.size() / tensor.dim(0)));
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
  return ParallelExecutor(std::make_shared<const State>(
      std::move(session), each.replicas, options.shared_inputs, options.shared_outputs));
}

const Model& ParallelExecutor::model() const { return state_->session.model(); }

int ParallelExecutor::replicas() const { return state_->replicas; }

absl::StatusOr<std::vector<Tensor>> ParallelExecutor::Run(const Tensors& feeds,
                                                          const RunOptions& options) const {
  const State& state = *state_;
  WEFT_ASSIGN_OR_RETURN(const int64_t rows, CountRows(model(), feeds, state.shared_inputs));
  // Many models cannot take an empty batch, so a replica gets one only if the others need it.
  const int working = state.session.has_collectives()
                          ? state.replicas
                          : static_cast<int>(std::clamp<int64_t>(rows, 1, state.replicas));
  std::vector<comm::Share> shares;
  std::vector<Feeds> split(working);
  for (int replica = 0; replica < working; ++replica) {
    shares.push_back(comm::ShareOf(rows, replica, working));
    for (const auto& [name, tensor] : feeds) {
      split[replica].emplace(
          name, Lists(state.shared_inputs, name) ? tensor : RowsOf(tensor, shares.back()));
    }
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
