// What one NCCL group does.

#ifndef PLUGINS_NCCL_WORK_H_
#define PLUGINS_NCCL_WORK_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::nccl {

// This rank's end of a transfer.
struct Move {
  enum class Direction : uint8_t { kSend, kReceive };

  Direction direction;
  int rank;
  void* data;
  uint64_t size;
};

// A collective's views are valid and ready, and those of an all-to-all do not overlap.
using Work = std::variant<std::vector<Move>, Collective>;

// ONNX's numbers for the element types that NCCL can reduce.
enum class ElementType : int32_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt32 = 6,
  kInt64 = 7,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

// The bytes in one of the elements that NCCL is given, or 0 if it cannot run the collective. What
// is only moved is given as bytes.
uint64_t ElementSize(const Collective& collective);

// Checks that `rank` of `ranks`, on `device`, could give the collective to NCCL.
Status Validate(const Collective& collective, int rank, int ranks, int device);

// All that ranks must agree on, for comparing and for showing. Its ElementSize is not 0.
std::string Describe(const Collective& collective, int rank);

// Fails unless the view is empty or on `device`.
Status CheckOnDevice(const TensorView& view, int device);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_WORK_H_
