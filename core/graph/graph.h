// The graph IR: plain data that importers make, passes rewrite and the executor compiles.

#ifndef CORE_GRAPH_GRAPH_H_
#define CORE_GRAPH_GRAPH_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/attributes.h"
#include "core/graph/value_info.h"
#include "core/graph/weight.h"

namespace weft {

// An index into Graph::values.
using ValueId = int;
// An optional input or output that is left out.
inline constexpr ValueId kNoValue = -1;

// The domain of the operators that passes insert. A model may not use it.
inline constexpr std::string_view kInternalDomain = "weft";

// The two ends of an edge between stages, in the internal domain. Send has one input and no output,
// and Recv the reverse. Their integer attributes "edge" and "stage" hold the edge's index in the
// plan, and the stage at its other end. A Recv with the flag "to_device" puts its output on the
// GPU.
inline constexpr std::string_view kSendOp = "Send";
inline constexpr std::string_view kRecvOp = "Recv";

// Copies between the host and a worker's GPU, in the internal domain, of one input to one output.
inline constexpr std::string_view kToDeviceOp = "ToDevice";
inline constexpr std::string_view kToHostOp = "ToHost";

// The dtype is known wherever it can be inferred. The shape is only what holds for every input: it
// never rests on the sizes that placement assumes.
struct Value : ValueInfo {
  std::optional<Weight> weight;
  bool on_device = false;  // Only a worker sets this, as it loads its stage.
  // It is one of the file's initializers, and not a Constant node or the result of a pass.
  bool is_initializer = false;
};

struct Graph;

struct Node {
  // `node "layer3/add" (Add)`.
  std::string Describe() const;

  bool Is(std::string_view op_name, std::string_view op_domain = "") const {
    return op == op_name && domain == op_domain;
  }

  std::string name;
  std::string op;
  std::string domain;  // Empty for ONNX's own.
  int opset = 0;       // The version of `domain` by which to read the node.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  std::optional<int> pipeline_stage;
  bool on_device = false;  // As in Value. The kernel then comes from the device's plugin.
  // The bodies of If, Loop and Scan, by attribute. A body sees nothing outside itself: what it
  // reads from there is appended to the node's inputs, and to its own.
  std::map<std::string, std::shared_ptr<const Graph>> subgraphs;
  // The exporter's module that made it, as "layer1.0.conv1", if the file says. Workers lack it.
  std::string scope;
};

// Each value that is used has one source: it is an input, a weight, or one node's output.
struct Graph {
  ValueId AddValue(Value value);

  // Checks that every id is in range, and that every value has one source before its first use.
  absl::Status Validate() const;

  // The bytes of all its weights.
  uint64_t weight_bytes() const;

  std::vector<Value> values;
  std::vector<Node> nodes;  // In topological order.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // May repeat, and may name an input or a weight.
};

// Runs one node on this thread. An input or output that is left out is a null tensor.
using Evaluator = std::function<absl::StatusOr<std::vector<Tensor>>(
    const Node& node, std::span<const Tensor> inputs)>;

// What passes may ask about the kernels, which live in a higher layer.
struct KernelCatalog {
  // Whether the node's operator has a kernel at the node's opset.
  std::function<bool(const Node&)> has_kernel;
  // Whether it has one whose outputs depend on its inputs alone and that does nothing else, so that
  // it may be evaluated early, duplicated or dropped.
  std::function<bool(const Node&)> is_pure;
  Evaluator evaluate;  // For pure nodes.
};

}  // namespace weft

#endif  // CORE_GRAPH_GRAPH_H_
