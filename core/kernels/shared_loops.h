// The loops that several families of operators use, each instantiated once.

#ifndef CORE_KERNELS_SHARED_LOOPS_H_
#define CORE_KERNELS_SHARED_LOOPS_H_

#include "core/kernels/elementwise.h"

namespace weft::kernels {

struct SharedLoops {
  static const SharedLoops& Get();

  TypedLoops add, subtract, multiply, divide, min, max, negate, abs;  // For kWideTypes.
  TypedLoops sqrt, exp, log, round;                                   // For kFloatTypes.
  TypedLoops multiply_add;                                            // a * b + c, for kWideTypes.
};

}  // namespace weft::kernels

#endif  // CORE_KERNELS_SHARED_LOOPS_H_
