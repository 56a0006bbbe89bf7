#ifndef CORE_KERNELS_DNN_GATE_FUNCTION_H_
#define CORE_KERNELS_DNN_GATE_FUNCTION_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/attributes.h"

namespace weft::dnn {

// One of the activations of RNN, GRU or LSTM.
struct GateFunction {
  // Those of each direction in turn. `usual` names one direction's, for a node that names none.
  static absl::StatusOr<std::vector<GateFunction>> Read(const Attributes& attributes,
                                                        std::span<const std::string_view> usual,
                                                        int64_t directions);

  void Apply(float* values, int64_t size) const { loop(values, size, alpha, beta); }

  void (*loop)(float* values, int64_t size, float alpha, float beta);
  float alpha;
  float beta;
};

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_GATE_FUNCTION_H_
