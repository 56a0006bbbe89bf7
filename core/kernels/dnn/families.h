// What the families of kernels in this folder share. core/graph/rewrite/fused_ops.h defines the
// operators that they serve in the internal domain.

#ifndef CORE_KERNELS_DNN_FAMILIES_H_
#define CORE_KERNELS_DNN_FAMILIES_H_

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"
#include "core/kernels/dnn/activation.h"
#include "core/kernels/support.h"

namespace weft::dnn {

using kernels::KernelOr;

void RegisterAttention(KernelRegistry& registry);
void RegisterChannelNormalization(KernelRegistry& registry);
void RegisterConv(KernelRegistry& registry);
void RegisterConvTranspose(KernelRegistry& registry);
void RegisterMatMul(KernelRegistry& registry);
void RegisterMaxUnpool(KernelRegistry& registry);
void RegisterNormalization(KernelRegistry& registry);
void RegisterPooling(KernelRegistry& registry);
void RegisterRecurrent(KernelRegistry& registry);
void RegisterSoftmax(KernelRegistry& registry);

// The kernel of RMSNormalization. A second output, if there is one, is 1 / the root mean square.
KernelOr CreateRmsNormalization(KernelSetup& setup);

// Whether a kernel serves ONNX's operator or the internal one of the same name.
enum class Form : uint8_t { kStandard, kFused };

struct Arity {
  int min_inputs;
  int max_inputs;
  int max_outputs = 1;
};

// Registers a kernel that is pure and runs inline, and whose first input has one of `types`.
void Define(KernelRegistry& registry, std::string_view op, Form form, Arity arity,
            KernelFactory create, std::span<const DType> types = kernels::kOnlyFloat32);

// The same for any domain.
void Define(KernelRegistry& registry, std::string_view op, std::string_view domain, Arity arity,
            KernelFactory create, std::span<const DType> types = kernels::kOnlyFloat32,
            int typed_input = 0);

// The domain of the operators that ONNX Runtime's tools add.
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

// An error unless `tensor` has the shape `shape`, or is left out.
absl::Status RequireShape(const Tensor& tensor, const Shape& shape, std::string_view name);

// Allocates output 0 with the type and shape of input 0, and over it if nothing else needs it.
absl::StatusOr<Tensor*> AllocateOverInput(KernelContext& context);

// The elements of a new float32 output, or null if the node does not have that output.
absl::StatusOr<float*> AllocateIfWanted(KernelContext& context, int index, const Shape& shape);

// An error unless every input that is present is float32.
absl::Status RequireFloats(const KernelContext& context);

// An error unless input 0 is float32 or float64.
absl::Status RequireFloatsOrDoubles(const KernelContext& context);

// Turns an axis of `x` that may count from the end into one that does not.
absl::StatusOr<int> ResolveAxis(int64_t axis, const Tensor& x);

// The product of the sizes from `axis` on.
int64_t SizeFrom(const Tensor& x, int axis);

// Calls `visit(start)`, in parallel, for each line along one axis of a tensor of `size` elements.
// A line has `length` elements that are `step` apart.
void ForEachLine(int64_t size, int64_t length, int64_t step,
                 absl::FunctionRef<void(int64_t start)> visit);

// The "activation" attribute of a fused operator.
absl::StatusOr<Activation> ReadActivation(const KernelSetup& setup);

// Allocates output 0 as a copy of the input `addend`, or over it if nothing else needs it.
absl::StatusOr<Tensor*> AllocateAccumulator(KernelContext& context, int addend);

// Sets output 0 to what `compute` makes of input 0, where `compute` works on tensors whose channels
// are last and the node's do not have to be. `shape` is the result's, with the channels first.
absl::Status ComputeChannelsLast(
    KernelContext& context, Form form, const Shape& shape,
    absl::FunctionRef<absl::Status(const Tensor& x, Tensor& y)> compute);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_FAMILIES_H_
