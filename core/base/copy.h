#ifndef CORE_BASE_COPY_H_
#define CORE_BASE_COPY_H_

#include <cstddef>

namespace weft {

// A memcpy, at any alignment. With `streaming` its stores bypass the cache, which is faster for a
// piece of a tensor too large to stay there, or for memory that another core has just read; memcpy
// can tell neither from the size of the piece.
void CopyBytes(std::byte* to, const std::byte* from, size_t size, bool streaming);

}  // namespace weft

#endif  // CORE_BASE_COPY_H_
