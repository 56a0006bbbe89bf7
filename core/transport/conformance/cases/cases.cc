#include "core/transport/conformance/cases/cases.h"

#include <algorithm>

namespace weft::conformance {

std::span<const Case> AllCases() {
  static const auto* const kCases = [] {
    auto* cases = new std::vector<Case>;
    for (const auto list : {ConnectionCases, TransferCases, CallbackCases, EndingCases,
                            MessageCases, MemoryCases, GpuCases, CollectiveCases}) {
      for (const Case& test : list()) cases->push_back(test);
    }
    return cases;
  }();
  return *kCases;
}

const Case* FindCase(std::string_view name) {
  const auto found = std::ranges::find(AllCases(), name, &Case::name);
  return found == AllCases().end() ? nullptr : &*found;
}

}  // namespace weft::conformance
