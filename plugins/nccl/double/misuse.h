#ifndef PLUGINS_NCCL_DOUBLE_MISUSE_H_
#define PLUGINS_NCCL_DOUBLE_MISUSE_H_

#include <cstdio>
#include <cstdlib>

namespace weft::nccl_double {

inline void Require(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "NCCL double: %s\n", otherwise);
  std::abort();
}

}  // namespace weft::nccl_double

#endif  // PLUGINS_NCCL_DOUBLE_MISUSE_H_
