// The arithmetic of reductions. collectives.h defines it.

#ifndef CORE_COMM_COLLECTIVES_COMBINE_H_
#define CORE_COMM_COLLECTIVES_COMBINE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/tensor/dtype.h"
#include "core/tensor/reduction.h"

namespace weft::comm {

// Folds `count` elements of each of `sources`, first to last, into `out`, which may be one of them.
// There is at least one source, and the mean is not of bools.
void Combine(Reduction reduction, DType dtype, std::span<const std::byte* const> sources,
             int64_t count, std::byte* out);

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_COMBINE_H_
