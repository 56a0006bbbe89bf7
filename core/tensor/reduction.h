#ifndef CORE_TENSOR_REDUCTION_H_
#define CORE_TENSOR_REDUCTION_H_

#include <cstdint>

namespace weft {

// How a collective combines the ranks' elements.
enum class Reduction : uint8_t { kSum, kMean, kMin, kMax, kProduct };

}  // namespace weft

#endif  // CORE_TENSOR_REDUCTION_H_
