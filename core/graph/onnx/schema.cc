#include "core/graph/onnx/schema.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "onnx/defs/schema.h"

namespace weft::onnx_import {
namespace {

using onnx::AttributeProto;
using onnx::OpSchema;
using Parameter = OpSchema::FormalParameter;

// In the order of Attribute's alternatives.
constexpr std::array<AttributeProto::AttributeType, std::variant_size_v<Attribute>> kAttributeTypes{
    AttributeProto::INT,  AttributeProto::FLOAT,  AttributeProto::STRING, AttributeProto::TENSOR,
    AttributeProto::INTS, AttributeProto::FLOATS, AttributeProto::STRINGS};

// The prebuilt libraries make these tables at their first use, behind locks that ThreadSanitizer
// cannot see. It can see this one.
void MakeTables() {
  [[maybe_unused]] static const bool kMade =
      onnx::OpSchemaRegistry::Schema("Add") != nullptr &&
      !onnx::TensorProto::DataType_Name(onnx::TensorProto::FLOAT).empty();
}

const OpSchema* FindSchema(const Node& node) {
  MakeTables();
  return onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
}

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string OnnxTypeName(int number) {
  return absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(number));
}

// The last parameter stands for all further arguments.
const Parameter& ParameterAt(const std::vector<Parameter>& parameters, size_t index) {
  return parameters[std::min(index, parameters.size() - 1)];
}

bool Allows(const Parameter& parameter, DType dtype) {
  const std::string name = absl::StrCat("tensor(", OnnxTypeName(static_cast<int>(dtype)), ")");
  return std::ranges::any_of(parameter.GetTypes(), [&](const auto* type) { return *type == name; });
}

bool AllTypesAreKnown(InputFacts inputs) {
  return std::ranges::all_of(inputs, [](const Facts* input) {
    return input == nullptr || input->dtype != DType::kUnknown;
  });
}

void ToProto(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (const int64_t dim : tensor.shape()) proto.add_dims(dim);
  proto.mutable_raw_data()->assign(tensor.data<char>(), tensor.data<char>() + tensor.byte_size());
}

struct AttributeWriter {
  void operator()(int64_t value) const { proto.set_i(value); }
  void operator()(float value) const { proto.set_f(value); }
  void operator()(const std::string& value) const { proto.set_s(value); }
  void operator()(const Tensor& value) const { ToProto(value, *proto.mutable_t()); }
  void operator()(const std::vector<int64_t>& values) const {
    for (const int64_t value : values) proto.add_ints(value);
  }
  void operator()(const std::vector<float>& values) const {
    for (const float value : values) proto.add_floats(value);
  }
  void operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) proto.add_strings(value);
  }
  AttributeProto& proto;
};

// A node and its inputs, as libonnx's inference functions and function builders see them.
class NodeContext final : public onnx::InferenceContext, public onnx::FunctionBodyBuildContext {
 public:
  NodeContext(const Node& node, const OpSchema& schema, InputFacts inputs)
      : node_(node), inputs_(inputs.size()), outputs_(node.outputs.size()) {
    for (const auto& [name, value] : node.attributes) {
      AttributeProto& proto = attributes_[name];
      proto.set_name(name);
      proto.set_type(kAttributeTypes[value.index()]);
      std::visit(AttributeWriter{proto}, value);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != nullptr) inputs_[i].Set(*inputs[i], ParameterAt(schema.inputs(), i));
    }
  }

  const AttributeProto* getAttribute(const std::string& name) const override {
    const auto entry = attributes_.find(name);
    return entry == attributes_.end() ? nullptr : &entry->second;
  }

  size_t getNumInputs() const override { return inputs_.size(); }
  bool hasInput(size_t index) const override { return getInputType(index) != nullptr; }
  bool hasInput(int index) const override { return getInputType(index) != nullptr; }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return index < inputs_.size() ? OrNull(inputs_[index].type) : nullptr;
  }
  const onnx::TypeProto* getInputType(int index) const override {
    return getInputType(static_cast<size_t>(index));
  }
  const onnx::TensorProto* getInputData(size_t index) const override {
    return OrNull(inputs_.at(index).data);
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t index) const override {
    return OrNull(inputs_.at(index).elements);
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t) const override { return nullptr; }

  size_t getNumOutputs() const override { return outputs_.size(); }
  bool hasOutput(size_t index) override { return index < outputs_.size(); }
  bool hasOutput(int index) const override {
    return index < std::ssize(outputs_) && node_.outputs[index] != kNoValue;
  }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override {
    return nullptr;
  }

 private:
  struct Input {
    void Set(const Facts& facts, const Parameter& parameter) {
      auto& tensor_type = *type.emplace().mutable_tensor_type();
      tensor_type.set_elem_type(static_cast<int>(facts.dtype));
      if (facts.tensor) ToProto(facts.tensor, data.emplace());
      if (facts.elements) {
        elements.emplace();
        for (const auto& [number, name] : *facts.elements) AddDim(number, name, *elements);
      }
      if (!facts.shape) return;
      // libonnx makes a dimension for each element of an input that holds a shape, however many.
      const bool may_hold_shape = facts.dtype == DType::kInt64 && facts.shape->size() == 1 &&
                                  parameter.GetTypes().size() == 1;
      onnx::TensorShapeProto& shape = *tensor_type.mutable_shape();
      for (const Dim& dim : *facts.shape) {
        const bool shown = dim.is_fixed() && !(may_hold_shape && dim.size > Weight::kSmallBytes);
        AddDim(shown ? std::optional(dim.size) : std::nullopt, dim.name, shape);
      }
    }

    std::optional<onnx::TypeProto> type;
    std::optional<onnx::TensorProto> data;
    std::optional<onnx::TensorShapeProto> elements;
  };

  template <typename T>
  static const T* OrNull(const std::optional<T>& value) {
    return value ? &*value : nullptr;
  }

  static void AddDim(std::optional<int64_t> size, const std::string& name,
                     onnx::TensorShapeProto& shape) {
    auto& dim = *shape.add_dim();
    if (size) {
      dim.set_dim_value(*size);
    } else if (!name.empty()) {
      dim.set_dim_param(name);
    }
  }

  const Node& node_;
  std::map<std::string, AttributeProto> attributes_;
  std::vector<Input> inputs_;
  std::vector<onnx::TypeProto> outputs_;
};

absl::Status CheckArity(std::string_view kind, std::span<const ValueId> ids,
                        const std::vector<Parameter>& parameters, int least, int most) {
  if (std::ssize(ids) < least || std::ssize(ids) > most) {
    const bool few = std::ssize(ids) < least;
    const std::string_view bound = least == most ? "" : few ? "at least " : "at most ";
    return InvalidArgument("it has ", ids.size(), " ", kind, ids.size() == 1 ? "" : "s",
                           ", but the operator takes ", bound, few ? least : most);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    const Parameter& parameter = ParameterAt(parameters, i);
    const bool required = parameter.GetOption() == OpSchema::Single ||
                          (parameter.GetOption() == OpSchema::Variadic && kind == "input");
    if (required && ids[i] == kNoValue) {
      return InvalidArgument("the required ", kind, " ", parameter.GetName(), " is left out");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAttributes(const Node& node, const OpSchema& schema) {
  for (const auto& [name, value] : node.attributes) {
    const auto declared = schema.attributes().find(name);
    if (declared == schema.attributes().end()) {
      if (name.starts_with("__")) continue;  // ONNX leaves such names to tools.
      return InvalidArgument("the operator has no attribute \"", name, "\" in opset ", node.opset);
    }
    if (declared->second.type != kAttributeTypes[value.index()]) {
      return InvalidArgument("attribute \"", name, "\" is of the type ",
                             AttributeProto::AttributeType_Name(kAttributeTypes[value.index()]),
                             ", but must be ",
                             AttributeProto::AttributeType_Name(declared->second.type));
    }
  }
  for (const auto& [name, declared] : schema.attributes()) {
    if (declared.required && !node.attributes.Has(name)) {
      return InvalidArgument("the required attribute \"", name, "\" is missing");
    }
  }
  return absl::OkStatus();
}

// The first input with a known type that `parameter` must share.
std::optional<size_t> BindingInput(const OpSchema& schema, const Parameter& parameter,
                                   InputFacts inputs) {
  if (!parameter.GetIsHomogeneous()) return std::nullopt;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->dtype != DType::kUnknown &&
        ParameterAt(schema.inputs(), i).GetTypeStr() == parameter.GetTypeStr()) {
      return i;
    }
  }
  return std::nullopt;
}

absl::Status CheckInputTypes(const Node& node, const OpSchema& schema, InputFacts inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || inputs[i]->dtype == DType::kUnknown) continue;
    const DType dtype = inputs[i]->dtype;
    const Parameter& parameter = ParameterAt(schema.inputs(), i);
    if (!Allows(parameter, dtype)) {
      return InvalidArgument("input ", i, " (", parameter.GetName(), ") is ", dtype,
                             ", which the operator does not take in opset ", node.opset);
    }
    const size_t first = BindingInput(schema, parameter, inputs).value_or(i);
    if (inputs[first]->dtype != dtype) {
      return InvalidArgument("input ", first, " is ", inputs[first]->dtype, " and input ", i,
                             " is ", dtype, ", but they must have the same type");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRange(const Node& node, std::string_view name, int64_t least, int64_t most) {
  const auto* number = node.attributes.Find<int64_t>(name);
  if (number == nullptr || (*number >= least && *number <= most)) return absl::OkStatus();
  return InvalidArgument("attribute \"", name, "\" is ", *number, ", which is out of range");
}

// Refuses what libonnx would divide by, or index with, unchecked.
absl::Status CheckInferenceHazards(const Node& node, InputFacts inputs) {
  auto rank = static_cast<int64_t>(kMaxRank);
  if (node.Is("LayerNormalization") && inputs[0]->shape) rank = std::ssize(*inputs[0]->shape);
  WEFT_RETURN_IF_ERROR(CheckRange(node, "axis", -rank, rank));
  WEFT_RETURN_IF_ERROR(CheckRange(node, "batch_dims", 0, rank));
  if (node.Is("SplitToSequence")) return InvalidArgument("sequences are not supported");
  if (node.Is("OneHot") && inputs[1]->tensor && inputs[1]->tensor.size() != 1) {
    return InvalidArgument("its depth must be one number");
  }
  for (const auto& [name, value] : node.attributes) {
    if (!IsOneOf(name, {"strides", "dilations", "kernel_shape", "group", "blocksize", "num_outputs",
                        "num_groups", "q_num_heads", "kv_num_heads"})) {
      continue;
    }
    std::span<const int64_t> numbers;
    if (const auto* one = std::get_if<int64_t>(&value)) numbers = {one, 1};
    if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) numbers = *list;
    for (const int64_t number : numbers) {
      if (number > 0 && number <= INT32_MAX) continue;
      return InvalidArgument("attribute \"", name, "\" holds ", number,
                             ", but must be positive and below 2^31");
    }
  }
  if (const auto* count = node.attributes.Find<int64_t>("num_outputs");
      count != nullptr && *count != std::ssize(node.outputs)) {
    return InvalidArgument("attribute \"num_outputs\" is ", *count, ", but it has ",
                           node.outputs.size(), " outputs");
  }
  if (IsOneOf(node.op, {"Conv", "ConvInteger", "ConvTranspose", "QLinearConv"})) {
    const auto& image = inputs[0]->shape;
    const auto& filter = inputs[node.op == "QLinearConv" ? 3 : 1]->shape;
    if (image && filter && (image->size() != filter->size() || image->size() < 3)) {
      return InvalidArgument("its input has ", image->size(), " dimensions and its weights ",
                             filter->size(), ", but both must have the same number, at least 3");
    }
  }
  return absl::OkStatus();
}

// The newest versions of these mean the same as older ones, but infer more, or more exactly.
const OpSchema& SchemaForInference(const Node& node, const OpSchema& schema) {
  const bool upgrade =
      node.domain.empty() &&
      (IsOneOf(node.op, {"Reshape", "Expand", "ConstantOfShape", "MaxPool", "AveragePool"}) ||
       (node.op == "Slice" && node.opset >= 10));
  return upgrade ? *onnx::OpSchemaRegistry::Schema(node.op) : schema;
}

absl::StatusOr<Facts> FactsOf(const onnx::TypeProto& type) {
  Facts facts;
  if (type.value_case() == onnx::TypeProto::VALUE_NOT_SET) return facts;
  if (!type.has_tensor_type()) return InvalidArgument("only tensors are supported as outputs");
  const auto& tensor = type.tensor_type();
  if (tensor.elem_type() != 0) {
    WEFT_ASSIGN_OR_RETURN(facts.dtype, SupportedDType(tensor.elem_type()));
  }
  if (!tensor.has_shape() || tensor.shape().dim_size() > kMaxRank) return facts;
  facts.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    facts.shape->push_back(fixed ? Dim(dim.dim_value()) : Dim(dim.dim_param()));
  }
  return facts;
}

// What the schema's type constraints say of an output, for when libonnx cannot infer it.
DType ConstrainedType(const Node& node, const OpSchema& schema, size_t output, InputFacts inputs) {
  if (node.Is("Cast")) {
    return DTypeFromNumber(*node.attributes.Find<int64_t>("to")).value_or(DType::kUnknown);
  }
  const Parameter& parameter = ParameterAt(schema.outputs(), output);
  if (const auto input = BindingInput(schema, parameter, inputs)) return inputs[*input]->dtype;
  for (const DType dtype : {DType::kBool, DType::kInt64, DType::kFloat32}) {
    if (parameter.GetTypes().size() == 1 && Allows(parameter, dtype)) return dtype;
  }
  return DType::kUnknown;
}

// The newest of the ascending `versions` up to `opset`, or else the oldest: an operator's body is
// often written for a later opset than the operator is, and each node carries its own.
int ChooseVersion(const std::vector<int>& versions, int opset) {
  const auto newer = std::ranges::upper_bound(versions, opset);
  return newer == versions.begin() ? *newer : *(newer - 1);
}

}  // namespace

int NewestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

absl::StatusOr<DType> SupportedDType(int64_t number) {
  if (const std::optional<DType> dtype = DTypeFromNumber(number)) return *dtype;
  const bool named = number >= 0 && number <= onnx::TensorProto::DataType_MAX;
  return InvalidArgument("the element type ",
                         named ? OnnxTypeName(static_cast<int>(number)) : absl::StrCat(number),
                         " is not supported");
}

bool HasSchema(const Node& node) { return FindSchema(node) != nullptr; }

absl::Status CheckNode(const Node& node, InputFacts inputs) {
  const OpSchema* schema = FindSchema(node);
  if (schema == nullptr) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(
      CheckArity("input", node.inputs, schema->inputs(), schema->min_input(), schema->max_input()));
  WEFT_RETURN_IF_ERROR(CheckArity("output", node.outputs, schema->outputs(), schema->min_output(),
                                  schema->max_output()));
  WEFT_RETURN_IF_ERROR(CheckAttributes(node, *schema));
  WEFT_RETURN_IF_ERROR(CheckInputTypes(node, *schema, inputs));
  if (node.Is("Cast")) {
    WEFT_ASSIGN_OR_RETURN(const int64_t target, node.attributes.Get<int64_t>("to"));
    WEFT_RETURN_IF_ERROR(SupportedDType(target).status());
  }
  return CheckInferenceHazards(node, inputs);
}

absl::StatusOr<std::vector<Facts>> InferOutputs(const Node& node, InputFacts inputs) {
  std::vector<Facts> outputs(node.outputs.size());
  const OpSchema* schema = FindSchema(node);
  if (schema == nullptr) return outputs;
  WEFT_RETURN_IF_ERROR(CheckNode(node, inputs));
  if (AllTypesAreKnown(inputs)) {
    NodeContext context(node, *schema, inputs);
    try {
      SchemaForInference(node, *schema).GetTypeAndShapeInferenceFunction()(context);
    } catch (const std::exception& error) {
      std::string_view message = error.what();
      message = absl::StripPrefix(message, "[ShapeInferenceError] ");
      return InvalidArgument(absl::StripPrefix(message, "[TypeInferenceError] "));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(outputs[i], FactsOf(*context.getOutputType(i)));
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype == DType::kUnknown) {
      outputs[i].dtype = ConstrainedType(node, *schema, i, inputs);
    }
  }
  return outputs;
}

bool HasFunctionBody(const Node& node) {
  const OpSchema* schema = FindSchema(node);
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

bool BuildFunctionBody(const Node& node, InputFacts inputs, onnx::FunctionProto& body) {
  if (!HasFunctionBody(node)) return false;
  const OpSchema& schema = *FindSchema(node);
  int version = 0;
  try {
    if (schema.HasFunction()) {
      version = ChooseVersion(schema.function_opset_versions(), node.opset);
      body = *schema.GetFunction(version);
    } else {
      version = ChooseVersion(schema.context_dependent_function_opset_versions(), node.opset);
      if (!AllTypesAreKnown(inputs) ||
          !schema.BuildContextDependentFunction(NodeContext(node, schema, inputs), body, version)) {
        return false;
      }
    }
  } catch (const std::exception&) {
    return false;
  }
  auto& import = *body.add_opset_import();  // The last entry for a domain counts.
  import.set_domain(node.domain);
  import.set_version(version);
  for (const auto& [name, declared] : schema.attributes()) {
    if (declared.default_value.has_type()) *body.add_attribute_proto() = declared.default_value;
  }
  return true;
}

}  // namespace weft::onnx_import
