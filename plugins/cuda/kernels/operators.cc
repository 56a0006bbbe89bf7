#include "plugins/cuda/kernels/operators.h"

#include <algorithm>
#include <climits>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "core/graph/dropout.h"
#include "plugins/cuda/kernels/families.h"

namespace weft::cuda {
namespace {

// Whether a kernel takes an input of this type.
using Accepts = bool (*)(int input, DType dtype);

bool Any(int, DType) { return true; }
bool Bools(int, DType dtype) { return dtype == DType::kBool; }
bool Floats(int, DType dtype) { return dtype == DType::kFloat32; }
bool Numbers(int, DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kInt32 || dtype == DType::kInt64;
}
bool NumbersOrBools(int, DType dtype) { return Numbers(0, dtype) || Bools(0, dtype); }
bool Castable(int, DType dtype) { return ScalarOf(dtype).has_value(); }
bool BaseAndExponent(int input, DType dtype) { return (input == 0 ? Floats : Numbers)(0, dtype); }

struct Rule {
  std::vector<std::string_view> ops;
  Accepts accepts;                 // For the inputs on the GPU.
  int first_host_input = INT_MAX;  // The rest are on the host too.
  bool has_host_output = false;
  std::string_view domain;
};

// Integer division stays on the CPU, which reports a divisor of zero.
const Rule* FindRule(std::string_view domain, std::string_view op) {
  static const absl::NoDestructor<std::vector<Rule>> rules({
      {{"Ceil",
        "Clip",
        "Cos",
        "Div",
        "Erf",
        "Exp",
        "Floor",
        "Gelu",
        "Gemm",
        "IsNaN",
        "LayerNormalization",
        "LeakyRelu",
        "Log",
        "LogSoftmax",
        "MatMul",
        "Reciprocal",
        "Sigmoid",
        "Sin",
        "Softmax",
        "Sqrt",
        "Tanh"},
       Floats},
      {.ops = {"Attention", "Gemm", "LayerNormalization", "MatMul"},
       .accepts = Floats,
       .domain = kInternalDomain},
      {{"Abs", "Add", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Sum"}, Numbers},
      {{"Pow"}, BaseAndExponent},
      {{"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}, NumbersOrBools},
      {{"And", "Not", "Or", "Xor"}, Bools},
      {{"Cast", "CastLike"}, Castable},
      {{"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"}, Numbers, 1},
      {{"Concat", "Flatten", "Identity", "Transpose", "Where"}, Any},
      {{"Dropout", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Slice", "Split",
        "Squeeze", "Trilu", "Unsqueeze"},
       Any,
       1},
      {{"ConstantOfShape"}, Any, 0},
      {.ops = {"Shape", "Size"}, .accepts = Any, .has_host_output = true},
  });
  const auto found = std::ranges::find_if(*rules, [&](const Rule& rule) {
    return rule.domain == domain && std::ranges::find(rule.ops, op) != rule.ops.end();
  });
  return found != rules->end() ? &*found : nullptr;
}

// The forms of an operator that have no kernel, whatever their inputs are.
bool IsUnusual(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (node.op == "Clip") return node.opset < 11;
  if (node.op == "Concat") return !attributes.Has("axis");
  if (IsRandomDropout(node)) return true;
  if (node.op == "Dropout") return node.outputs.size() > 1 && node.outputs[1] != kNoValue;
  if (node.op == "LayerNormalization") {
    return attributes.Get<int64_t>("stash_type", 1).value_or(0) != 1;
  }
  if (node.op == "Cast") {
    const std::optional<DType> to = DTypeFromNumber(attributes.Get<int64_t>("to").value_or(0));
    return !to || !ScalarOf(*to);
  }
  return false;
}

bool HasTooManyAxes(const Graph& graph, ValueId id) {
  if (id == kNoValue) return false;
  const Value& value = graph.values[id];
  if (value.weight) return value.weight->shape.size() > kMaxAxes;
  return value.shape && value.shape->size() > kMaxAxes;
}

// A model's declared types need not be true, and a kernel that believed them could fault the GPU.
absl::Status CheckInputs(const Rule& rule, const Device& device, const KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    if (!input) continue;
    const bool on_host = i >= rule.first_host_input;
    if (input.device() != (on_host ? nullptr : &device)) {
      return absl::InternalError(
          absl::StrCat("input ", i, " is not on ", on_host ? "the host" : device.info().name));
    }
    if (!on_host && !rule.accepts(i, input.dtype())) {
      return InvalidArgument("input ", i, " is ", input.type_string(),
                             ", which this operator does not take on a GPU");
    }
  }
  return absl::OkStatus();
}

KernelDef Guarded(KernelDef def, const Gpu& gpu) {
  const Rule* rule = FindRule(def.domain, def.op);
  CHECK(rule != nullptr) << def.op;
  def.create = [rule, gpu, create = def.create](KernelSetup& setup) -> kernels::KernelOr {
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, create(setup));
    return kernels::MakeKernel([rule, gpu, kernel = std::move(kernel)](KernelContext& context) {
      WEFT_RETURN_IF_ERROR(CheckInputs(*rule, gpu.device(), context));
      return kernel->Compute(context);
    });
  };
  return def;
}

}  // namespace

std::optional<DeviceSignature> SignatureOf(const Graph& graph, const Node& node) {
  const Rule* rule = FindRule(node.domain, node.op);
  const auto is_too_deep = std::bind_front(HasTooManyAxes, std::cref(graph));
  if (rule == nullptr || IsUnusual(node) || std::ranges::any_of(node.inputs, is_too_deep) ||
      std::ranges::any_of(node.outputs, is_too_deep)) {
    return std::nullopt;
  }
  DeviceSignature signature;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.inputs[i] == kNoValue) continue;
    const Value& value = graph.values[node.inputs[i]];
    if (i >= rule->first_host_input) {
      signature.host_inputs.push_back(i);
    } else if (!rule->accepts(i, value.weight ? value.weight->dtype : value.dtype)) {
      return std::nullopt;
    }
  }
  if (rule->has_host_output) signature.host_outputs = {0};
  return signature;
}

void RegisterOperators(std::shared_ptr<CudaDevice> device, KernelRegistry& registry) {
  const Gpu gpu(std::move(device));
  KernelRegistry unguarded;
  for (const auto add : {RegisterElementwise, RegisterMovement, RegisterProducts, RegisterRows}) {
    add(gpu, unguarded);
  }
  for (const KernelDef* def : unguarded.List()) registry.Register(Guarded(*def, gpu));
}

}  // namespace weft::cuda
