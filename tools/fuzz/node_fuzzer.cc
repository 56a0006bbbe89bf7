// A model of one node that fits its operator's schema, with any shapes, constants and attributes.
// Mutated files seldom get that far, and libonnx's shape inference trusts much of what it is given.
//
// An input is the operator's name, a slash, and then Choices. With WEFT_FUZZ_PRINT set, each
// model is printed before it is imported.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <random>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/graph/onnx_import.h"
#include "onnx/defs/printer.h"
#include "onnx/defs/schema.h"
#include "tools/fuzz/fuzzer.h"
#include "tools/fuzz/models.h"

namespace weft::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::OpSchema;
using onnx::TensorProto;

constexpr std::array<int64_t, 16> kNumbers = {
    2, 1, 0, 3, -1, 4, 1, 2, -2, 5, 33, -33, INT32_MAX, int64_t{1} << 32, INT64_MAX, INT64_MIN};

constexpr std::array kWords = {"",        "NOTSET",  "SAME_UPPER", "VALID",
                               "linear",  "nearest", "constant",   "mean",
                               "forward", "none",    "not_larger", "bidirectional"};
constexpr std::array kEquationParts = {"...", "i", "j", ",", "->", "k", "I", " ", "."};

// libonnx is not instrumented, so this tells libFuzzer which operators it has got through.
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 4096> reached;

class NodeWriter {
 public:
  NodeWriter(const OpSchema& schema, Choices& choices, onnx::GraphProto& graph)
      : schema_(schema), choices_(choices), graph_(graph), node_(*graph.add_node()) {}

  void Write() {
    node_.set_op_type(schema_.Name());
    const int inputs = Count(schema_.min_input(), schema_.max_input());
    for (int i = 0; i < inputs; ++i) {
      AddInput(schema_.inputs()[std::min<size_t>(i, schema_.inputs().size() - 1)]);
    }
    for (int i = Count(std::max(schema_.min_output(), 1), schema_.max_output()); i > 0; --i) {
      node_.add_output(absl::StrCat("y", i));
      graph_.add_output()->set_name(absl::StrCat("y", i));
    }
    std::map<std::string, const OpSchema::Attribute*> sorted;
    for (const auto& [name, attribute] : schema_.attributes()) sorted[name] = &attribute;
    for (const auto& [name, attribute] : sorted) {
      if (attribute->required || choices_.Below(3) == 1) AddAttribute(*attribute);
    }
  }

 private:
  int Count(int least, int most) {
    return least + choices_.Below(std::clamp(most - least, 0, 8) + 1);
  }
  int64_t Number() { return kNumbers[choices_.Below(kNumbers.size())]; }

  std::string Text() {
    if (schema_.Name() != "Einsum") return kWords[choices_.Below(kWords.size())];
    std::string equation;
    for (int count = choices_.Below(16); count > 0; --count) {
      equation += kEquationParts[choices_.Below(kEquationParts.size())];
    }
    return equation;
  }

  int TypeOf(const OpSchema::FormalParameter& parameter) {
    const auto [bound, is_new] = types_.try_emplace(parameter.GetTypeStr(), TensorProto::FLOAT);
    if (!is_new) return bound->second;
    std::vector<int> allowed;
    for (const int type : {TensorProto::FLOAT, TensorProto::INT64, TensorProto::INT32,
                           TensorProto::UINT8, TensorProto::BOOL, TensorProto::DOUBLE}) {
      const std::string name =
          absl::StrCat("tensor(", absl::AsciiStrToLower(TensorProto::DataType_Name(type)), ")");
      const auto is_it = [&](const auto* candidate) { return *candidate == name; };
      if (std::ranges::any_of(parameter.GetTypes(), is_it)) allowed.push_back(type);
    }
    if (!allowed.empty()) bound->second = allowed[choices_.Below(allowed.size())];
    return bound->second;
  }

  void WriteTensor(int type, TensorProto& tensor) {
    tensor.set_data_type(type);
    int count = 1;
    for (int rank = (choices_.Below(3) + 1) % 3; rank > 0; --rank) {
      tensor.add_dims((choices_.Below(9) + 1) % 9);
      count *= static_cast<int>(*tensor.dims().rbegin());
    }
    for (; count > 0; --count) {
      const int64_t number = Number();
      if (type == TensorProto::FLOAT) {
        tensor.add_float_data(static_cast<float>(number));
      } else if (type == TensorProto::DOUBLE) {
        tensor.add_double_data(static_cast<double>(number));
      } else if (type == TensorProto::INT64) {
        tensor.add_int64_data(number);
      } else {
        tensor.add_int32_data(static_cast<int32_t>(number));
      }
    }
  }

  void AddInput(const OpSchema::FormalParameter& parameter) {
    const int kind = choices_.Below(8);
    if (kind == 7 && parameter.GetOption() == OpSchema::Optional) return node_.add_input("");
    const std::string name = absl::StrCat("x", node_.input_size());
    node_.add_input(name);
    if (kind >= 4) {
      TensorProto& constant = *graph_.add_initializer();
      constant.set_name(name);
      return WriteTensor(TypeOf(parameter), constant);
    }
    onnx::ValueInfoProto& input = *graph_.add_input();
    input.set_name(name);
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(TypeOf(parameter));
    if (kind == 3) return;
    auto& shape = *type.mutable_shape();
    for (int rank = (choices_.Below(6) + 4) % 6; rank > 0; --rank) {
      shape.add_dim()->set_dim_value(Number());  // A negative size is one that varies.
    }
  }

  void AddAttribute(const OpSchema::Attribute& declared) {
    AttributeProto& attribute = *node_.add_attribute();
    attribute.set_name(declared.name);
    attribute.set_type(declared.type);
    const AttributeProto::AttributeType type = declared.type;
    if (type == AttributeProto::INT) attribute.set_i(Number());
    if (type == AttributeProto::FLOAT) attribute.set_f(static_cast<float>(Number()));
    if (type == AttributeProto::STRING) attribute.set_s(Text());
    if (type == AttributeProto::TENSOR) WriteTensor(TensorProto::INT64, *attribute.mutable_t());
    if (type != AttributeProto::INTS && type != AttributeProto::FLOATS) return;
    for (int count = (choices_.Below(7) + 2) % 7; count > 0; --count) {
      const int64_t number = Number();
      type == AttributeProto::INTS ? attribute.add_ints(number)
                                   : attribute.add_floats(static_cast<float>(number));
    }
  }

  const OpSchema& schema_;
  Choices& choices_;
  onnx::GraphProto& graph_;
  onnx::NodeProto& node_;
  std::map<std::string, int> types_;  // By the schema's name for each.
};

class NodeFuzzer final : public Fuzzer {
 public:
  NodeFuzzer() {
    without_functions_.has_kernel = [](const Node& node) {
      const OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
      return schema != nullptr && !schema->HasFunction() && !schema->HasContextDependentFunction();
    };
  }

  // The first that is accepted of a few tries at each operator.
  std::vector<std::string> Seeds() override {
    std::set<std::string> names;
    for (const OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
      if (schema.domain().empty()) names.insert(schema.Name());
    }
    std::mt19937 random(1);
    std::vector<std::string> seeds;
    for (const std::string& name : names) {
      for (int attempt = 0; attempt < 200; ++attempt) {
        std::string seed = name + std::string("/\0\0", 3);
        for (int i = 0; i < 48; ++i) seed += static_cast<char>(random() % 2 == 0 ? 0 : random());
        if (!Run(seed)) continue;
        seeds.push_back(std::move(seed));
        break;
      }
    }
    return seeds;
  }

  bool Run(std::string_view input) override {
    const size_t slash = input.find('/');
    if (slash == std::string_view::npos) return false;
    Choices choices(input.substr(slash + 1));
    const int opset = std::max(1, NewestOnnxOpset() - choices.Below(32));
    const bool inline_functions = choices.Below(4) == 1;
    const OpSchema* schema =
        onnx::OpSchemaRegistry::Schema(std::string(input.substr(0, slash)), opset);
    if (schema == nullptr) return false;

    onnx::ModelProto model;
    model.add_opset_import()->set_version(opset);
    NodeWriter(*schema, choices, *model.mutable_graph()).Write();
    if (prints_) std::cerr << model << std::endl;
    const bool accepted =
        Imports(model.SerializeAsString(), inline_functions ? without_functions_ : Kernels());
    const size_t version = std::hash<std::string>()(schema->Name()) + schema->SinceVersion();
    reached[((2 * version) + accepted) % reached.size()] = 1;
    return accepted;
  }

 private:
  const bool prints_ = std::getenv("WEFT_FUZZ_PRINT") != nullptr;
  KernelCatalog without_functions_ = Kernels();
};

[[maybe_unused]] const bool kIsRegistered = Register<NodeFuzzer>("node");

}  // namespace
}  // namespace weft::fuzz
