// The gradient rules, a family a file.
//
// To add one, list it in its family's table and give it cases in
// core/kernels/gradients/rule_cases.cc.

#ifndef CORE_GRAPH_GRADIENTS_RULES_H_
#define CORE_GRAPH_GRADIENTS_RULES_H_

#include <climits>
#include <span>
#include <string_view>

#include "core/graph/gradients/backward.h"

namespace weft::gradients {

inline constexpr int kAllInputs = INT_MAX;

struct Rule {
  std::string_view op;
  // Writes the gradient of the node's input `index`, which must get that input's type and shape.
  // It is called only for the inputs whose gradients are needed.
  ValueId (*gradient)(Backward& b, int index);
  // How many of the first inputs pass a gradient.
  int inputs = 1;
};

std::span<const Rule> ActivationRules();
std::span<const Rule> ArithmeticRules();
std::span<const Rule> MovementRules();
std::span<const Rule> NetworkRules();
std::span<const Rule> ProductRules();
std::span<const Rule> ReductionRules();

}  // namespace weft::gradients

#endif  // CORE_GRAPH_GRADIENTS_RULES_H_
