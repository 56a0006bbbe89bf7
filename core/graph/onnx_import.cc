#include "core/graph/onnx_import.h"

#include <new>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/base/file.h"
#include "core/base/size_limits.h"
#include "core/base/status.h"
#include "core/graph/graph_limits.h"
#include "core/graph/onnx/assembler.h"
#include "core/graph/onnx/node_order.h"
#include "core/graph/onnx/schema.h"
#include "core/graph/onnx/skeleton.h"
#include "core/graph/onnx/tensor_reader.h"
#include "onnx/onnx_pb.h"

namespace weft {
namespace {

using onnx_import::Assembler;
using onnx_import::ModelSource;
using onnx_import::Scope;
using onnx_import::TensorReader;

std::string Quoted(std::string_view kind, std::string_view name) {
  return absl::StrCat(kind, " \"", name, "\"");
}

absl::Status ReadType(const onnx::TypeProto& type, ValueInfo& info) {
  if (!type.has_tensor_type()) {
    return InvalidArgument("it is not a tensor; sequences, maps and optionals are not supported");
  }
  WEFT_ASSIGN_OR_RETURN(info.dtype, onnx_import::SupportedDType(type.tensor_type().elem_type()));
  if (!type.tensor_type().has_shape()) return absl::OkStatus();
  std::vector<Dim> dims;
  Shape fixed;
  for (const auto& dim : type.tensor_type().shape().dim()) {
    // Some exporters write -1 for a size that varies.
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    dims.push_back(is_fixed ? Dim(dim.dim_value()) : Dim(dim.dim_param()));
    fixed.push_back(is_fixed ? dim.dim_value() : 1);
  }
  WEFT_RETURN_IF_ERROR(ByteSize(info.dtype, fixed).status());
  info.shape = std::move(dims);
  return absl::OkStatus();
}

// Hands a parsed model to an Assembler.
class ModelReader {
 public:
  ModelReader(const onnx::ModelProto& model, const ModelSource& source,
              const KernelCatalog& kernels, const TypeCheck& check_types)
      : model_(model),
        graph_(model.graph()),
        tensors_(source),
        assembler_(kernels, check_types, tensors_),
        used_(onnx_import::NamesReadIn(graph_)) {}

  absl::StatusOr<Graph> Read() && {
    for (const auto& opset : model_.opset_import()) scope_.Import(opset);
    for (const auto& function : model_.functions()) assembler_.DefineFunction(function);
    ReserveNames();
    for (const auto& tensor : graph_.initializer()) AddWeight(tensor.name(), tensor);
    for (const auto& sparse : graph_.sparse_initializer())
      AddWeight(sparse.values().name(), sparse);
    for (const auto& input : graph_.input()) AddInput(input);
    DeclareTypes();
    assembler_.AddNodes(graph_, scope_);
    for (const auto& output : graph_.output()) AddOutput(output);
    if (graph_.output().empty()) assembler_.Report(InvalidArgument("the model has no outputs"));
    return std::move(assembler_).Finish();
  }

 private:
  void ReserveNames() {
    for (const auto& node : graph_.node()) {
      assembler_.node_names().Reserve(node.name());
      for (const std::string& name : node.output()) {
        assembler_.value_names().Reserve(name);
        produced_.insert(name);
      }
    }
  }

  ValueId AddSource(std::string_view kind, Value value) {
    const std::string name = value.name;
    if (name.empty()) assembler_.Report(InvalidArgument("an ", kind, " has no name"));
    assembler_.value_names().Reserve(name);
    const ValueId id = assembler_.AddValue(std::move(value));
    if (!scope_.values.emplace(name, id).second) {
      assembler_.Report(InvalidArgument(Quoted(kind, name), " is defined twice"));
    }
    return id;
  }

  template <typename Proto>
  void AddWeight(const std::string& name, const Proto& proto) {
    initializers_.insert(name);
    if (!used_.contains(name)) return;
    Value value;
    value.name = name;
    value.is_initializer = true;
    absl::StatusOr<Weight> weight = tensors_.Read(proto);
    assembler_.Report(weight.status(), Quoted("weight", name));
    if (weight.ok()) value.weight = *std::move(weight);
    AddSource("initializer", std::move(value));
  }

  void AddInput(const onnx::ValueInfoProto& input) {
    if (initializers_.contains(input.name())) return;  // Older exporters list every weight here.
    Value value;
    value.name = input.name();
    assembler_.Report(ReadType(input.type(), value), Quoted("input", input.name()));
    const ValueId id = AddSource("input", std::move(value));
    assembler_.graph().inputs.push_back(id);
  }

  // Only the file can tell what type a user's own kernel returns. Its sizes are not taken, as they
  // are often those of the example that the model was traced with.
  void DeclareTypes() {
    for (const auto* infos : {&graph_.output(), &graph_.value_info()}) {
      for (const onnx::ValueInfoProto& info : *infos) {
        const std::optional<DType> dtype = DTypeFromNumber(info.type().tensor_type().elem_type());
        if (!dtype || produced_.erase(info.name()) == 0) continue;
        scope_.promised[info.name()] = assembler_.AddValue({{info.name(), *dtype}});
      }
    }
  }

  void AddOutput(const onnx::ValueInfoProto& output) {
    const std::string subject = Quoted("output", output.name());
    const auto id = scope_.values.find(output.name());
    if (id == scope_.values.end()) {
      assembler_.Report(InvalidArgument("nothing produces ", subject));
      return;
    }
    assembler_.graph().outputs.push_back(id->second);
    if (output.type().tensor_type().elem_type() == 0) return;

    Value& value = assembler_.graph().values[id->second];
    ValueInfo declared;
    assembler_.Report(ReadType(output.type(), declared), subject);
    if (declared.dtype != value.dtype) {
      assembler_.Report(InvalidArgument(subject, " is declared as ", declared.dtype,
                                        ", but the model computes ", value.dtype));
    }
    if (!value.shape || !declared.shape || value.shape->size() != declared.shape->size()) return;
    for (size_t axis = 0; axis < value.shape->size(); ++axis) {
      Dim& dim = (*value.shape)[axis];
      if (!dim.is_fixed() && dim.name.empty()) dim.name = (*declared.shape)[axis].name;
    }
  }

  const onnx::ModelProto& model_;
  const onnx::GraphProto& graph_;
  TensorReader tensors_;
  Assembler assembler_;
  Scope scope_;
  absl::flat_hash_set<std::string_view> used_;
  absl::flat_hash_set<std::string_view> produced_;
  absl::flat_hash_set<std::string_view> initializers_;
};

// An error's message completes the sentence "The model ...".
absl::Status Parse(const ModelSource& source, onnx::ModelProto& model) {
  WEFT_ASSIGN_OR_RETURN(const std::string skeleton, onnx_import::ReadSkeleton(source));
  WEFT_ASSIGN_OR_RETURN(const uint64_t nodes,
                        CheckFieldCount(skeleton, *onnx::ModelProto::descriptor(), kMaxGraphFields,
                                        onnx::NodeProto::descriptor()));
  WEFT_RETURN_IF_ERROR(CheckCount(nodes, kMaxNodes, "nodes"));
  if (!model.ParseFromString(skeleton)) {
    return InvalidArgument("is not an ONNX model, or is corrupt: it does not parse");
  }
  if (!model.has_graph()) {
    return InvalidArgument("is truncated, or is not an ONNX model: it holds no graph");
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Import(const ModelSource& source, const KernelCatalog& kernels,
                             const TypeCheck& check_types) {
  const std::string name = source.file() != nullptr ? source.file()->path() : "the model";
  try {
    onnx::ModelProto model;
    if (const absl::Status status = Parse(source, model); !status.ok()) {
      return absl::Status(status.code(), absl::StrCat(name, " ", status.message()));
    }
    absl::StatusOr<Graph> graph = ModelReader(model, source, kernels, check_types).Read();
    if (!graph.ok() && source.file() != nullptr) return Annotate(graph.status(), name);
    return graph;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat("out of memory while reading ", name));
  }
}

// Gives every value and node a name of its own. Those of inputs and outputs cannot change.
void NameEverything(Graph& graph, Assembler& assembler) {
  onnx_import::UniqueNames& names = assembler.value_names();
  for (const Value& value : graph.values) names.Reserve(value.name);
  std::vector<bool> named(graph.values.size());
  const auto name = [&](ValueId id, bool is_public) {
    if (named[id]) return;
    named[id] = true;
    const std::string given = graph.values[id].name;
    graph.values[id].name =
        given.empty() ? names.Invent(absl::StrCat("value_", id)) : names.Claim(given);
    if (is_public && !given.empty() && graph.values[id].name != given) {
      assembler.Report(InvalidArgument("two inputs or outputs are called \"", given, "\""));
    }
  };
  for (const ValueId id : graph.inputs) name(id, /*is_public=*/true);
  for (const ValueId id : graph.outputs) name(id, /*is_public=*/true);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) name(id, /*is_public=*/false);

  for (const Node& node : graph.nodes) assembler.node_names().Reserve(node.name);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    node.name = node.name.empty() ? assembler.node_names().Invent(absl::StrCat(node.op, "_", i))
                                  : assembler.node_names().Claim(node.name);
  }
}

}  // namespace

absl::StatusOr<Graph> ImportOnnxFile(const std::string& path, const KernelCatalog& kernels,
                                     const TypeCheck& check_types) {
  WEFT_ASSIGN_OR_RETURN(const File file, File::Open(path));
  return Import(ModelSource(file), kernels, check_types);
}

absl::StatusOr<Graph> ImportOnnxBytes(std::string_view bytes, const KernelCatalog& kernels,
                                      const TypeCheck& check_types) {
  return Import(ModelSource(bytes), kernels, check_types);
}

absl::Status FinishGraph(Graph& graph, const KernelCatalog& kernels, const TypeCheck& check_types) {
  WEFT_RETURN_IF_ERROR(graph.Validate());
  Graph draft = graph;  // So that a failure changes nothing.
  Assembler assembler(kernels, check_types, TensorReader(ModelSource(std::string_view())));
  NameEverything(draft, assembler);
  for (Value& value : draft.values) assembler.AddValue(std::move(value));
  assembler.graph().inputs = draft.inputs;
  assembler.graph().outputs = draft.outputs;
  for (Node& node : draft.nodes) assembler.AddNode(std::move(node));
  WEFT_ASSIGN_OR_RETURN(graph, std::move(assembler).Finish());
  return absl::OkStatus();
}

int NewestOnnxOpset() { return onnx_import::NewestOpset(); }

}  // namespace weft
