#include "core/kernels/support.h"

#include <vector>

namespace weft::kernels {
namespace {

absl::Status RequireOneElement(const Tensor& tensor, std::string_view name) {
  if (tensor.size() == 1) return absl::OkStatus();
  return InvalidArgument(name, " is ", tensor.type_string(), ", but must hold one element");
}

}  // namespace

KernelDef PureOp(std::string op, int min_inputs, int max_inputs, KernelFactory create) {
  return {.op = std::move(op),
          .create = std::move(create),
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .max_outputs = 1,
          .pure = true,
          .run_inline = true};
}

KernelDef Since(int opset, KernelDef def) {
  def.since_opset = opset;
  return def;
}

KernelDef Taking(std::span<const DType> types, KernelDef def, int input) {
  def.types.assign(types.begin(), types.end());
  def.typed_input = input;
  return def;
}

KernelFactory Stateless(absl::Status (*compute)(KernelContext&)) {
  return [compute](KernelSetup&) -> KernelOr { return MakeKernel(compute); };
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("axis ", axis, " is out of range for a tensor of rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<AxisSet> NormalizeAxes(std::span<const int64_t> axes, int rank) {
  if (rank > kMaxRank) {
    return InvalidArgument("a tensor would have ", rank, " dimensions; the limit is ", kMaxRank);
  }
  AxisSet set;
  for (const int64_t given : axes) {
    WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
    if (set[axis]) return InvalidArgument("axis ", axis, " is repeated in ", FormatShape(axes));
    set[axis] = true;
  }
  return set;
}

Shape StridesOf(std::span<const int64_t> shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return strides;
}

absl::StatusOr<Shape> BroadcastShapes(std::span<const int64_t> a, std::span<const int64_t> b) {
  const std::span<const int64_t> longer = a.size() >= b.size() ? a : b;
  const std::span<const int64_t> shorter = a.size() >= b.size() ? b : a;
  Shape shape(longer.begin(), longer.end());
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& dim = shape[longer.size() - shorter.size() + i];
    if (dim == 1) {
      dim = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != dim) {
      return InvalidArgument("shapes ", FormatShape(a), " and ", FormatShape(b),
                             " do not broadcast");
    }
  }
  return shape;
}

Shape BroadcastStrides(std::span<const int64_t> shape, size_t rank) {
  Shape strides(rank);
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1) strides[rank - shape.size() + i] = stride;
    stride *= shape[i];
  }
  return strides;
}

absl::StatusOr<Shape> ReadInts(const Tensor& tensor, std::string_view name) {
  WEFT_RETURN_IF_ERROR(RequireInts(tensor, name));
  if (tensor.rank() > 1) {
    return InvalidArgument(name, " is ", tensor.type_string(), ", but must have one dimension");
  }
  if (tensor.dtype() == DType::kInt32) {
    return Shape(tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.size());
  }
  return Shape(tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.size());
}

absl::Status RequireInts(const Tensor& tensor, std::string_view name) {
  if (!tensor) return InvalidArgument(name, " is missing");
  if (tensor.dtype() == DType::kInt64 || tensor.dtype() == DType::kInt32) return absl::OkStatus();
  return InvalidArgument(name, " is ", tensor.type_string(), ", but must be int32 or int64");
}

absl::StatusOr<int64_t> ReadInt(const Tensor& tensor, std::string_view name) {
  WEFT_RETURN_IF_ERROR(RequireInts(tensor, name));
  WEFT_RETURN_IF_ERROR(RequireOneElement(tensor, name));
  return tensor.dtype() == DType::kInt32 ? *tensor.data<int32_t>() : *tensor.data<int64_t>();
}

absl::StatusOr<IntsArgument> IntsArgument::Create(const KernelSetup& setup, std::string_view name,
                                                  int index, int input_opset) {
  IntsArgument argument;
  argument.name_ = name;
  if (setup.attributes().Has(name)) {
    if (setup.opset() >= input_opset) {
      return InvalidArgument(name, " is an attribute, but from opset ", input_opset,
                             " it must be an input");
    }
    WEFT_ASSIGN_OR_RETURN(const auto values, setup.attributes().Get<std::vector<int64_t>>(name));
    argument.attribute_.assign(values.begin(), values.end());
    argument.given_ = true;
  } else if (setup.opset() >= input_opset && setup.has_input(index)) {
    argument.input_ = index;
    argument.given_ = true;
  }
  return argument;
}

absl::Status IntsArgument::Require() const {
  return given_ ? absl::OkStatus() : InvalidArgument(name_, " is missing");
}

absl::StatusOr<Shape> IntsArgument::Read(const KernelContext& context) const {
  if (input_ < 0) return attribute_;
  return ReadInts(context.input(input_), name_);
}

absl::StatusOr<bool> ReadFlag(const KernelSetup& setup, std::string_view name, bool fallback) {
  WEFT_ASSIGN_OR_RETURN(const int64_t value, setup.attributes().Get<int64_t>(name, fallback));
  return value != 0;
}

absl::Status RequireOneType(const KernelContext& context) {
  const Tensor& first = context.input(0);
  for (int i = 1; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    if (!input) return InvalidArgument("input ", i, " is missing");
    if (input.dtype() != first.dtype()) {
      return InvalidArgument("input ", i, " is ", input.type_string(), ", but input 0 is ",
                             first.type_string(), "; their element types must be the same");
    }
  }
  return absl::OkStatus();
}

absl::Status RequireType(const Tensor& tensor, DType dtype, std::string_view name) {
  if (!tensor) return InvalidArgument(name, " is missing");
  if (tensor.dtype() == dtype) return absl::OkStatus();
  return InvalidArgument(name, " is ", tensor.type_string(), ", but must be ", dtype);
}

absl::Status RequireScalar(const Tensor& tensor, DType dtype, std::string_view name) {
  WEFT_RETURN_IF_ERROR(RequireType(tensor, dtype, name));
  return RequireOneElement(tensor, name);
}

absl::Status UnsupportedType(DType dtype, std::string_view supported) {
  return InvalidArgument(dtype, " is not supported by this operator, which takes ", supported);
}

}  // namespace weft::kernels
