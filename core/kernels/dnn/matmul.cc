// MatMul and Gemm, plain and fused.

#include <memory>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/avx2_products.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/onednn.h"
#include "core/kernels/dnn/plain_product.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/dnn/row_product.h"

namespace weft::dnn {
namespace {

struct Options {
  Form form = Form::kStandard;
  bool is_gemm = false;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 1;
  Activation activation = Activation::kNone;
  bool suits_primitive = false;
};

// What a primitive does after the product, in this order.
struct Epilogue {
  bool bias = false;
  Activation activation = Activation::kNone;
  bool accumulate = false;
};

absl::StatusOr<Primitive> MakePrimitive(int64_t rows, int64_t depth, int64_t columns,
                                        const Layout& weights, const Epilogue& epilogue) {
  WEFT_ASSIGN_OR_RETURN(const Layout a, RowMajorLayout({{rows, depth}}));
  WEFT_ASSIGN_OR_RETURN(const Layout bias, RowMajorLayout({{1, columns}}));
  WEFT_ASSIGN_OR_RETURN(const Layout y, RowMajorLayout({{rows, columns}}));
  const auto describe = [&](auto* description, auto engine, auto attributes) {
    return dnnl_matmul_primitive_desc_create(description, engine, a.get(), weights.get(),
                                             epilogue.bias ? bias.get() : nullptr, y.get(),
                                             attributes);
  };
  return Primitive::Create(
      describe, {{.activation = epilogue.activation}, {.accumulate = epilogue.accumulate}});
}

// A primitive that chooses the layout of its weights. The one layout serves any number of rows.
absl::StatusOr<Primitive> TypicalPrimitive(int64_t depth, int64_t columns) {
  constexpr int64_t kTypicalRows = 128;
  WEFT_ASSIGN_OR_RETURN(const Layout any, MakeLayout({{depth, columns}}, dnnl_format_tag_any));
  return MakePrimitive(kTypicalRows, depth, columns, any, {});
}

// Without AVX2, oneDNN's product primitive is its reference loop, while its GEMM is still
// vectorised.
bool PrimitivesAreFast() {
  static const bool fast = [] {
    const absl::StatusOr<Primitive> probe = TypicalPrimitive(64, 64);
    return probe.ok() && !probe->implementation().starts_with("ref");
  }();
  return fast;
}

absl::StatusOr<LaidOut> Pack(const Tensor& b) {
  WEFT_ASSIGN_OR_RETURN(const Primitive typical, TypicalPrimitive(b.dim(0), b.dim(1)));
  WEFT_ASSIGN_OR_RETURN(const Layout plain, RowMajorLayout(b.shape()));
  return Reorder({plain, b}, typical.weights_layout(), SystemAllocator());
}

class MatMul final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, Form form, bool is_gemm) {
    auto kernel = std::make_unique<MatMul>();
    Options& options = kernel->options_;
    options.form = form;
    options.is_gemm = is_gemm;
    WEFT_ASSIGN_OR_RETURN(options.transpose_b,
                          kernels::ReadFlag(setup, "transB", /*fallback=*/false));
    WEFT_ASSIGN_OR_RETURN(options.activation, ReadActivation(setup));
    if (is_gemm) {
      WEFT_ASSIGN_OR_RETURN(options.transpose_a,
                            kernels::ReadFlag(setup, "transA", /*fallback=*/false));
      WEFT_ASSIGN_OR_RETURN(options.alpha, setup.attributes().Get<float>("alpha", 1));
      WEFT_ASSIGN_OR_RETURN(options.beta, setup.attributes().Get<float>("beta", 1));
    }
    options.suits_primitive = !options.transpose_a && options.alpha == 1 && PrimitivesAreFast();
    WEFT_ASSIGN_OR_RETURN(const bool shared,
                          kernels::ReadFlag(setup, fused::kSharedWeight, /*fallback=*/false));
    // A transposed matrix is read as fast as a packed one. So that stays where it is, and an
    // embedding that is also the model's last layer is held once.
    if (options.suits_primitive && !options.transpose_b && !shared) {
      WEFT_ASSIGN_OR_RETURN(kernel->taken_, setup.TakeConstant(1));
      WEFT_RETURN_IF_ERROR(kernel->PackIfMatrix());
    }
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    if (!is_packed() && context.input(0).dtype() != DType::kFloat32) return ComputePlainly(context);
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    if (taken_) WEFT_RETURN_IF_ERROR(kernels::RequireType(taken_, DType::kFloat32, "input 1"));
    WEFT_ASSIGN_OR_RETURN(const Shape shape, CheckShapes(context));
    Tensor bias = context.input(fused::kBiasInput);
    if (options_.beta == 0) bias = {};
    if (bias && options_.beta != 1) {
      WEFT_ASSIGN_OR_RETURN(bias,
                            Multiply(bias, Tensor::Scalar(options_.beta), context.allocator()));
    }
    const Tensor& addend = context.input(fused::kAddendInput);

    // The primitive does as many of the later steps as it can. Separate passes do the rest.
    const bool use_primitive = is_packed() || PrimitiveReadsInPlace(context.input(0), B(context));
    Epilogue epilogue;
    if (use_primitive && (!bias || IsRowOf(bias, shape))) {
      epilogue = {static_cast<bool>(bias), options_.activation, addend && addend.shape() == shape};
      if (UsesAvx2(context) && epilogue.activation != Activation::kNone)
        epilogue.accumulate = false;
    }
    const bool add_bias = bias && !epilogue.bias;
    const bool add_addend = addend && !epilogue.accumulate;

    Tensor result;
    Tensor* y = &result;
    if (add_bias || add_addend) {
      WEFT_ASSIGN_OR_RETURN(result, Tensor::Allocate(DType::kFloat32, shape, context.allocator()));
    } else {
      WEFT_ASSIGN_OR_RETURN(y, epilogue.accumulate
                                   ? AllocateAccumulator(context, fused::kAddendInput)
                                   : context.AllocateOutput(0, DType::kFloat32, shape));
    }
    WEFT_RETURN_IF_ERROR(use_primitive ? RunPrimitive(context, bias, epilogue, *y)
                                       : RunGeneralProduct(context, *y));
    if (add_bias) {
      WEFT_ASSIGN_OR_RETURN(result, Add(result, bias, context.allocator()));
    }
    if (epilogue.activation != options_.activation) Activate(options_.activation, *y, *y);
    if (add_addend) {
      WEFT_ASSIGN_OR_RETURN(result, Add(result, addend, context.allocator()));
    }
    if (y == &result) context.SetOutput(0, std::move(result));
    return absl::OkStatus();
  }

 private:
  static bool IsRowOf(const Tensor& bias, const Shape& shape) {
    return bias.rank() >= 1 && bias.rank() <= shape.size() && bias.size() == shape.back() &&
           bias.shape().back() == shape.back();
  }

  // oneDNN's GEMM walks down the columns of a plain B, at half its speed if the length of a row
  // makes those share a few of the cache's sets. Its primitive does not.
  bool PrimitiveReadsInPlace(const Tensor& a, const Tensor& b) const {
    constexpr int64_t kAliasingColumns = 256;
    if (!options_.suits_primitive || b.size() == 0) return false;
    return options_.transpose_b ||
           (b.rank() == 2 && b.dim(1) % kAliasingColumns == 0 && a.size() > b.dim(0));
  }

  absl::Status ComputePlainly(KernelContext& context) const {
    const Tensor& a = context.input(0);
    if (options_.form == Form::kFused) return kernels::RequireType(a, DType::kFloat32, "input 0");
    WEFT_ASSIGN_OR_RETURN(const Shape shape, CheckShapes(context));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, a.dtype(), shape));
    return PlainProduct{options_.transpose_a, options_.transpose_b, options_.alpha, options_.beta}
        .Compute(a, B(context), context.input(fused::kBiasInput), *y);
  }

  absl::Status PackIfMatrix() {
    if (taken_.dtype() != DType::kFloat32 || taken_.rank() != 2 || taken_.size() == 0) {
      return absl::OkStatus();
    }
    packed_shape_ = taken_.shape();
    if (avx2::IsFastest()) {
      WEFT_ASSIGN_OR_RETURN(panels_, avx2::Panels::Pack(std::exchange(taken_, {})));
    } else {
      WEFT_ASSIGN_OR_RETURN(packed_, Pack(std::exchange(taken_, {})));
      WEFT_ASSIGN_OR_RETURN(const Layout strips, MakeLayout(packed_shape_, dnnl_BA16a64b));
      is_in_strips_ = SameLayout(packed_->layout, strips);
    }
    return absl::OkStatus();
  }

  bool is_packed() const { return packed_ || panels_; }

  // Whether our own loops stand in for the primitive.
  bool UsesAvx2(const KernelContext& context) const {
    return panels_ ||
           (options_.transpose_b && avx2::IsFastest() && B(context).dim(1) >= avx2::kLongRow);
  }

  // Null if it is packed.
  const Tensor& B(const KernelContext& context) const { return taken_ ? taken_ : context.input(1); }

  // Returns the shape of the product.
  absl::StatusOr<Shape> CheckShapes(const KernelContext& context) const {
    Shape a = context.input(0).shape();
    Shape b = is_packed() ? packed_shape_ : B(context).shape();
    if ((options_.is_gemm && a.size() != 2) ||
        ((options_.is_gemm || options_.transpose_b) && b.size() != 2)) {
      return InvalidArgument("the operands must be matrices, but are ", FormatShape(a), " and ",
                             FormatShape(b));
    }
    if (options_.transpose_a) std::swap(a[0], a[1]);
    if (options_.transpose_b) std::swap(b[0], b[1]);
    WEFT_ASSIGN_OR_RETURN(Shape shape, ProductShape(a, b));
    const Tensor& c = context.input(fused::kBiasInput);
    if (options_.is_gemm && c && !BroadcastsTo(c.shape(), shape)) {
      return InvalidArgument("C is ", FormatShape(c.shape()),
                             ", which cannot be broadcast to the product's ", FormatShape(shape));
    }
    return shape;
  }

  absl::Status RunPrimitive(KernelContext& context, const Tensor& bias, const Epilogue& epilogue,
                            Tensor& y) const {
    if (y.size() == 0) return absl::OkStatus();
    const int64_t depth = context.input(0).shape().back();
    const int64_t columns = y.shape().back();
    const int64_t rows = y.size() / columns;
    if (UsesAvx2(context)) {
      const float* a = context.input(0).data<float>();
      const avx2::Epilogue steps{epilogue.bias ? bias.data<float>() : nullptr, epilogue.activation,
                                 epilogue.accumulate};
      panels_ ? panels_->Multiply(a, rows, steps, y.mutable_data<float>())
              : avx2::MultiplyByTransposed(a, rows, B(context), steps, y.mutable_data<float>());
      return absl::OkStatus();
    }
    if (rows == 1 && is_in_strips_) {
      MultiplyRow(context.input(0).data<float>(), {packed_->elements.data<float>(), depth, columns},
                  epilogue.bias ? bias.data<float>() : nullptr, epilogue.activation,
                  epilogue.accumulate, y.mutable_data<float>());
      return absl::OkStatus();
    }
    const auto create = [&]() -> absl::StatusOr<Primitive> {
      if (packed_) return MakePrimitive(rows, depth, columns, packed_->layout, epilogue);
      WEFT_ASSIGN_OR_RETURN(
          const Layout layout,
          MakeLayout({{depth, columns}}, options_.transpose_b ? dnnl_ba : dnnl_ab));
      return MakePrimitive(rows, depth, columns, layout, epilogue);
    };
    Shape key = {rows,
                 depth,
                 columns,
                 epilogue.bias,
                 static_cast<int64_t>(epilogue.activation),
                 epilogue.accumulate};
    WEFT_ASSIGN_OR_RETURN(const Primitive primitive, primitives_.Get(std::move(key), create));
    return primitive.Run({{DNNL_ARG_SRC, context.input(0).data()},
                          {DNNL_ARG_WEIGHTS, (packed_ ? packed_->elements : B(context)).data()},
                          {DNNL_ARG_BIAS, epilogue.bias ? bias.data() : nullptr},
                          {DNNL_ARG_DST, y.mutable_data()}},
                         context.allocator());
  }

  absl::Status RunGeneralProduct(const KernelContext& context, Tensor& y) const {
    const Strided a = Strided::Of(context.input(0));
    const Strided b = Strided::Of(B(context));
    return ComputeProduct(options_.alpha, options_.transpose_a ? a.Transposed() : a,
                          options_.transpose_b ? b.Transposed() : b, y);
  }

  Options options_;
  // A constant B is in one of these.
  std::optional<LaidOut> packed_;
  std::optional<avx2::Panels> panels_;
  Tensor taken_;
  Shape packed_shape_;
  bool is_in_strips_ = false;  // Whether oneDNN chose that layout for `packed_`.
  mutable PrimitiveCache primitives_;
};

}  // namespace

void RegisterMatMul(KernelRegistry& registry) {
  for (const bool is_gemm : {false, true}) {
    const std::string_view op = is_gemm ? "Gemm" : "MatMul";
    const auto create = [=](Form form) {
      return [=](KernelSetup& setup) { return MatMul::Create(setup, form, is_gemm); };
    };
    Define(registry, op, Form::kStandard, {2, is_gemm ? 3 : 2}, create(Form::kStandard),
           kProductTypes);
    Define(registry, op, Form::kFused, {2, 4}, create(Form::kFused));
  }
}

}  // namespace weft::dnn
