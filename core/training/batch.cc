#include "core/training/batch.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {
namespace {

constexpr std::string_view kShareInput =
    "; list it in shared_inputs to give it whole to every replica";

}  // namespace

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool MayHaveBatchAxis(const ValueInfo& value) {
  return !value.shape || (!value.shape->empty() && !value.shape->front().is_fixed());
}

absl::Status CheckSharedNames(std::string_view kind, const std::vector<std::string>& shared,
                              const std::vector<ValueInfo>& values) {
  for (const std::string& name : shared) {
    if (std::ranges::find(values, name, &ValueInfo::name) != values.end()) continue;
    return InvalidArgument("shared_", kind, "s lists \"", name, "\", but the model has no such ",
                           kind);
  }
  return absl::OkStatus();
}

absl::Status CheckSplittable(const Model& model, const std::vector<std::string>& shared) {
  bool has_batch = false;
  for (const ValueInfo& input : model.inputs()) {
    if (Lists(shared, input.name)) continue;
    has_batch = true;
    if (MayHaveBatchAxis(input)) continue;
    return InvalidArgument("input \"", input.name, "\" is ", input.type_string(),
                           ", so it has no batch axis, of a size that may vary, to split",
                           kShareInput);
  }
  if (!has_batch) return InvalidArgument("the model has no input to split among the replicas");
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountRows(const Model& model, const NamedTensors& feeds,
                                  const std::vector<std::string>& shared) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : feeds) names.push_back(name);
  WEFT_RETURN_IF_ERROR(model.CheckInputNames(names));
  const NamedTensors::value_type* first = nullptr;
  for (const NamedTensors::value_type& feed : feeds) {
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
  return first != nullptr ? first->second.dim(0) : 1;
}

Tensor RowsOf(const Tensor& tensor, comm::Share rows) {
  Shape shape = tensor.shape();
  shape[0] = rows.count;
  return tensor.View(std::move(shape),
                     rows.count == 0 ? 0 : rows.first * (tensor.size() / tensor.dim(0)));
}

Feeds RowsOf(const NamedTensors& feeds, const std::vector<std::string>& shared, comm::Share rows) {
  Feeds part;
  for (const auto& [name, tensor] : feeds) {
    part.emplace(name, Lists(shared, name) ? tensor : RowsOf(tensor, rows));
  }
  return part;
}

}  // namespace weft::internal
