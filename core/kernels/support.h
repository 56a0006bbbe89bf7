// What most kernels need: registration, axes, broadcasting and checks on inputs.

#ifndef CORE_KERNELS_SUPPORT_H_
#define CORE_KERNELS_SUPPORT_H_

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/status.h"
#include "core/executor/kernel_registry.h"
#include "core/tensor/tensor.h"

namespace weft::kernels {

using KernelOr = absl::StatusOr<std::unique_ptr<Kernel>>;

// The definition of a pure kernel that runs inline and has one output.
KernelDef PureOp(std::string op, int min_inputs, int max_inputs, KernelFactory create);

// `def`, serving from `opset` on.
KernelDef Since(int opset, KernelDef def);

// `def`, for an input `input` of one of `types`.
KernelDef Taking(std::span<const DType> types, KernelDef def, int input = 0);

inline constexpr DType kOnlyFloat32[] = {DType::kFloat32};
inline constexpr DType kFloatTypes[] = {DType::kFloat32, DType::kFloat64};
// Those of WithNumberType.
inline constexpr DType kNumberTypes[] = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                         DType::kInt64};

// A factory for a kernel that needs nothing from its node.
KernelFactory Stateless(absl::Status (*compute)(KernelContext&));

// A kernel that calls `compute(context)`.
template <typename Function>
std::unique_ptr<Kernel> MakeKernel(Function compute) {
  class Adapter final : public Kernel {
   public:
    explicit Adapter(Function function) : function_(std::move(function)) {}
    absl::Status Compute(KernelContext& context) const override { return function_(context); }

   private:
    Function function_;
  };
  return std::make_unique<Adapter>(std::move(compute));
}

// The elements of memory-bound work that repay waking another thread.
inline constexpr int64_t kGrainElements = int64_t{1} << 15;

// The grain of a loop each of whose items touches `elements` elements.
inline int64_t GrainFor(int64_t elements) {
  return std::max<int64_t>(1, kGrainElements / std::max<int64_t>(1, elements));
}

// Turns an axis in [-rank, rank) into one in [0, rank).
absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank);

// The same for several axes, none of which may repeat. Refuses a rank above kMaxRank.
using AxisSet = std::bitset<kMaxRank>;
absl::StatusOr<AxisSet> NormalizeAxes(std::span<const int64_t> axes, int rank);

// The product of the dimensions in [begin, end).
inline int64_t Product(std::span<const int64_t> shape, size_t begin, size_t end) {
  return NumElements(shape.subspan(begin, end - begin));
}

// The distance, in elements, between neighbours along each axis of a row-major tensor.
Shape StridesOf(std::span<const int64_t> shape);

// The shape that both broadcast to, by NumPy's rules. It may be too large to allocate.
absl::StatusOr<Shape> BroadcastShapes(std::span<const int64_t> a, std::span<const int64_t> b);

// The strides that read a tensor of `shape` as one of a broadcast shape with `rank` dimensions.
Shape BroadcastStrides(std::span<const int64_t> shape, size_t rank);

// The elements of an int32 or int64 input that lists sizes or axes. `name` is for errors.
absl::StatusOr<Shape> ReadInts(const Tensor& tensor, std::string_view name);

// An error unless `tensor` is present and is int32 or int64.
absl::Status RequireInts(const Tensor& tensor, std::string_view name);

// The element of an int32 or int64 input that has exactly one.
absl::StatusOr<int64_t> ReadInt(const Tensor& tensor, std::string_view name);

// A list of integers that older opsets give as an attribute, and newer ones as an input.
class IntsArgument {
 public:
  // It is the input `index` from `input_opset` on. `name` must outlive the result.
  static absl::StatusOr<IntsArgument> Create(const KernelSetup& setup, std::string_view name,
                                             int index, int input_opset);

  bool is_given() const { return given_; }

  // An error unless is_given().
  absl::Status Require() const;

  // Empty if it is not given.
  absl::StatusOr<Shape> Read(const KernelContext& context) const;

 private:
  std::string_view name_;
  bool given_ = false;
  int input_ = -1;
  Shape attribute_;
};

// An integer attribute that switches something on.
absl::StatusOr<bool> ReadFlag(const KernelSetup& setup, std::string_view name, bool fallback);

// An error unless every input is present and has the first one's type.
absl::Status RequireOneType(const KernelContext& context);

// An error unless `tensor` is present and has the type `dtype`.
absl::Status RequireType(const Tensor& tensor, DType dtype, std::string_view name);

// An error unless `tensor` is present and holds exactly one element of the type `dtype`.
absl::Status RequireScalar(const Tensor& tensor, DType dtype, std::string_view name);

// The error for an element type that a kernel does not compute on. `supported` lists those it does.
absl::Status UnsupportedType(DType dtype, std::string_view supported);

// Calls `visit` with a value of the C++ type for `dtype`, if that is one that arithmetic takes.
template <typename Visit>
absl::Status WithNumberType(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  if (dtype == DType::kFloat64) return visit(double{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  return UnsupportedType(dtype, "float32, int64, float64, int32");
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_SUPPORT_H_
