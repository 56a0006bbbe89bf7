#include "core/kernels/widening.h"

#include <algorithm>
#include <bitset>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/executor/step_state.h"
#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"

namespace weft::kernels {
namespace {

// How one operator is widened.
struct Widening {
  bool Covers(DType dtype) const { return narrow[static_cast<size_t>(dtype)]; }

  // The input whose type output `index` is narrowed to, or -1 if it stays wide.
  int ModelFor(int index) const {
    return index == 1 || index == 2 ? statistics_input : typed_input;
  }

  std::bitset<32> narrow;  // By DType.
  int typed_input = 0;
  int statistics_input = 0;
};

// Outputs 1 and 2 of a normalisation are statistics, which have a type of their own.
int StatisticsInput(const KernelDef& def) {
  if (def.op == "BatchNormalization") return 3;
  if (def.op.ends_with("LayerNormalization")) return -1;
  return def.typed_input;
}

// What is known of an input at load.
struct Input {
  DType dtype = DType::kUnknown;  // In the model.
  Tensor widened;                 // Its value, if it is a narrow constant that Compute needs.
};

// Shows a factory its node as if the narrow inputs were wide.
class WideSetup final : public KernelSetup {
 public:
  WideSetup(KernelSetup& node, const Widening& widening)
      : node_(node), widening_(widening), inputs_(node.num_inputs()), taken_(node.num_inputs()) {
    for (int i = 0; i < num_inputs(); ++i) inputs_[i].dtype = node.input_dtype(i);
  }

  const std::string& node_name() const override { return node_.node_name(); }
  int opset() const override { return node_.opset(); }
  const Attributes& attributes() const override { return node_.attributes(); }
  int num_inputs() const override { return node_.num_inputs(); }
  int num_outputs() const override { return node_.num_outputs(); }
  bool has_input(int index) const override { return node_.has_input(index); }

  DType input_dtype(int index) const override {
    const DType dtype = node_.input_dtype(index);
    return IsNarrow(index) ? WideType(dtype) : dtype;
  }

  absl::StatusOr<Tensor> Constant(int index) override {
    if (!IsNarrow(index)) return node_.Constant(index);
    Input& input = inputs_[index];
    if (input.widened) return input.widened;
    WEFT_ASSIGN_OR_RETURN(const Tensor narrow, node_.TakeConstant(index));
    if (!narrow) return Tensor();
    WEFT_ASSIGN_OR_RETURN(input.widened, Convert(narrow, WideType(input.dtype), SystemAllocator()));
    return input.widened;
  }

  absl::StatusOr<Tensor> TakeConstant(int index) override {
    if (!IsNarrow(index)) return node_.TakeConstant(index);
    taken_[index] = true;
    return Constant(index);
  }

  // Once the factory has returned: widens the constants that it left for Compute.
  absl::StatusOr<std::vector<Input>> Finish() {
    for (int i = 0; i < num_inputs(); ++i) {
      if (taken_[i]) {
        inputs_[i].widened = Tensor();
      } else if (IsNarrow(i)) {
        WEFT_RETURN_IF_ERROR(Constant(i).status());
      }
    }
    return std::move(inputs_);
  }

 private:
  bool IsNarrow(int index) const { return widening_.Covers(node_.input_dtype(index)); }

  KernelSetup& node_;
  const Widening& widening_;
  std::vector<Input> inputs_;
  std::vector<bool> taken_;
};

class WidenedKernel final : public Kernel {
 public:
  WidenedKernel(std::unique_ptr<Kernel> wide, const Widening& widening, std::vector<Input> inputs)
      : wide_(std::move(wide)), widening_(widening), inputs_(std::move(inputs)) {}

  absl::Status Compute(KernelContext& context) const override {
    for (int i = 0; i < context.num_inputs(); ++i) {
      if (widening_.Covers(TypeOf(context, i))) return ComputeWide(context);
    }
    return wide_->Compute(context);
  }

 private:
  DType TypeOf(const KernelContext& context, int index) const {
    if (index < 0 || index >= context.num_inputs()) return DType::kUnknown;
    return context.input(index) ? context.input(index).dtype() : inputs_[index].dtype;
  }

  // Runs the kernel in a frame of its own, whose slots are the null one, the inputs and the
  // outputs.
  absl::Status ComputeWide(KernelContext& context) const {
    const size_t slots = 1 + context.num_inputs() + context.num_outputs();
    internal::Frame frame;
    frame.tensors.resize(slots);
    frame.reads_left.assign(slots, 1);
    for (const Tensor& tensor : frame.tensors) frame.slots.push_back(&tensor);

    internal::NodeBindings node;
    internal::Slot slot = 1;
    for (int i = 0; i < context.num_inputs(); ++i, ++slot) {
      node.inputs.push_back(slot);
      const Tensor& given = context.input(i);
      if (widening_.Covers(given.dtype())) {
        WEFT_ASSIGN_OR_RETURN(frame.tensors[slot],
                              Convert(given, WideType(given.dtype()), context.allocator()));
      } else {
        // Not in `tensors`, so the kernel cannot write over it.
        frame.slots[slot] = given ? &given : &inputs_[i].widened;
      }
    }
    for (int i = 0; i < context.num_outputs(); ++i, ++slot) {
      node.outputs.push_back(context.has_output(i) ? slot : 0);
    }

    const std::vector<int> nowhere(slots, -1);
    internal::StepState step = context.internal_step();
    step.frame = &frame;
    step.destinations = nowhere;
    KernelContext wide_context(node, step, /*may_reuse=*/true);
    WEFT_RETURN_IF_ERROR(wide_->Compute(wide_context));

    for (int i = 0; i < context.num_outputs(); ++i) {
      Tensor& result = frame.tensors[node.outputs[i]];
      const DType dtype = TypeOf(context, widening_.ModelFor(i));
      if (widening_.Covers(dtype) && result.dtype() == WideType(dtype)) {
        WEFT_RETURN_IF_ERROR(SetConverted(context, i, result, dtype));
      } else {
        context.SetOutput(i, std::move(result));
      }
    }
    return absl::OkStatus();
  }

  std::unique_ptr<Kernel> wide_;
  Widening widening_;
  std::vector<Input> inputs_;
};

KernelOr CreateWidened(const KernelFactory& create, const Widening& widening, KernelSetup& setup) {
  const DType dtype = setup.input_dtype(widening.typed_input);
  if (dtype != DType::kUnknown && !widening.Covers(dtype)) return create(setup);
  WideSetup wide_setup(setup, widening);
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> wide, create(wide_setup));
  WEFT_ASSIGN_OR_RETURN(std::vector<Input> inputs, wide_setup.Finish());
  return std::make_unique<WidenedKernel>(std::move(wide), widening, std::move(inputs));
}

void Widen(KernelRegistry& registry, std::initializer_list<DType> narrow) {
  std::vector<KernelDef> changed;
  for (const KernelDef* original : registry.List()) {
    if (!original->pure) continue;
    KernelDef def = *original;
    Widening widening = {.typed_input = def.typed_input, .statistics_input = StatisticsInput(def)};
    for (const DType dtype : narrow) {
      if (std::ranges::count(def.types, dtype) > 0) continue;
      if (std::ranges::count(def.types, WideType(dtype)) == 0) continue;
      def.types.push_back(dtype);
      widening.narrow.set(static_cast<size_t>(dtype));
    }
    if (widening.narrow.none()) continue;
    def.create = [create = original->create, widening](KernelSetup& setup) {
      return CreateWidened(create, widening, setup);
    };
    changed.push_back(std::move(def));
  }
  for (KernelDef& def : changed) registry.Register(std::move(def));
}

}  // namespace

void WidenHalves(KernelRegistry& registry) { Widen(registry, {DType::kFloat16, DType::kBfloat16}); }

void WidenSmallIntegers(KernelRegistry& registry) {
  Widen(registry, {DType::kInt8, DType::kInt16, DType::kUint8, DType::kUint16});
}

}  // namespace weft::kernels
