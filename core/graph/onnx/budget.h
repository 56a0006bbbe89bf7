#ifndef CORE_GRAPH_ONNX_BUDGET_H_
#define CORE_GRAPH_ONNX_BUDGET_H_

#include <cstdint>

#include "core/base/status.h"
#include "core/base/units.h"

namespace weft::onnx_import {

// The memory that importing may spend on what a model states once and uses many times: the names of
// sizes, the arguments of functions, sparse tensors. With no bound, a small file could ask for any.
class Budget {
 public:
  explicit Budget(uint64_t model_bytes) : limit_(kGiB + (8 * model_bytes)) {}

  bool is_exhausted() const { return is_exhausted_; }

  // Call it before allocating. After one refusal, it refuses everything.
  absl::Status Spend(uint64_t count, uint64_t bytes_each = 1) {
    uint64_t bytes = 0;
    is_exhausted_ = is_exhausted_ || __builtin_mul_overflow(count, bytes_each, &bytes) ||
                    bytes > limit_ - spent_;
    if (is_exhausted_) {
      return InvalidArgument("the model expands in memory to more than ", FormatBytes(limit_),
                             ", which is the limit for a file of its size");
    }
    spent_ += bytes;
    return absl::OkStatus();
  }

 private:
  const uint64_t limit_;
  uint64_t spent_ = 0;
  bool is_exhausted_ = false;
};

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_BUDGET_H_
