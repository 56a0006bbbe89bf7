// Nodes on which a GPU's kernels must agree with the CPU's.

#ifndef PLUGINS_CUDA_CHECKS_CASES_H_
#define PLUGINS_CUDA_CHECKS_CASES_H_

#include <string>
#include <vector>

#include "core/graph/attributes.h"
#include "core/tensor/tensor.h"

namespace weft::cuda {

struct KernelCase {
  // "Add(float32 [2,3], float32 [3])".
  std::string Describe() const;

  std::string op;
  std::vector<Tensor> inputs;  // One that is left out is null.
  Attributes attributes;
  int opset = 21;
  int outputs = 1;
  std::string domain;
  // If this is not empty, both kernels must fail, and the GPU's message must hold it.
  std::string error;
};

// The same on every call.
std::vector<KernelCase> KernelCases();

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_CHECKS_CASES_H_
