// The gradients of Conv's input and weights, through oneDNN.

#include <memory>
#include <utility>

#include "core/graph/gradients/gradient_ops.h"
#include "core/kernels/dnn/onednn.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/window.h"
#include "core/kernels/gradients/families.h"

namespace weft::gradients {
namespace {

using dnn::LaidOut;
using dnn::Layout;
using dnn::Primitive;

enum class Wanted : uint8_t { kInput, kWeights };

// One step's sizes. Shapes have the channels first.
struct Problem {
  Shape input;
  Shape weights;  // With the groups as an axis of their own, if there are several.
  Shape output;
  dnn::Window window;
};

absl::StatusOr<Primitive> MakePrimitive(Wanted wanted, const Problem& problem) {
  constexpr dnnl_format_tag_t kChannelsLast[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  const dnnl_format_tag_t format = kChannelsLast[problem.window.size() - 1];
  WEFT_ASSIGN_OR_RETURN(const Layout x, dnn::MakeLayout(problem.input, format));
  WEFT_ASSIGN_OR_RETURN(const Layout w, dnn::MakeLayout(problem.weights, dnnl_format_tag_any));
  WEFT_ASSIGN_OR_RETURN(const Layout y, dnn::MakeLayout(problem.output, format));
  const dnn::Geometry g(problem.window);
  return Primitive::Create([&](auto* description, auto engine, auto attributes) {
    if (wanted == Wanted::kInput) {
      return dnnl_convolution_backward_data_primitive_desc_create(
          description, engine, dnnl_convolution_direct, x.get(), w.get(), y.get(), g.strides,
          g.gaps, g.pads_begin, g.pads_end, nullptr, attributes);
    }
    return dnnl_convolution_backward_weights_primitive_desc_create(
        description, engine, dnnl_convolution_direct, x.get(), w.get(), nullptr, y.get(), g.strides,
        g.gaps, g.pads_begin, g.pads_end, nullptr, attributes);
  });
}

class ConvGradient final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, Wanted wanted) {
    auto kernel = std::make_unique<ConvGradient>();
    kernel->wanted_ = wanted;
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, dnn::WindowAttributes::Read(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(kernel->groups_, dnn::ReadGroups(setup.attributes()));
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    const Tensor& other = context.input(1);
    WEFT_RETURN_IF_ERROR(kernels::RequireType(other, DType::kFloat32, "input 1"));
    WEFT_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(2)));
    const bool for_input = wanted_ == Wanted::kInput;
    WEFT_ASSIGN_OR_RETURN(const Problem problem,
                          for_input ? Pose(shape, other.shape())
                                    : Pose(dnn::ChannelsFirstShape(other.shape()), shape));
    WEFT_RETURN_IF_ERROR(CheckGradient(context, dnn::ChannelsLastShape(problem.output)));
    WEFT_ASSIGN_OR_RETURN(
        Tensor * out, context.AllocateOutput(0, DType::kFloat32,
                                             for_input ? dnn::ChannelsLastShape(shape) : shape));
    if (out->size() == 0 || other.size() == 0 || context.input(0).size() == 0) {
      FillWithZeros(*out);
      return absl::OkStatus();
    }
    Shape key = problem.input;
    key.insert(key.end(), problem.weights.begin(), problem.weights.end());
    WEFT_ASSIGN_OR_RETURN(const Primitive primitive, primitives_.Get(std::move(key), [&] {
      return MakePrimitive(wanted_, problem);
    }));
    WEFT_ASSIGN_OR_RETURN(const Layout plain, dnn::RowMajorLayout(problem.weights));
    return for_input ? ForInput(context, primitive, plain, *out)
                     : ForWeights(context, primitive, plain, *out);
  }

 private:
  absl::StatusOr<Problem> Pose(const Shape& x, const Shape& w) const {
    WEFT_ASSIGN_OR_RETURN(const dnn::Window window, dnn::PlaceFilters(attributes_, x, w, groups_));
    return Problem{x, dnn::Grouped(w, groups_), dnn::OutputShape(x[0], w[0], window), window};
  }

  static absl::Status ForInput(KernelContext& context, const Primitive& primitive,
                               const Layout& plain, Tensor& dx) {
    WEFT_ASSIGN_OR_RETURN(
        const LaidOut weights,
        dnn::Reorder({plain, context.input(1)}, primitive.weights_layout(), context.allocator()));
    return primitive.Run({{DNNL_ARG_DIFF_DST, context.input(0).data()},
                          {DNNL_ARG_WEIGHTS, weights.elements.data()},
                          {DNNL_ARG_DIFF_SRC, dx.mutable_data()}},
                         context.allocator());
  }

  static absl::Status ForWeights(KernelContext& context, const Primitive& primitive,
                                 const Layout& plain, Tensor& dw) {
    WEFT_ASSIGN_OR_RETURN(const Layout packed, primitive.LayoutOf(DNNL_ARG_DIFF_WEIGHTS));
    WEFT_ASSIGN_OR_RETURN(const StorageRef sums,
                          context.allocator().Allocate(dnnl_memory_desc_get_size(packed.get())));
    WEFT_RETURN_IF_ERROR(primitive.Run({{DNNL_ARG_DIFF_DST, context.input(0).data()},
                                        {DNNL_ARG_SRC, context.input(1).data()},
                                        {DNNL_ARG_DIFF_WEIGHTS, sums->data()}},
                                       context.allocator()));
    const auto describe = [&](auto* description, auto engine, auto attributes) {
      return dnnl_reorder_primitive_desc_create(description, packed.get(), engine, plain.get(),
                                                engine, attributes);
    };
    WEFT_ASSIGN_OR_RETURN(const Primitive unpack, Primitive::Create(describe));
    return unpack.Run({{DNNL_ARG_FROM, sums->data()}, {DNNL_ARG_TO, dw.mutable_data()}},
                      context.allocator());
  }

  Wanted wanted_ = Wanted::kInput;
  dnn::WindowAttributes attributes_;
  int64_t groups_ = 1;
  mutable dnn::PrimitiveCache primitives_;
};

}  // namespace

void RegisterConv(KernelRegistry& registry) {
  Define(registry, kConvInputGradient, {3, 3},
         [](KernelSetup& setup) { return ConvGradient::Create(setup, Wanted::kInput); });
  Define(registry, kConvWeightGradient, {3, 3},
         [](KernelSetup& setup) { return ConvGradient::Create(setup, Wanted::kWeights); });
}

}  // namespace weft::gradients
