// How large a graph may be, bodies included: as a model, and as the stage that a worker is sent.

#ifndef CORE_GRAPH_GRAPH_LIMITS_H_
#define CORE_GRAPH_GRAPH_LIMITS_H_

#include <cstdint>

namespace weft {

inline constexpr uint64_t kMaxNodes = 2'000'000;
inline constexpr uint64_t kMaxValues = 4'000'000;
// The pieces of its serialized form that each cost memory: names, attributes, dimensions and so on.
inline constexpr uint64_t kMaxGraphFields = 50'000'000;
// No sum of the sizes of a graph's weights can overflow.
inline constexpr uint64_t kMaxWeightBytes = uint64_t{1} << 50;

}  // namespace weft

#endif  // CORE_GRAPH_GRAPH_LIMITS_H_
