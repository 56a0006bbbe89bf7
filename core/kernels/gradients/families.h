// What the families of kernels in this folder share.
//
// For a given number of threads, each kernel adds its terms in a fixed order.

#ifndef CORE_KERNELS_GRADIENTS_FAMILIES_H_
#define CORE_KERNELS_GRADIENTS_FAMILIES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/support.h"

namespace weft::gradients {

using kernels::KernelOr;

void RegisterConv(KernelRegistry& registry);
void RegisterPooling(KernelRegistry& registry);
void RegisterRows(KernelRegistry& registry);
void RegisterScatter(KernelRegistry& registry);

// Registers an internal operator whose first input is dY.
void Define(KernelRegistry& registry, std::string_view op, dnn::Arity arity, KernelFactory create);

// An error unless dY is float32, and has the shape of the forward operator's output.
absl::Status CheckGradient(const KernelContext& context, const Shape& shape);

// An input that holds the shape of a float32 tensor.
absl::StatusOr<Shape> ReadShape(const Tensor& input);

void FillWithZeros(Tensor& tensor);

}  // namespace weft::gradients

#endif  // CORE_KERNELS_GRADIENTS_FAMILIES_H_
