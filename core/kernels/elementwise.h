// Runs a RowLoop over whole tensors, with broadcasting, and makes RowLoops of scalar functions.

#ifndef CORE_KERNELS_ELEMENTWISE_H_
#define CORE_KERNELS_ELEMENTWISE_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kernels/float_loops.h"
#include "core/kernels/support.h"

namespace weft::kernels {

// Element `index` of an array of T. A bool's byte comes from outside, and need not be 0 or 1.
template <typename T>
T ElementAt(const void* data, int64_t index) {
  if constexpr (std::is_same_v<T, bool>) {
    return static_cast<const uint8_t*>(data)[index] != 0;
  } else {
    return static_cast<const T*>(data)[index];
  }
}

// The RowLoop that applies a stateless `Function` to operands of the types `In`.
template <typename Function, typename... In>
void MapRow(const Operand* operands, void* out, int64_t count) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const Operand in[] = {operands[kIndex]...};
    auto* results = static_cast<std::invoke_result_t<Function, In...>*>(out);
    for (int64_t i = 0; i < count; ++i) {
      results[i] = Function{}(ElementAt<In>(in[kIndex].data, i * in[kIndex].step)...);
    }
  }(std::index_sequence_for<In...>{});
}

// One operation's loops, by the element type of its operands. Null where it has none.
struct TypedLoops {
  // An error that lists the types that it has, if `dtype` is not one.
  absl::StatusOr<RowLoop> For(DType dtype) const;

  std::vector<DType> Types() const;

  RowLoop float32 = nullptr;
  RowLoop float64 = nullptr;
  RowLoop int32 = nullptr;
  RowLoop int64 = nullptr;
  RowLoop uint32 = nullptr;
  RowLoop uint64 = nullptr;
  RowLoop boolean = nullptr;
};

// The loops of a function of one, two or three numbers, given the one for float32.
template <typename Function>
TypedLoops UnaryLoops(RowLoop float32) {
  return {float32,
          MapRow<Function, double>,
          MapRow<Function, int32_t>,
          MapRow<Function, int64_t>,
          MapRow<Function, uint32_t>,
          MapRow<Function, uint64_t>};
}
template <typename Function>
TypedLoops BinaryLoops(RowLoop float32) {
  return {float32,
          MapRow<Function, double, double>,
          MapRow<Function, int32_t, int32_t>,
          MapRow<Function, int64_t, int64_t>,
          MapRow<Function, uint32_t, uint32_t>,
          MapRow<Function, uint64_t, uint64_t>};
}
template <typename Function>
TypedLoops TernaryLoops(RowLoop float32) {
  return {float32,
          MapRow<Function, double, double, double>,
          MapRow<Function, int32_t, int32_t, int32_t>,
          MapRow<Function, int64_t, int64_t, int64_t>,
          MapRow<Function, uint32_t, uint32_t, uint32_t>,
          MapRow<Function, uint64_t, uint64_t, uint64_t>};
}

// The loops of a function of one real number.
template <typename Function>
TypedLoops RealLoops(RowLoop float32, Function) {
  return {float32, MapRow<Function, double>};
}

// Fills `out` from at most three inputs that broadcast to its shape. Uses ParallelFor. An input may
// share its memory with `out` if it has as many elements.
void RunRows(RowLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& out);

// Sets output 0, in place if it can, to `loop` of input 0 followed by at most two scalars.
absl::Status ComputeUnary(KernelContext& context, RowLoop loop, DType result,
                          std::initializer_list<const void*> scalars = {});

// Sets output 0, in place if it can, to `loop` of input 0 and `b`, which stands for input 1.
absl::Status ComputeBinary(KernelContext& context, RowLoop loop, DType result, const Tensor& b);

// The definition of an operator that applies `loops` to its one input.
KernelDef UnaryOp(std::string op, const TypedLoops& loops);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_ELEMENTWISE_H_
