#ifndef CORE_GRAPH_PLACEMENT_DIM_FORMULA_H_
#define CORE_GRAPH_PLACEMENT_DIM_FORMULA_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace weft::placement {

// The size of a dimension whose name is a formula of others, such as "past_sequence_length + 1":
// names and whole numbers, joined by +, - and *. Nothing if the name is no such formula, if
// `size_of` does not know a name in it, or if the result is not a size.
std::optional<int64_t> EvaluateDimFormula(
    std::string_view name, absl::FunctionRef<std::optional<int64_t>(std::string_view)> size_of);

}  // namespace weft::placement

#endif  // CORE_GRAPH_PLACEMENT_DIM_FORMULA_H_
