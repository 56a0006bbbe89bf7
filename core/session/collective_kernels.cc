#include "core/session/collective_kernels.h"

#include <array>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/graph/collective_ops.h"

namespace weft::internal {
namespace {

using comm::CollectiveKind;

constexpr char kIndex[] = "__index";
constexpr char kCount[] = "__count";

// In the order of CollectiveOp::Kind.
constexpr std::array<CollectiveKind, CollectiveOp::kNames.size()> kKinds = {
    CollectiveKind::kBroadcast, CollectiveKind::kAllReduce,     CollectiveKind::kReduce,
    CollectiveKind::kAllGather, CollectiveKind::kReduceScatter, CollectiveKind::kAllToAll,
    CollectiveKind::kBarrier};

class CollectiveKernel final : public AsyncKernel {
 public:
  CollectiveKernel(comm::CollectiveCall call, CollectiveRunner runner, bool is_sole_reader)
      : call_(std::move(call)), runner_(std::move(runner)), is_sole_reader_(is_sole_reader) {}

  uint32_t index() const { return call_.index; }

  void ComputeAsync(KernelContext& context, Done done) const override {
    const bool is_barrier = call_.kind == CollectiveKind::kBarrier;
    comm::CollectiveCall call = call_;
    // A lost peer may wake up and read what was exported to it, so that is never overwritten.
    if (is_sole_reader_ && context.input(0).is_exclusive() &&
        context.input(0).storage()->arena() == 0) {
      call.output = context.input(0);
    }
    if (!is_barrier) call.input = context.input(0);
    call.allocator = {std::shared_ptr<void>(), &context.allocator()};  // It lasts until `done`.
    runner_(context.step_id(), std::move(call),
            [&context, is_barrier, done = std::move(done)](absl::StatusOr<Tensor> result) mutable {
              if (result.ok()) {
                context.SetOutput(0, is_barrier ? context.input(0) : std::exchange(*result, {}));
              }
              done(result.status());
            });
  }

 private:
  comm::CollectiveCall call_;
  CollectiveRunner runner_;
  bool is_sole_reader_;
};

absl::StatusOr<comm::CollectiveCall> ReadCall(size_t kind, int ranks, const KernelSetup& setup) {
  const Attributes& attributes = setup.attributes();
  WEFT_ASSIGN_OR_RETURN(const CollectiveOp op,
                        CollectiveOp::Read(static_cast<CollectiveOp::Kind>(kind), attributes));
  if (op.root >= ranks) {
    return InvalidArgument("its root is rank ", op.root, ", but the last rank is ", ranks - 1);
  }
  WEFT_ASSIGN_OR_RETURN(const int64_t index, attributes.Get<int64_t>(kIndex));
  WEFT_ASSIGN_OR_RETURN(const int64_t count, attributes.Get<int64_t>(kCount));
  if (index < 0 || index >= int64_t{1} << 23) return InvalidArgument("its number is out of range");
  return comm::CollectiveCall{
      .kind = kKinds[kind],
      .reduction = op.reduction,
      .root = op.root,
      .index = static_cast<uint32_t>(index),
      // With the count, a model that has one more than another's fails, and does not wait there.
      .label = absl::StrCat("node ", setup.node_name(), ", collective ", index + 1, " of ", count),
  };
}

}  // namespace

void NumberCollectives(const Graph& model, std::span<Graph> stages) {
  std::map<std::string_view, int64_t> indices;
  for (const Node& node : model.nodes) {
    if (IsCollective(node)) indices.emplace(node.name, std::ssize(indices));
  }
  for (Graph& stage : stages) {
    for (Node& node : stage.nodes) {
      if (!IsCollective(node)) continue;
      node.attributes.Set(kIndex, indices.at(node.name));
      node.attributes.Set(kCount, int64_t{std::ssize(indices)});
    }
  }
}

void NumberNewCollectives(std::span<Graph> stages, std::atomic<int64_t>& next) {
  std::vector<Node*> nodes;
  for (Graph& stage : stages) {
    for (Node& node : stage.nodes) {
      if (IsCollective(node) && !node.attributes.Has(kIndex)) nodes.push_back(&node);
    }
  }
  int64_t index = next.fetch_add(std::ssize(nodes));
  const int64_t count = index + std::ssize(nodes);
  for (Node* node : nodes) {
    node->attributes.Set(kIndex, index++);
    node->attributes.Set(kCount, count);
  }
}

void RegisterCollectiveKernels(int ranks, const CollectiveRunner& runner,
                               KernelRegistry& registry) {
  for (size_t kind = 0; kind < kKinds.size(); ++kind) {
    registry.Register({
        .op = std::string(CollectiveOp::kNames[kind]),
        .domain = std::string(kCollectiveDomain),
        .create = [=](KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
          WEFT_ASSIGN_OR_RETURN(comm::CollectiveCall call, ReadCall(kind, ranks, setup));
          return std::make_unique<CollectiveKernel>(
              std::move(call), runner,
              kKinds[kind] == CollectiveKind::kAllReduce && setup.attributes().Has(kSoleReader));
        },
        .min_inputs = kKinds[kind] == CollectiveKind::kBarrier ? 0 : 1,
        .max_inputs = 1,
        .max_outputs = 1,
        .run_inline = true,
    });
  }
}

std::optional<uint32_t> CollectiveIndexOf(const Kernel& kernel) {
  const auto* collective = dynamic_cast<const CollectiveKernel*>(&kernel);
  return collective != nullptr ? std::optional(collective->index()) : std::nullopt;
}

}  // namespace weft::internal
