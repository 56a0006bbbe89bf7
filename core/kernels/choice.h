// Attributes that name one of a few alternatives.

#ifndef CORE_KERNELS_CHOICE_H_
#define CORE_KERNELS_CHOICE_H_

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/strings/str_join.h"
#include "core/kernels/support.h"

namespace weft::kernels {

// The enumerator whose number is the attribute's place in `names`. The first is the default.
template <typename Enum>
absl::StatusOr<Enum> ReadChoice(const KernelSetup& setup, std::string_view attribute,
                                std::initializer_list<std::string_view> names) {
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        setup.attributes().Get(attribute, std::string(*names.begin())));
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  return InvalidArgument(attribute, " \"", name, "\" is not one of ", absl::StrJoin(names, ", "));
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_CHOICE_H_
