#ifndef CORE_KERNELS_TRAINING_DEFINE_H_
#define CORE_KERNELS_TRAINING_DEFINE_H_

#include <string>
#include <string_view>
#include <utility>

#include "core/graph/graph.h"
#include "core/kernels/support.h"

namespace weft::kernels {

// PureOp, for an operator of ops.h.
inline KernelDef TrainingOp(std::string_view op, int min_inputs, int max_inputs, int max_outputs,
                            KernelFactory create) {
  KernelDef def = PureOp(std::string(op), min_inputs, max_inputs, std::move(create));
  def.domain = kInternalDomain;
  def.max_outputs = max_outputs;
  return Taking(kOnlyFloat32, std::move(def));
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_TRAINING_DEFINE_H_
