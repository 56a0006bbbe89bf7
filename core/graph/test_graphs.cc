#include "core/graph/test_graphs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::testing {
namespace {

struct ToText {
  std::string operator()(std::monostate) const { return "withheld"; }
  std::string operator()(const FileLocation& at) const {
    return absl::StrCat(at.path, "@", at.offset);
  }
  std::string operator()(const Tensor& tensor) const {
    return tensor.type_string() + absl::BytesToHexString({tensor.data<char>(), tensor.byte_size()});
  }
  template <typename T>
  std::string operator()(const std::vector<T>& list) const {
    return absl::StrCat("[", absl::StrJoin(list, ","), "]");
  }
  std::string operator()(const auto& scalar) const { return absl::StrCat(scalar); }
};

template <typename T>
const T& Named(const std::vector<T>& items, const std::string& name) {
  return items.at(std::ranges::find(items, name, &T::name) - items.begin());
}

}  // namespace

KernelCatalog FakeKernels(std::set<std::string> missing) {
  return {
      .has_kernel =
          [missing = std::move(missing)](const Node& node) { return !missing.contains(node.op); },
      .is_pure = [](const Node& node) { return node.domain != "user"; },
      .evaluate = [](const Node& node,
                     std::span<const Tensor> inputs) -> absl::StatusOr<std::vector<Tensor>> {
        if (!node.Is("Mul") || inputs[0].dtype() != DType::kInt64 || inputs[0].size() != 1 ||
            inputs[1].size() != 1) {
          return absl::UnimplementedError("not faked");
        }
        const uint64_t product = *inputs[0].data<uint64_t>() * *inputs[1].data<uint64_t>();
        return std::vector{Tensor::Of<int64_t>(inputs[0].shape(), {static_cast<int64_t>(product)})};
      }};
}

std::string Dump(const Graph& graph) {
  const ToText text;
  std::string out = absl::StrCat(text(graph.inputs), " -> ", text(graph.outputs), "\n");
  for (const Value& value : graph.values) {
    absl::StrAppend(&out, value.name, ": ", value.type_string());
    if (value.weight) {
      absl::StrAppend(&out, " = ", FormatType(value.weight->dtype, value.weight->shape), " ",
                      std::visit(text, value.weight->data));
    }
    out += "\n";
  }
  for (const Node& node : graph.nodes) {
    absl::StrAppend(&out, node.name, ": ", node.domain, ".", node.op, "-", node.opset,
                    text(node.inputs), text(node.outputs));
    if (node.pipeline_stage) absl::StrAppend(&out, " stage ", *node.pipeline_stage);
    for (const auto& [name, value] : node.attributes) {
      absl::StrAppend(&out, " ", name, "/", value.index(), "=", std::visit(text, value));
    }
    for (const auto& [name, body] : node.subgraphs) {
      absl::StrAppend(&out, " ", name, "={", Dump(*body), "}");
    }
    out += "\n";
  }
  return out;
}

const Value& ValueNamed(const Graph& graph, const std::string& name) {
  return Named(graph.values, name);
}

const Node& NodeNamed(const Graph& graph, const std::string& name) {
  return Named(graph.nodes, name);
}

ValueId TestGraph::Input(std::string name, std::vector<Dim> shape, DType dtype) {
  return inputs.emplace_back(AddValue({{std::move(name), dtype, std::move(shape)}}));
}

ValueId TestGraph::Constant(Tensor tensor) {
  Value value{{absl::StrCat("constant", values.size()), tensor.dtype()}};
  value.weight = Weight::Of(std::move(tensor));
  return AddValue(std::move(value));
}

ValueId TestGraph::Unread(std::string name, const Shape& shape) {
  return AddValue({{std::move(name), DType::kFloat32},
                   Weight{DType::kFloat32, shape, FileLocation{"/no/such/file", 64}}});
}

ValueId TestGraph::Op(std::string name, const std::string& op, std::vector<ValueId> operands,
                      Attributes attributes) {
  const ValueId output = AddValue({{name}});
  const size_t dot = op.find('.');
  const bool has_domain = dot != std::string::npos;
  nodes.push_back({.name = std::move(name),
                   .op = has_domain ? op.substr(dot + 1) : op,
                   .domain = has_domain ? op.substr(0, dot) : "",
                   .opset = has_domain ? 1 : 21,
                   .inputs = std::move(operands),
                   .outputs = {output},
                   .attributes = std::move(attributes)});
  return output;
}

}  // namespace weft::testing
