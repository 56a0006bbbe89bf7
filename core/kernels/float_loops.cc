#include "core/kernels/float_loops.h"

#include <initializer_list>

namespace weft::kernels {

const FloatLoops* FloatLoopsFor(InstructionSet set) {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("f16c");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
  switch (set) {
    case InstructionSet::kAvx512:
      return avx512 ? &internal::kAvx512Loops : nullptr;
    case InstructionSet::kAvx2:
      return avx2 ? &internal::kAvx2Loops : nullptr;
    case InstructionSet::kBaseline:
      break;
  }
  return &internal::kBaselineLoops;
}

const FloatLoops& BestFloatLoops() {
  static const FloatLoops* const best = [] {
    for (const InstructionSet set : {InstructionSet::kAvx512, InstructionSet::kAvx2}) {
      if (const FloatLoops* loops = FloatLoopsFor(set)) return loops;
    }
    return &internal::kBaselineLoops;
  }();
  return *best;
}

}  // namespace weft::kernels
