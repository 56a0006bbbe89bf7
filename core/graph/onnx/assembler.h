#ifndef CORE_GRAPH_ONNX_ASSEMBLER_H_
#define CORE_GRAPH_ONNX_ASSEMBLER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/onnx/inference.h"
#include "core/graph/onnx/tensor_reader.h"

namespace onnx {
class FunctionProto;
class GraphProto;
class NodeProto;
class OperatorSetIdProto;
}  // namespace onnx

namespace weft::onnx_import {

// Hands out each name once.
class UniqueNames {
 public:
  // Keeps `name` for the first Claim of it.
  void Reserve(const std::string& name) { names_.try_emplace(name); }
  // `name` itself the first time, and afterwards as Invent.
  std::string Claim(const std::string& name);
  // A name like `stem` that is neither taken nor reserved.
  std::string Invent(const std::string& stem);

 private:
  struct Use {
    bool taken = false;
    int last_suffix = 0;
  };
  absl::flat_hash_map<std::string, Use> names_;
};

// What names mean within a model's graph, or within one call of a function.
struct Scope {
  void Import(const onnx::OperatorSetIdProto& opset);

  std::string prefix;  // For the names of nodes and values. Empty in the model's graph.
  std::map<std::string, int> opsets;
  absl::flat_hash_map<std::string, ValueId> values;
  // Values that exist already, and that a node of this scope must produce.
  absl::flat_hash_map<std::string, ValueId> promised;
  Attributes arguments;
  std::optional<int> pipeline_stage;
  std::string module_path;  // Of the call.
};

// Builds a Graph from ONNX's nodes: sorts, names, checks and types them, turns constants into
// weights and inlines the functions that have no kernel.
//
// It carries on after an error, since unsupported operators are reported first and all at once.
class Assembler {
 public:
  // `kernels` must outlive this.
  Assembler(const KernelCatalog& kernels, TensorReader tensors)
      : kernels_(kernels), tensors_(tensors), inference_(kernels) {}

  // Keeps the first error for Finish.
  void Report(const absl::Status& status, std::string_view context = "");

  // `function` must outlive this.
  void DefineFunction(const onnx::FunctionProto& function);

  // Reserve the model's own names before adding anything, so that no invented name takes one.
  UniqueNames& value_names() { return value_names_; }
  UniqueNames& node_names() { return node_names_; }

  // The value and the node must already have unique names. Of a node's output, only a declared
  // dtype is kept, and only where none can be inferred.
  ValueId AddValue(Value value);
  void AddNode(Node node);

  // Adds the nodes of a model's graph, in any order, and defines their outputs in `scope`.
  void AddNodes(const onnx::GraphProto& graph, Scope& scope);

  Graph& graph() { return graph_; }

  absl::StatusOr<Graph> Finish() &&;

 private:
  using FunctionKey = std::tuple<std::string, std::string, std::string>;  // Domain, name, overload.

  struct Unsupported {
    std::string first_node;
    std::string reason;
    int count = 0;
  };

  void AddNodes(std::span<const onnx::NodeProto* const> nodes, Scope& scope);
  void AddProto(const onnx::NodeProto& proto, size_t index, Scope& scope);
  ValueId Define(const std::string& name, const Node& producer, Scope& scope);
  void ReadAttributes(const onnx::NodeProto& proto, const Scope& scope, Node& node);
  std::optional<int> ReadPipelineStage(const onnx::NodeProto& proto);
  void SurveySubgraph(const onnx::GraphProto& graph, const Scope& scope, const std::string& parent);

  void Dispatch(Node node, const std::string& overload);
  void AddConstant(const Node& node, const absl::StatusOr<Weight>& weight);
  void AddKernelNode(Node node);
  void InlineDefinition(const Node& node);
  void Inline(const Node& call, const onnx::FunctionProto& function);
  void NoteUnsupported(const Node& node, std::string reason = "");

  const KernelCatalog& kernels_;
  TensorReader tensors_;
  Inference inference_;
  Graph graph_;
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::map<FunctionKey, const onnx::FunctionProto*> functions_;
  std::map<std::string, int> model_opsets_;
  std::optional<std::string> configuration_;  // The one whose pipeline stages count.

  std::vector<const onnx::FunctionProto*> call_stack_;
  const Node* defined_by_onnx_ = nullptr;  // The outermost node being replaced by ONNX's body.
  uint64_t inlined_bytes_ = 0;

  std::map<std::string, Unsupported> unsupported_;
  absl::Status error_;
};

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_ASSEMBLER_H_
