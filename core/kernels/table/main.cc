// Rewrites the table at the end of docs/operators.md, from the built-in kernels.

#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/executor/evaluate.h"
#include "core/graph/gradients/differentiate.h"
#include "core/graph/onnx_import.h"
#include "core/kernels/builtin.h"
#include "onnx/defs/schema.h"

namespace weft {
namespace {

using onnx::OpSchema;
using Types = std::set<DType>;
using enum DType;

constexpr std::string_view kHeader =
    "| Operator | Domain | Opsets | Types | By | Gradient |\n|---|---|---|---|---|---|\n";

const Types kFloats = {kFloat16, kBfloat16, kFloat32, kFloat64};
const Types kIntegers = {kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64};

struct Row {
  int since = 1;
  Types types;
  bool has_kernel = false;
  bool has_gradient = false;
};

Types AllTypes() {
  Types all = kFloats;
  all.insert(kIntegers.begin(), kIntegers.end());
  all.insert(kBool);
  return all;
}

std::string Describe(Types types) {
  if (types == AllTypes()) return "all";
  std::vector<std::string_view> words;
  for (const auto& [word, family] : {std::pair("floats", kFloats), {"integers", kIntegers}}) {
    if (!std::ranges::includes(types, family)) continue;
    words.emplace_back(word);
    for (const DType dtype : family) types.erase(dtype);
  }
  for (const DType dtype : {kFloat16, kBfloat16, kFloat32, kFloat64, kInt8, kInt16, kInt32, kInt64,
                            kUint8, kUint16, kUint32, kUint64, kBool}) {
    if (types.contains(dtype)) words.push_back(NameOf(dtype));
  }
  return absl::StrJoin(words, ", ");
}

Types AllowedBy(const OpSchema::FormalParameter& parameter) {
  Types types = AllTypes();
  std::erase_if(types, [&](DType dtype) {
    const std::string name = absl::StrCat(
        "tensor(", absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(static_cast<int>(dtype))),
        ")");
    return std::ranges::none_of(parameter.GetTypes(),
                                [&](const std::string* type) { return *type == name; });
  });
  return types;
}

// The versions of one of ONNX's operators, newest first. None for any other operator.
std::vector<const OpSchema*> VersionsOf(const std::string& domain, const std::string& op) {
  std::vector<const OpSchema*> versions;
  for (int opset = NewestOnnxOpset();
       const OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, domain);
       opset = schema->since_version() - 1) {
    versions.push_back(schema);
  }
  return versions;
}

// The operand whose types the table lists.
const OpSchema::FormalParameter& MainParameter(const OpSchema& schema, const KernelDef& def) {
  // Their first input only steers them.
  const std::set<std::string_view> steered = {"ConstantOfShape", "If", "Loop", "Where"};
  const bool by_output = schema.inputs().empty() || steered.contains(def.op);
  return by_output ? schema.outputs()[0] : schema.inputs()[def.typed_input];
}

// Whether a node of this operator imports when its first input is `dtype`.
bool Imports(const OpSchema& schema, DType dtype) {
  Graph graph;
  Node node{.op = schema.Name(), .opset = NewestOnnxOpset()};
  for (int i = 0; i < schema.min_input(); ++i) {
    const Types allowed = AllowedBy(schema.inputs()[i]);
    if (allowed.empty()) return false;
    const bool follows = allowed == AllowedBy(schema.inputs()[0]);
    node.inputs.push_back(graph.AddValue({{"", follows ? dtype : *allowed.begin()}}));
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.required) node.attributes.Set(name, int64_t{1});
  }
  for (int i = 0; i < schema.min_output(); ++i) node.outputs.push_back(graph.AddValue({}));
  // Some definitions depend on their inputs' ranks.
  for (const size_t rank : {0, 1, 2, 3, 4}) {
    Graph ranked = graph;
    ranked.inputs = node.inputs;
    ranked.outputs = node.outputs;
    ranked.nodes = {node};
    for (const ValueId id : node.inputs) {
      if (rank > 0) ranked.values[id].shape.emplace(rank);
    }
    if (FinishGraph(ranked, CatalogOf(BuiltinKernels()), TypeCheckOf(BuiltinKernels())).ok()) {
      return true;
    }
  }
  return false;
}

std::string MakeTable() {
  std::map<std::pair<std::string, std::string>, Row> rows;  // By domain and operator.
  for (const KernelDef* def : BuiltinKernels().List()) {
    if (def->domain.starts_with(kInternalDomain)) continue;
    const auto [entry, is_oldest] = rows.try_emplace({def->domain, def->op});
    Row& row = entry->second;
    const std::vector<const OpSchema*> versions = VersionsOf(def->domain, def->op);
    if (is_oldest) {
      row.since =
          std::max(def->since_opset, versions.empty() ? 1 : versions.back()->since_version());
    }
    row.has_kernel = true;
    row.has_gradient = def->domain.empty() && HasGradient(def->op);
    row.types = def->types.empty() ? AllTypes() : Types(def->types.begin(), def->types.end());
    if (versions.empty()) continue;
    const Types allowed = AllowedBy(MainParameter(*versions[0], *def));
    std::erase_if(row.types, [&](DType dtype) { return !allowed.contains(dtype); });
  }
  for (const OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    const bool is_defined = schema.HasFunction() || schema.HasContextDependentFunction();
    if (!schema.domain().empty() || !is_defined || rows.contains({"", schema.Name()})) continue;
    Row row{.since = VersionsOf("", schema.Name()).back()->since_version(),
            .types = AllowedBy(schema.inputs()[0])};
    std::erase_if(row.types, [&](DType dtype) { return !Imports(schema, dtype); });
    if (!row.types.empty()) rows[{"", schema.Name()}] = std::move(row);
  }

  std::string table(kHeader);
  for (const auto& [name, row] : rows) {
    absl::StrAppend(&table, "| ", name.second, " | ", name.first, " | ", row.since, "+ | ",
                    Describe(row.types), " | ", row.has_kernel ? "kernel" : "definition", " | ",
                    row.has_gradient ? "yes" : "", " |\n");
  }
  return table;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: table PAGE.md\n";
    return 2;
  }
  std::ostringstream old;
  old << std::ifstream(argv[1]).rdbuf();
  const size_t start = old.view().find(weft::kHeader);
  if (start == std::string_view::npos) {
    std::cerr << argv[1] << " cannot be read, or lacks the table's header\n";
    return 2;
  }
  const std::string table = weft::MakeTable();
  std::ofstream page(argv[1]);
  if (page << old.view().substr(0, start) << table << std::flush) return 0;
  std::cerr << "cannot write " << argv[1] << "\n";
  return 1;
}
