#include "core/executor/program.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/executor/guarded_call.h"
#include "core/graph/subgraphs.h"

namespace weft {
namespace {

using internal::Slot;

Slot SlotOf(ValueId id) { return id + 1; }
static_assert(kNoValue + 1 == 0);

// What a program is being compiled from.
struct Source {
  const Graph& graph;
  const KernelRegistry& registry;
  const Cancellation& cancellation;
};

class NodeSetup final : public internal::ProgramSetup {
 public:
  NodeSetup(const Source& source, const Node& node, internal::NodeBindings& bindings)
      : source_(source), node_(node), bindings_(bindings) {}

  const Node& node() const override { return node_; }

  absl::StatusOr<std::shared_ptr<const Program>> Compile(Graph body) const override {
    return Program::Compile(std::move(body), source_.registry, source_.cancellation);
  }

  const std::string& node_name() const override { return node_.name; }
  int opset() const override { return node_.opset; }
  const Attributes& attributes() const override { return node_.attributes; }
  int num_inputs() const override { return static_cast<int>(node_.inputs.size()); }
  int num_outputs() const override { return static_cast<int>(node_.outputs.size()); }

  bool has_input(int index) const override {
    return index < num_inputs() && node_.inputs[index] != kNoValue;
  }

  DType input_dtype(int index) const override {
    if (!has_input(index)) return DType::kUnknown;
    const Value& value = source_.graph.values[node_.inputs[index]];
    return value.weight ? value.weight->dtype : value.dtype;
  }

  // A file is mapped afresh for each call. So when one kernel packs a table that another only
  // gathers from, the pages that packing touched do not stay resident.
  absl::StatusOr<Tensor> Constant(int index) override {
    if (!has_input(index)) return Tensor();
    const std::optional<Weight>& weight = source_.graph.values[node_.inputs[index]].weight;
    return weight ? weight->Load() : Tensor();
  }

  absl::StatusOr<Tensor> TakeConstant(int index) override {
    WEFT_ASSIGN_OR_RETURN(Tensor constant, Constant(index));
    if (constant) bindings_.inputs[index] = 0;
    return constant;
  }

 private:
  const Source& source_;
  const Node& node_;
  internal::NodeBindings& bindings_;
};

absl::Status CheckArity(const Node& node, const KernelDef& def) {
  for (int i = 0; i < def.min_inputs; ++i) {
    if (i >= std::ssize(node.inputs) || node.inputs[i] == kNoValue) {
      return InvalidArgument("its input ", i, " is missing");
    }
  }
  if (std::ssize(node.inputs) > def.max_inputs) {
    return InvalidArgument("it has ", node.inputs.size(), " inputs, but takes at most ",
                           def.max_inputs);
  }
  // Trailing outputs that are left out do not count.
  auto outputs = std::ssize(node.outputs);
  while (outputs > 0 && node.outputs[outputs - 1] == kNoValue) --outputs;
  if (outputs > def.max_outputs) {
    return InvalidArgument("it has ", outputs, " outputs, but at most ", def.max_outputs,
                           " are supported");
  }
  const bool all_optional = node.Is("RNN") || node.Is("GRU") || node.Is("LSTM");
  if (!node.outputs.empty() && node.outputs[0] == kNoValue && !all_optional) {
    return InvalidArgument("its first output is missing");
  }
  return absl::OkStatus();
}

absl::StatusOr<Program::Instruction> MakeInstruction(const Source& source, const Node& node,
                                                     const KernelDef& def) {
  WEFT_RETURN_IF_ERROR(CheckArity(node, def));
  Program::Instruction instruction;
  for (const ValueId id : node.inputs) instruction.inputs.push_back(SlotOf(id));
  for (const ValueId id : node.outputs) instruction.outputs.push_back(SlotOf(id));
  NodeSetup setup(source, node, instruction);
  WEFT_ASSIGN_OR_RETURN(instruction.kernel,
                        internal::GuardedCall([&] { return def.create(setup); }));
  if (instruction.kernel == nullptr) return absl::InternalError("its factory made no kernel");
  instruction.async = dynamic_cast<const AsyncKernel*>(instruction.kernel.get());
  instruction.run_inline = def.run_inline;
  instruction.is_view = def.is_view && !node.inputs.empty() && !node.outputs.empty();
  if (node.Is(kSendOp, kInternalDomain) && !node.inputs.empty()) {
    WEFT_ASSIGN_OR_RETURN(const int64_t stage, node.attributes.Get<int64_t>("stage"));
    instruction.destination = static_cast<int>(stage);
  }
  instruction.on_device = node.on_device;
  instruction.name = node.name;
  instruction.op = node.op;
  instruction.description = node.Describe();
  return instruction;
}

void FindMissingKernels(const Graph& graph, const KernelRegistry& registry,
                        std::set<std::string>& missing) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, body] : node.subgraphs) FindMissingKernels(*body, registry, missing);
    if (node.on_device || registry.Find(node.domain, node.op, node.opset) != nullptr) continue;
    missing.insert(node.domain.empty() ? node.op : absl::StrCat(node.domain, ".", node.op));
  }
}

}  // namespace

absl::Status CheckKernelsExist(const Graph& graph, const KernelRegistry& registry) {
  std::set<std::string> missing;
  FindMissingKernels(graph, registry, missing);
  if (missing.empty()) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("no kernel is registered for ", absl::StrJoin(missing, ", ")));
}

absl::StatusOr<std::shared_ptr<const Program>> Program::Compile(
    Graph graph, const KernelRegistry& registry, const Cancellation& cancellation,
    const KernelRegistry& device_kernels) {
  WEFT_RETURN_IF_ERROR(graph.Validate());
  WEFT_RETURN_IF_ERROR(CheckKernelsExist(graph, registry));
  BindCapturedWeights(graph);
  auto program = std::make_shared<Program>();
  program->slots_.resize(graph.values.size() + 1);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    program->slots_[SlotOf(id)].on_device = graph.values[id].on_device;
  }

  // Loads a weight that steps will read.
  const auto keep = [&](Slot slot) -> absl::Status {
    Tensor& constant = program->slots_[slot].constant;
    if (slot == 0 || constant || !graph.values[slot - 1].weight) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(constant, graph.values[slot - 1].weight->Load());
    return absl::OkStatus();
  };

  for (const ValueId id : graph.inputs) {
    program->inputs_.push_back({graph.values[id], SlotOf(id)});
  }
  for (const ValueId id : graph.outputs) {
    program->outputs_.push_back(SlotOf(id));
    WEFT_RETURN_IF_ERROR(keep(SlotOf(id)));
  }

  std::vector<const Node*> last_reader(program->slots_.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) last_reader[SlotOf(id)] = &node;
  }
  for (Node& node : graph.nodes) {
    WEFT_RETURN_IF_ERROR(cancellation.reason());
    const KernelDef* def =
        (node.on_device ? device_kernels : registry).Find(node.domain, node.op, node.opset);
    if (def == nullptr) {
      return absl::InternalError(node.Describe() +
                                 ": the GPU's plugin claims it, but has no kernel");
    }
    absl::StatusOr<Instruction> instruction =
        MakeInstruction({graph, registry, cancellation}, node, *def);
    if (!instruction.ok()) return Annotate(instruction.status(), node.Describe());
    for (const Slot slot : instruction->inputs) WEFT_RETURN_IF_ERROR(keep(slot));
    for (const ValueId id : node.inputs) {
      if (id != kNoValue && last_reader[SlotOf(id)] == &node) graph.values[id].weight.reset();
    }
    node.subgraphs.clear();  // With the weights that were bound to them.
    program->instructions_.push_back(*std::move(instruction));
  }
  program->Link();
  program->PlanMemory();
  return program;
}

void Program::Link() {
  inputs_missing_.resize(instructions_.size());
  for (int i = 0; i < std::ssize(instructions_); ++i) {
    for (const Slot slot : instructions_[i].inputs) {
      if (slot == 0 || slots_[slot].constant) continue;
      slots_[slot].readers.push_back(i);
      ++inputs_missing_[i];
    }
    if (inputs_missing_[i] == 0) roots_.push_back(i);
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) slots_[outputs_[i]].outputs.push_back(i);
}

void Program::PlanMemory() {
  for (const SlotInfo& slot : slots_) {
    memory_plan_.reads.push_back(static_cast<int>(slot.readers.size()));
  }
  std::vector<int>& destinations = memory_plan_.destinations;
  destinations.assign(slots_.size(), -1);
  // Backwards, so that a destination passes through a chain of views to the node that allocates.
  for (const Instruction& instruction : std::views::reverse(instructions_)) {
    const int destination =
        instruction.is_view ? destinations[instruction.outputs[0]] : instruction.destination;
    // Exportable memory is the host's.
    if (destination < 0 || slots_[instruction.inputs[0]].on_device) continue;
    destinations[instruction.inputs[0]] = destination;
  }
}

std::unique_ptr<internal::Frame> Program::TakeFrame() const {
  std::unique_ptr<internal::Frame> frame;
  {
    std::lock_guard lock(mutex_);
    if (!spare_frames_.empty()) {
      frame = std::move(spare_frames_.back());
      spare_frames_.pop_back();
    }
  }
  if (frame == nullptr) {
    frame = std::make_unique<internal::Frame>();
    frame->tensors.resize(slots_.size());
    for (size_t i = 0; i < slots_.size(); ++i) {
      frame->slots.push_back(slots_[i].constant ? &slots_[i].constant : &frame->tensors[i]);
    }
  }
  frame->reads_left = memory_plan_.reads;
  frame->inputs_missing = inputs_missing_;
  frame->ready = roots_;  // In ascending order, which is a heap.
  return frame;
}

void Program::ReturnFrame(std::unique_ptr<internal::Frame> frame) const {
  std::lock_guard lock(mutex_);
  spare_frames_.push_back(std::move(frame));
}

}  // namespace weft
