#ifndef CORE_KERNELS_GRADIENTS_RULE_CASES_H_
#define CORE_KERNELS_GRADIENTS_RULE_CASES_H_

#include <string>
#include <vector>

#include "core/graph/attributes.h"
#include "core/tensor/tensor.h"

namespace weft::testing {

// One node, away from any corner of its function. An input that is left out is a null tensor.
struct RuleCase {
  std::string op;
  std::vector<Tensor> inputs;
  Attributes attributes;
  int opset = 24;
  int outputs = 1;
};

// The same in every run.
const std::vector<RuleCase>& RuleCases();

}  // namespace weft::testing

#endif  // CORE_KERNELS_GRADIENTS_RULE_CASES_H_
