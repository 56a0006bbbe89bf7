// The equations of Einsum, such as "b...ij,jk->b...ik".

#ifndef CORE_KERNELS_EINSUM_EQUATION_H_
#define CORE_KERNELS_EINSUM_EQUATION_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::kernels {

struct Equation {
  // Checks it, and spells out its output if that is implicit. An ellipsis becomes one '.'.
  static absl::StatusOr<Equation> Parse(std::string_view text, int num_inputs);

  // The equation for inputs of these ranks, with one character for each axis. The axes of an
  // ellipsis get characters below ' '.
  absl::StatusOr<Equation> ForRanks(std::span<const int> ranks) const;

  std::vector<std::string> inputs;
  std::string output;
};

}  // namespace weft::kernels

#endif  // CORE_KERNELS_EINSUM_EQUATION_H_
