// Operators that share their input's elements: Identity, Dropout, Reshape, Flatten, Squeeze and
// Unsqueeze.

#include <algorithm>
#include <memory>

#include "core/kernels/cast.h"
#include "core/kernels/families.h"
#include "core/kernels/random.h"
#include "core/kernels/support.h"

namespace weft::kernels {
namespace {

KernelDef ViewOp(std::string op, int min_inputs, int max_inputs, KernelFactory create) {
  KernelDef def = PureOp(std::move(op), min_inputs, max_inputs, std::move(create));
  def.is_view = true;
  return def;
}

absl::Status SetView(KernelContext& context, Shape shape) {
  context.SetOutput(0, context.input(0).View(std::move(shape)));
  return absl::OkStatus();
}

absl::Status Identity(KernelContext& context) {
  context.SetOutput(0, context.input(0));
  return absl::OkStatus();
}

absl::StatusOr<bool> Drops(const Tensor& ratio, const Tensor& training) {
  if (!training) return false;
  WEFT_RETURN_IF_ERROR(RequireScalar(training, DType::kBool, "training_mode"));
  if (*training.data<uint8_t>() == 0) return false;
  WEFT_ASSIGN_OR_RETURN(const double share, ReadDropoutRatio(ratio));
  return share > 0;
}

KernelOr CreateDropout(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Tensor ratio, setup.Constant(1));
  WEFT_ASSIGN_OR_RETURN(const Tensor training, setup.Constant(2));
  WEFT_RETURN_IF_ERROR(Drops(ratio, training).status());
  std::shared_ptr<const Kernel> random;
  if (setup.has_input(2)) {
    WEFT_ASSIGN_OR_RETURN(random, CreateRandomDropout(setup));
  }
  const bool bool_mask = setup.opset() >= 10;
  return MakeKernel([random, bool_mask](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const bool drops, Drops(context.input(1), context.input(2)));
    if (drops) return random->Compute(context);
    const Tensor& x = context.input(0);
    if (context.has_output(1)) {
      WEFT_ASSIGN_OR_RETURN(Tensor mask,
                            Tensor::Allocate(DType::kBool, x.shape(), context.allocator()));
      std::ranges::fill(mask.mutable_bytes(), std::byte{1});
      if (!bool_mask) {
        WEFT_ASSIGN_OR_RETURN(mask, Convert(mask, x.dtype(), context.allocator()));
      }
      context.SetOutput(1, std::move(mask));
    }
    return Identity(context);
  });
}

// The product of the sizes that are not 0.
int64_t NonzeroProduct(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t dim : shape) product *= std::max<int64_t>(dim, 1);
  return product;
}

absl::Status Reshape(bool allow_zero, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape wanted, ReadInts(context.input(1), "shape"));
  const auto refuse = [&](std::string_view why) {
    return InvalidArgument("cannot reshape ", x.type_string(), " to ", FormatShape(wanted), ": ",
                           why);
  };
  Shape shape = wanted;
  int64_t* inferred = nullptr;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == -1) {
      if (inferred != nullptr) return refuse("only one size may be -1");
      inferred = &shape[i];
      shape[i] = 1;
    } else if (shape[i] == 0 && !allow_zero) {
      if (i >= x.rank()) return refuse("a 0 copies a dimension that the input does not have");
      shape[i] = x.shape()[i];
    }
  }
  if (const auto bytes = ByteSize(x.dtype(), shape); !bytes.ok()) {
    return refuse(bytes.status().message());
  }
  if (inferred != nullptr) {
    // Where both are empty the zeros cancel, so that an empty batch keeps its other sizes.
    const int64_t known = NumElements(shape);
    *inferred = known > 0 ? x.size() / known : NonzeroProduct(x.shape()) / NonzeroProduct(shape);
  }
  if (NumElements(shape) != x.size()) return refuse("the numbers of elements differ");
  return SetView(context, std::move(shape));
}

KernelOr CreateReshape(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool allow_zero, ReadFlag(setup, "allowzero", false));
  return MakeKernel([allow_zero](KernelContext& context) { return Reshape(allow_zero, context); });
}

KernelOr CreateFlatten(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t given, setup.attributes().Get<int64_t>("axis", 1));
  return MakeKernel([given](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    int axis = x.rank();
    if (given != axis) {
      WEFT_ASSIGN_OR_RETURN(axis, NormalizeAxis(given, x.rank()));
    }
    return SetView(context, {Product(x.shape(), 0, axis), Product(x.shape(), axis, x.rank())});
  });
}

KernelOr CreateSqueeze(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto argument, IntsArgument::Create(setup, "axes", 1, 13));
  return MakeKernel([argument](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(const Shape listed, argument.Read(context));
    WEFT_ASSIGN_OR_RETURN(const AxisSet axes, NormalizeAxes(listed, x.rank()));
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes[axis] && x.dim(axis) != 1) {
        return InvalidArgument("cannot squeeze axis ", axis, " of ", x.type_string(),
                               ": its size is not 1");
      }
      if (argument.is_given() ? !axes[axis] : x.dim(axis) != 1) shape.push_back(x.dim(axis));
    }
    return SetView(context, std::move(shape));
  });
}

KernelOr CreateUnsqueeze(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto argument, IntsArgument::Create(setup, "axes", 1, 13));
  WEFT_RETURN_IF_ERROR(argument.Require());
  return MakeKernel([argument](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(const Shape listed, argument.Read(context));
    const size_t rank = x.rank() + listed.size();
    if (rank > kMaxRank) {
      return InvalidArgument("the result would have ", rank, " dimensions; the limit is ",
                             kMaxRank);
    }
    WEFT_ASSIGN_OR_RETURN(const AxisSet axes, NormalizeAxes(listed, static_cast<int>(rank)));
    Shape shape(rank);
    int next = 0;
    for (size_t axis = 0; axis < rank; ++axis) shape[axis] = axes[axis] ? 1 : x.dim(next++);
    return SetView(context, std::move(shape));
  });
}

}  // namespace

void RegisterViews(KernelRegistry& registry) {
  registry.Register(ViewOp("Identity", 1, 1, Stateless(Identity)));
  registry.Register(ViewOp("Reshape", 2, 2, CreateReshape));
  registry.Register(ViewOp("Flatten", 1, 1, CreateFlatten));
  registry.Register(ViewOp("Squeeze", 1, 1, CreateSqueeze));
  registry.Register(Since(13, ViewOp("Squeeze", 1, 2, CreateSqueeze)));
  registry.Register(ViewOp("Unsqueeze", 1, 1, CreateUnsqueeze));
  registry.Register(Since(13, ViewOp("Unsqueeze", 2, 2, CreateUnsqueeze)));

  KernelDef dropout = ViewOp("Dropout", 1, 1, CreateDropout);
  dropout.max_outputs = 2;
  registry.Register(dropout);
  dropout.max_inputs = 3;  // A node with all three is not pure: see core/graph/dropout.h.
  registry.Register(Since(12, dropout));
}

}  // namespace weft::kernels
