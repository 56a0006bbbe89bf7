// Conv, plain and fused, and the changes of layout round a run of fused ones.

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/onednn.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/window.h"

namespace weft::dnn {
namespace {

// One step's sizes. Shapes have the channels first, wherever they are in memory.
struct Problem {
  // A pass of our own costs a convolution less than the post-op that keeps NaN does.
  bool relu_afterwards() const { return activation == Activation::kRelu; }

  Shape input;
  Shape weights;  // With the groups as an axis of their own, if there are several.
  Shape output;
  Window window;
  bool bias = false;
  bool accumulate = false;
  Activation activation = Activation::kNone;
};

absl::StatusOr<Primitive> MakePrimitive(const Problem& problem) {
  constexpr dnnl_format_tag_t kChannelsLast[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  const dnnl_format_tag_t format = kChannelsLast[problem.window.size() - 1];
  WEFT_ASSIGN_OR_RETURN(const Layout x, MakeLayout(problem.input, format));
  WEFT_ASSIGN_OR_RETURN(const Layout weights, MakeLayout(problem.weights, dnnl_format_tag_any));
  WEFT_ASSIGN_OR_RETURN(const Layout y, MakeLayout(problem.output, format));
  WEFT_ASSIGN_OR_RETURN(const Layout bias, RowMajorLayout({&problem.output[1], 1}));
  const Geometry geometry(problem.window);
  const auto describe = [&](auto* description, auto engine, auto attributes) {
    return dnnl_convolution_forward_primitive_desc_create(
        description, engine, dnnl_forward_inference, dnnl_convolution_direct, x.get(),
        weights.get(), problem.bias ? bias.get() : nullptr, y.get(), geometry.strides,
        geometry.gaps, geometry.pads_begin, geometry.pads_end, attributes);
  };
  const Activation activation = problem.relu_afterwards() ? Activation::kNone : problem.activation;
  return Primitive::Create(describe,
                           {{.accumulate = problem.accumulate}, {.activation = activation}});
}

// Constant weights. Their best layout depends on the input's sizes, so they are packed by the first
// step, and packed anew if a later one needs another layout. Only the latest copy is kept.
class PackedWeights {
 public:
  explicit PackedWeights(LaidOut original) : held_(std::move(original)) {}

  LaidOut held() const {
    const std::lock_guard lock(mutex_);
    return held_;
  }

  absl::StatusOr<LaidOut> In(const Layout& layout) {
    LaidOut weights = held();
    if (SameLayout(weights.layout, layout)) return weights;
    WEFT_ASSIGN_OR_RETURN(LaidOut packed, Reorder(weights, layout, SystemAllocator()));
    const std::lock_guard lock(mutex_);
    held_ = packed;
    return packed;
  }

 private:
  mutable std::mutex mutex_;
  LaidOut held_;
};

class Conv final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, Form form) {
    auto kernel = std::make_unique<Conv>();
    kernel->form_ = form;
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, WindowAttributes::Read(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(kernel->activation_, ReadActivation(setup));
    WEFT_ASSIGN_OR_RETURN(kernel->groups_, ReadGroups(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(const Tensor w, setup.TakeConstant(1));
    if (w) {
      WEFT_RETURN_IF_ERROR(kernels::RequireType(w, DType::kFloat32, "input 1"));
      WEFT_RETURN_IF_ERROR(CheckFilters(w.shape(), kernel->groups_));
      WEFT_ASSIGN_OR_RETURN(Layout layout, RowMajorLayout(Grouped(w.shape(), kernel->groups_)));
      kernel->weights_shape_ = w.shape();
      kernel->weights_.emplace(LaidOut{std::move(layout), w});
    }
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    WEFT_ASSIGN_OR_RETURN(Problem problem, CheckShapes(context));
    const Tensor& addend = context.input(fused::kAddendInput);
    if (!addend) {
      problem.activation = activation_;
      return ComputeChannelsLast(context, form_, problem.output, [&](const Tensor& x, Tensor& y) {
        return Convolve(context, problem, x, y);
      });
    }
    const Tensor& x = context.input(0);
    const Shape shape = ChannelsLastShape(problem.output);
    if (addend.shape() == shape && x.size() > 0) {
      problem.accumulate = true;
      problem.activation = activation_;
      WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateAccumulator(context, fused::kAddendInput));
      return Convolve(context, problem, x, *y);
    }
    WEFT_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(DType::kFloat32, shape, context.allocator()));
    WEFT_RETURN_IF_ERROR(Convolve(context, problem, x, y));
    WEFT_ASSIGN_OR_RETURN(y, Add(y, addend, context.allocator()));
    Activate(activation_, y, y);
    context.SetOutput(0, std::move(y));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Problem> CheckShapes(const KernelContext& context) const {
    const Shape& stored = context.input(0).shape();
    const Shape x = form_ == Form::kFused ? ChannelsFirstShape(stored) : stored;
    const Shape& w = weights_ ? weights_shape_ : context.input(1).shape();
    WEFT_ASSIGN_OR_RETURN(const Window window, PlaceFilters(attributes_, x, w, groups_));
    const Tensor& bias = context.input(fused::kBiasInput);
    if (bias && bias.shape() != Shape{w[0]}) {
      return InvalidArgument("the bias is ", FormatShape(bias.shape()), ", but must be [", w[0],
                             "]");
    }
    return Problem{x, Grouped(w, groups_), OutputShape(x[0], w[0], window), window,
                   static_cast<bool>(bias)};
  }

  absl::Status Convolve(KernelContext& context, const Problem& problem, const Tensor& x,
                        Tensor& y) const {
    if (y.size() == 0) return absl::OkStatus();
    const Tensor& bias = context.input(fused::kBiasInput);
    if (x.size() == 0) {  // Every sum is empty.
      const Tensor sums = bias ? bias : Tensor::Scalar(0.0f);
      CopyTo(Strided::Of(sums).BroadcastTo(y.shape()), y.mutable_data<float>());
      Activate(problem.activation, y, y);
      return absl::OkStatus();
    }
    Shape key = {problem.accumulate, static_cast<int64_t>(problem.activation)};
    key.insert(key.end(), problem.input.begin(), problem.input.end());
    key.insert(key.end(), problem.weights.begin(), problem.weights.end());
    WEFT_ASSIGN_OR_RETURN(const Primitive primitive,
                          primitives_.Get(std::move(key), [&] { return MakePrimitive(problem); }));
    WEFT_ASSIGN_OR_RETURN(const LaidOut weights,
                          WeightsIn(primitive.weights_layout(), context, problem));
    WEFT_RETURN_IF_ERROR(primitive.Run({{DNNL_ARG_SRC, x.data()},
                                        {DNNL_ARG_WEIGHTS, weights.elements.data()},
                                        {DNNL_ARG_BIAS, bias.data()},
                                        {DNNL_ARG_DST, y.mutable_data()}},
                                       context.allocator()));
    if (problem.relu_afterwards()) Activate(Activation::kRelu, y, y);
    return absl::OkStatus();
  }

  absl::StatusOr<LaidOut> WeightsIn(const Layout& layout, KernelContext& context,
                                    const Problem& problem) const {
    if (weights_) return weights_->In(layout);
    WEFT_ASSIGN_OR_RETURN(const Layout plain, RowMajorLayout(problem.weights));
    return Reorder({plain, context.input(1)}, layout, context.allocator());
  }

  Form form_ = Form::kStandard;
  WindowAttributes attributes_;
  int64_t groups_ = 1;
  Activation activation_ = Activation::kNone;
  Shape weights_shape_;
  mutable std::optional<PackedWeights> weights_;
  mutable PrimitiveCache primitives_;
};

template <Shape (*kShapeOf)(Shape), void (*kMove)(const Tensor&, Tensor&)>
class MoveChannels final : public Kernel {
 public:
  static KernelOr Create(KernelSetup&) { return std::make_unique<MoveChannels>(); }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(Tensor * y,
                          context.AllocateOutput(0, DType::kFloat32, kShapeOf(x.shape())));
    kMove(x, *y);
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterConv(KernelRegistry& registry) {
  Define(registry, "Conv", Form::kStandard, {2, 3},
         [](KernelSetup& setup) { return Conv::Create(setup, Form::kStandard); });
  Define(registry, "Conv", Form::kFused, {2, 4},
         [](KernelSetup& setup) { return Conv::Create(setup, Form::kFused); });
  Define(registry, fused::kChannelsLast, Form::kFused, {1, 1},
         MoveChannels<ChannelsLastShape, MoveChannelsLast>::Create);
  Define(registry, fused::kChannelsFirst, Form::kFused, {1, 1},
         MoveChannels<ChannelsFirstShape, MoveChannelsFirst>::Create);
}

}  // namespace weft::dnn
