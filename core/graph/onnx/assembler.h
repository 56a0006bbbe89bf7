#ifndef CORE_GRAPH_ONNX_ASSEMBLER_H_
#define CORE_GRAPH_ONNX_ASSEMBLER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/onnx/inference.h"
#include "core/graph/onnx/tensor_reader.h"
#include "core/graph/onnx/unsupported.h"
#include "core/graph/subgraphs.h"
#include "core/graph/type_check.h"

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

// ONNX's own domain has two names. The graph uses the empty one.
inline std::string DomainOf(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

// What names mean within a model's graph, one call of a function, or one body.
struct Scope {
  void Import(const onnx::OperatorSetIdProto& opset);

  // Looks here, and then outwards.
  std::optional<ValueId> Find(std::string_view name) const;

  // The scope of one of the bodies of `node`. This must outlive it.
  Scope Inside(const Node& node) const;

  // Only there do values and nodes keep the names that the file gives them, come what may.
  bool is_outermost() const { return prefix.empty() && outer == nullptr; }

  std::string prefix;  // For the names of nodes and values. Empty in the model's graph.
  std::map<std::string, int> opsets;
  absl::flat_hash_map<std::string, ValueId> values;
  // Values that exist already, and that a node of this scope must produce.
  absl::flat_hash_map<std::string, ValueId> promised;
  Attributes arguments;
  std::optional<int> pipeline_stage;
  std::string module_path;       // Of the call.
  const Scope* outer = nullptr;  // Round a body.
};

// Builds a Graph from ONNX's nodes: sorts, names, checks and types them, turns constants into
// weights, inlines the functions that have no kernel, and makes graphs of bodies.
//
// It carries on after an error, since unsupported operators are reported first and all at once.
class Assembler {
 public:
  // `kernels` and `check_types`, which may be empty, must outlive this.
  Assembler(const KernelCatalog& kernels, const TypeCheck& check_types, TensorReader tensors)
      : kernels_(kernels),
        check_types_(check_types),
        tensors_(std::move(tensors)),
        inference_(kernels) {}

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

  // What an inlined node is taken to cost.
  static constexpr uint64_t kBytesPerNode = 1024;

  void AddNodes(std::span<const onnx::NodeProto* const> nodes, Scope& scope);
  void AddProto(const onnx::NodeProto& proto, size_t index, Scope& scope);
  ValueId Define(const std::string& name, const Node& producer, Scope& scope);
  void ReadAttributes(const onnx::NodeProto& proto, const Scope& scope, bool skip_bodies,
                      Node& node);
  bool Upgrade(Node& node);  // False if it is refused.
  std::optional<int> ReadPipelineStage(const onnx::NodeProto& proto);
  void SurveySubgraph(const onnx::GraphProto& graph, const Scope& scope, const std::string& parent);

  void Dispatch(Node node, const std::string& overload);
  void AddConstant(const Node& node, const absl::StatusOr<Weight>& weight);
  absl::Status CheckTypes(const Node& node);
  bool AddKernelNode(Node node);  // False if it is refused.
  void AddIdentity(ValueId input, ValueId output, const Node& origin);
  void NoteUnsupported(const Node& node, std::string reason = "");

  // In assembler_functions.cc.
  void InlineDefinition(const Node& node);
  void Inline(const Node& call, const onnx::FunctionProto& function);
  void InlineLocal(const Node& call, const onnx::FunctionProto& function);
  // The nodes that inlining these would visit, or some number past any budget.
  uint64_t CountInlined(std::span<const onnx::NodeProto* const> nodes, const Scope& scope,
                        size_t depth);
  uint64_t CountInlined(const onnx::FunctionProto& function, size_t depth);
  void Charge(const Weight& weight);  // To the budget for inlining.

  // In assembler_limits.cc. Those that spend the Budget report its refusal, and return false.
  bool Spend(uint64_t count, uint64_t bytes_each = 1);
  bool SpendOnCopy(const Attribute& attribute);
  bool SpendOnCopy(const Scope& scope);
  bool SpendOnShapes(const Node& node);  // Inference copies the names of its inputs' sizes.
  absl::Status CheckSize() const;

  // In assembler_sequences.cc.
  bool LowerSequenceOp(const Node& node);  // False if it is no such node.
  void RefuseEscapedSequences();

  // In assembler_bodies.cc. Their errors do not name `node`.
  absl::Status AddControlFlow(const onnx::NodeProto& proto, const Scope& scope, Node node);
  absl::Status InlineBranch(const onnx::GraphProto& branch, const Scope& outer, const Node& node);
  absl::StatusOr<DraftBody> ReadBody(const onnx::GraphProto& body,
                                     std::span<const Facts> parameters, const Scope& outer,
                                     const Node& node);
  // Returns the body's outputs.
  absl::StatusOr<std::vector<ValueId>> AddBodyNodes(const onnx::GraphProto& body, Scope& scope);

  const KernelCatalog& kernels_;
  const TypeCheck& check_types_;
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
  std::map<const onnx::FunctionProto*, uint64_t> inlined_nodes_;  // For each call of a function.
  int body_depth_ = 0;
  std::map<ValueId, Node> splits_;  // Each SplitToSequence, by its output.

  UnsupportedList unsupported_;
  absl::Status error_;
};

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_ASSEMBLER_H_
