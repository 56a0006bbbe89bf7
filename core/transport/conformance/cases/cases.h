// The suite's cases, by subject. See side.h for how one is written.

#ifndef CORE_TRANSPORT_CONFORMANCE_CASES_CASES_H_
#define CORE_TRANSPORT_CONFORMANCE_CASES_CASES_H_

#include <span>
#include <string_view>
#include <vector>

#include "core/transport/conformance/side.h"

// An entry in a list of cases: its function, and then any Case::Need.
#define WEFT_CASE(function, ...) \
  ::weft::conformance::Case { #function, function, __VA_ARGS__ }

namespace weft::conformance {

std::vector<Case> ConnectionCases();
std::vector<Case> TransferCases();
std::vector<Case> CallbackCases();
std::vector<Case> EndingCases();
std::vector<Case> MessageCases();
std::vector<Case> MemoryCases();
std::vector<Case> GpuCases();
std::vector<Case> CollectiveCases();

// Each of the above, in the order in which they run.
std::span<const Case> AllCases();
// Null if there is none.
const Case* FindCase(std::string_view name);

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_CASES_CASES_H_
