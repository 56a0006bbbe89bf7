// Cuts a batch into parts, along the first axis of its tensors. Inputs that are listed as `shared`
// go whole to every part.

#ifndef CORE_TRAINING_BATCH_H_
#define CORE_TRAINING_BATCH_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/comm/collectives/collectives.h"
#include "core/session/session.h"

namespace weft::internal {

using NamedTensors = std::map<std::string, Tensor>;

bool Lists(const std::vector<std::string>& names, const std::string& name);

// A value of unknown rank gets the benefit of the doubt, until it is seen.
bool MayHaveBatchAxis(const ValueInfo& value);

// OK if each of `shared` names one of `values`, whose `kind` is "input" or "output".
absl::Status CheckSharedNames(std::string_view kind, const std::vector<std::string>& shared,
                              const std::vector<ValueInfo>& values);

// OK if the model has inputs that are not shared, and they take any number of rows.
absl::Status CheckSplittable(const Model& model, const std::vector<std::string>& shared);

// Checks the feeds, and returns the rows that those which are split have in common: 1 if none is.
absl::StatusOr<int64_t> CountRows(const Model& model, const NamedTensors& feeds,
                                  const std::vector<std::string>& shared);

// Views, and not copies.
Tensor RowsOf(const Tensor& tensor, comm::Share rows);
Feeds RowsOf(const NamedTensors& feeds, const std::vector<std::string>& shared, comm::Share rows);

}  // namespace weft::internal

#endif  // CORE_TRAINING_BATCH_H_
