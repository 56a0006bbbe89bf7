// The inner loops over float32, built once for each instruction set and chosen at run time.
//
// Code built for AVX-512 includes this header, so it must define no function: the linker could keep
// that copy, and run it on a processor that lacks the instructions.

#ifndef CORE_KERNELS_FLOAT_LOOPS_H_
#define CORE_KERNELS_FLOAT_LOOPS_H_

#include <cstdint>

namespace weft::kernels {

// One input of a RowLoop.
struct Operand {
  const void* data;
  int64_t step;  // 1 if it has an element for each of the output's, and 0 if one serves for all.
};

// Computes `count` > 0 elements. `out` may be the very same memory as an input whose step is 1.
using RowLoop = void (*)(const Operand* in, void* out, int64_t count);

// Combines `count` elements into `*out`. With none, it writes the operation's identity.
using FoldLoop = void (*)(const void* in, int64_t count, void* out);

// An element's result never depends on its place in a row, so it does not depend on how threads
// share a tensor either. A NaN in any operand gives a NaN.
struct FloatLoops {
  RowLoop add, subtract, multiply, divide, min, max;
  RowLoop negate, abs, square, cube, sqrt, reciprocal, floor, ceil, round;
  RowLoop exp, log, erf, tanh, sigmoid, sin, cos, relu, softplus, mish, hard_swish;
  RowLoop multiply_add;  // a * b + c.
  RowLoop hard_sigmoid;  // Of x, a slope and an offset.
  RowLoop selu;          // Of x, alpha and gamma.
  RowLoop swish;         // Of x and the sigmoid's slope.
  RowLoop leaky_relu;    // Of x and a slope.
  RowLoop clip;          // Of x, a lower bound and an upper bound.
  RowLoop is_nan;        // Gives bool.
  RowLoop equal, less, less_equal, greater, greater_equal;  // Give bool.
  RowLoop select;  // Of a bool and two operands of any four-byte type.

  // To and from the 16-bit types. The operand's step must be 1, unless `count` is 1.
  RowLoop from_float16, to_float16, from_bfloat16, to_bfloat16;

  FoldLoop fold_sum, fold_product, fold_min, fold_max;

  // out[r * out_stride + c] = in[c * in_stride + r], for any four-byte type.
  void (*transpose)(const void* in, int64_t in_stride, void* out, int64_t out_stride, int64_t rows,
                    int64_t columns);
};

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

// Null if this processor cannot run them.
const FloatLoops* FloatLoopsFor(InstructionSet set);

// The widest that this processor can run.
const FloatLoops& BestFloatLoops();

namespace internal {

extern const FloatLoops kBaselineLoops;
extern const FloatLoops kAvx2Loops;
extern const FloatLoops kAvx512Loops;

}  // namespace internal
}  // namespace weft::kernels

#endif  // CORE_KERNELS_FLOAT_LOOPS_H_
