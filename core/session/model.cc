#include "core/session/model.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/executor/device_placement.h"
#include "core/executor/device_registry.h"
#include "core/executor/evaluate.h"
#include "core/graph/onnx_import.h"
#include "core/graph/planner.h"
#include "core/session/default_kernels.h"
#include "core/session/model_state.h"

namespace weft {
namespace {

std::string ListInputs(const std::vector<ValueInfo>& inputs) {
  return absl::StrJoin(inputs, ", ", [](std::string* out, const ValueInfo& input) {
    absl::StrAppend(out, "\"", input.name, "\" (", input.type_string(), ")");
  });
}

absl::StatusOr<const ValueInfo*> FindInput(const std::vector<ValueInfo>& inputs,
                                           std::string_view name) {
  const auto input = std::ranges::find(inputs, name, &ValueInfo::name);
  if (input != inputs.end()) return &*input;
  return InvalidArgument("the model has no input \"", name, "\"; it takes ",
                         inputs.empty() ? "none" : ListInputs(inputs));
}

}  // namespace

absl::StatusOr<Model> Model::Load(const std::string& path,
                                  std::shared_ptr<const KernelRegistry> kernels) {
  kernels = internal::OrBuiltin(std::move(kernels));
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(path, error);
  return Wrap(ImportOnnxFile(path, CatalogOf(*kernels), TypeCheckOf(*kernels)), kernels,
              error ? path : absolute);
}

absl::StatusOr<Model> Model::FromBytes(std::string_view onnx,
                                       std::shared_ptr<const KernelRegistry> kernels) {
  kernels = internal::OrBuiltin(std::move(kernels));
  return Wrap(ImportOnnxBytes(onnx, CatalogOf(*kernels), TypeCheckOf(*kernels)), kernels, "",
              std::string(onnx));
}

absl::StatusOr<Model> Model::Wrap(absl::StatusOr<Graph> graph,
                                  std::shared_ptr<const KernelRegistry> kernels, std::string path,
                                  std::string bytes) {
  if (!graph.ok()) return graph.status();
  if (graph->outputs.empty()) return InvalidArgument("the model has no outputs");
  auto state = std::make_shared<State>(*std::move(graph), std::move(kernels), std::move(path),
                                       std::move(bytes));
  for (const ValueId id : state->graph.inputs) state->inputs.push_back(state->graph.values[id]);
  for (const ValueId id : state->graph.outputs) state->outputs.push_back(state->graph.values[id]);
  return Model(std::move(state));
}

const std::vector<ValueInfo>& Model::inputs() const { return state_->inputs; }

const std::vector<ValueInfo>& Model::outputs() const { return state_->outputs; }

const Graph& Model::graph() const { return state_->graph; }

const std::shared_ptr<const KernelRegistry>& Model::kernels() const { return state_->kernels; }

absl::Status Model::CheckInput(std::string_view name, DType dtype, const Shape& shape) const {
  WEFT_ASSIGN_OR_RETURN(const ValueInfo* input, FindInput(inputs(), name));
  return input->CheckFeed(dtype, shape);
}

absl::Status Model::CheckInputNames(const std::vector<std::string>& names) const {
  for (const std::string& name : names) WEFT_RETURN_IF_ERROR(FindInput(inputs(), name).status());
  std::vector<ValueInfo> missing = inputs();
  std::erase_if(missing,
                [&](const ValueInfo& input) { return std::ranges::count(names, input.name); });
  if (missing.empty()) return absl::OkStatus();
  return InvalidArgument(missing.size() == 1 ? "missing input " : "missing inputs ",
                         ListInputs(missing));
}

absl::StatusOr<Plan> Model::MakePlan(int stages, uint64_t memory_limit, const PlanOptions& options,
                                     std::string_view device) const {
  if (stages < 1) return InvalidArgument("a plan needs at least one stage");
  WEFT_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(device));
  const KernelCatalog catalog = CatalogOf(*kernels());
  const std::vector<uint64_t> limits(stages, memory_limit);
  WEFT_ASSIGN_OR_RETURN(PartitionedGraph parts,
                        PlanGraph(graph(), limits, options, catalog, kSpareMemoryShare));
  if (name.is_cpu()) return std::move(parts.plan);

  const absl::StatusOr<const DevicePlugin*> plugin = LoadDevicePlugin(name.kind);
  if (!plugin.ok())
    return Annotate(plugin.status(), absl::StrCat("cannot plan for device ", device));
  for (int i = 0; i < stages; ++i) {
    // Collectives are as a ParallelExecutor runs them, since only it takes them to a Cluster.
    Placement placement =
        PlaceOnDevice(parts.stages[i], **plugin,
                      {.collectives_on_device = true, .folding = &catalog, .kernels = &catalog});
    Plan::Stage& stage = parts.plan.stages[i];
    stage.device = device;
    stage.host_nodes = std::move(placement.host_nodes);
    stage.copies = std::move(placement.copies);
  }
  return std::move(parts.plan);
}

}  // namespace weft
