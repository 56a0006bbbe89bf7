#include "core/graph/planner.h"

#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/placement/caches.h"
#include "core/graph/placement/cost_model.h"
#include "core/graph/placement/knots.h"
#include "core/graph/placement/partition.h"
#include "core/graph/placement/place.h"
#include "core/graph/placement/schedule.h"
#include "core/graph/placement/sizes.h"

namespace weft {
namespace {

// Names the stage that is furthest over its limit, if any is.
absl::Status CheckFit(const placement::Partition& partition, std::span<const uint64_t> limits,
                      std::span<const uint64_t> usable) {
  const Plan& plan = partition.plan;
  const auto need = [&](size_t stage) {
    return partition.constant_bytes[stage] + plan.stages[stage].activation_bytes;
  };
  const auto excess = [&](size_t stage) {
    return usable[stage] != 0 && need(stage) > usable[stage] ? need(stage) - usable[stage] : 0;
  };
  size_t worst = 0;
  for (size_t stage = 1; stage < limits.size(); ++stage) {
    if (excess(stage) > excess(worst)) worst = stage;
  }
  if (excess(worst) == 0) return absl::OkStatus();

  std::string message =
      absl::StrCat("the model does not fit on ", limits.size(),
                   limits.size() == 1 ? " worker" : " workers", ": stage ", worst, " needs ",
                   FormatBytes(need(worst)), " (", FormatBytes(partition.constant_bytes[worst]),
                   " of weights and ", FormatBytes(plan.stages[worst].activation_bytes),
                   " of activations), but its memory limit is ", FormatBytes(limits[worst]));
  if (const uint64_t spare = limits[worst] - usable[worst]; spare > 0) {
    absl::StrAppend(&message, ", of which ", FormatBytes(spare), " is kept for scratch memory");
  }
  message += "; raise the limit, or use more workers or smaller inputs";
  if (!plan.assumptions.empty()) {
    absl::StrAppend(&message, " (", absl::StrJoin(plan.assumptions, "; "), ")");
  }
  return absl::ResourceExhaustedError(message);
}

}  // namespace

absl::StatusOr<PartitionedGraph> PlanGraph(const Graph& graph,
                                           std::span<const uint64_t> memory_limits,
                                           const PlanOptions& options, const KernelCatalog& kernels,
                                           double spare_share) {
  if (memory_limits.empty()) return InvalidArgument("a plan needs at least one stage");
  WEFT_RETURN_IF_ERROR(graph.Validate());
  WEFT_ASSIGN_OR_RETURN(const placement::Sizes sizes,
                        placement::EstimateSizes(graph, options, kernels));
  WEFT_ASSIGN_OR_RETURN(const std::vector<placement::Cache> caches,
                        placement::FindCaches(graph, options.feedback));
  const placement::Schedule schedule(graph, kernels);
  const placement::Knots knots(graph, schedule, caches);
  const placement::CpuCostModel costs;
  std::vector<uint64_t> usable;
  for (const uint64_t limit : memory_limits) {
    usable.push_back(limit - static_cast<uint64_t>(static_cast<double>(limit) * spare_share));
  }
  const placement::Problem problem{graph, schedule, knots, sizes, costs, usable};
  WEFT_ASSIGN_OR_RETURN(const std::vector<int> stages, placement::Place(problem, options.pins));
  placement::Partition partition = placement::SplitGraph(problem, stages);
  WEFT_RETURN_IF_ERROR(CheckFit(partition, memory_limits, usable));
  PartitionedGraph result{std::move(partition.plan), std::move(partition.graphs)};
  for (const auto& [input, output] : caches) {
    result.caches[graph.values[input].name] = output == kNoValue ? "" : graph.values[output].name;
  }
  return result;
}

}  // namespace weft
