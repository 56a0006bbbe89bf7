#include "core/session/server/edge_kernels.h"

#include <utility>

#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/executor/step_state.h"
#include "core/graph/graph.h"

namespace weft::internal {
namespace {

struct EdgeEnd {
  std::shared_ptr<Edges> edges;
  uint64_t edge = 0;
  int stage = 0;  // At the other end.
  bool to_device = false;

  int rank() const { return edges->stage_ranks[stage]; }

  comm::Key KeyIn(const KernelContext& context) const {
    return {context.step_id(), EdgeKey(context.internal_step().lane, edge)};
  }
};

absl::StatusOr<EdgeEnd> ReadEdge(const std::shared_ptr<Edges>& edges, const KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t edge, setup.attributes().Get<int64_t>("edge"));
  WEFT_ASSIGN_OR_RETURN(const int64_t stage, setup.attributes().Get<int64_t>("stage"));
  if (stage < 0 || stage >= std::ssize(edges->stage_ranks) ||
      edges->stage_ranks[stage] == edges->group->rank()) {
    return InvalidArgument("there is no other stage ", stage);
  }
  edges->neighbours.try_emplace(static_cast<int>(stage));
  // The node is named after its value.
  const std::string end = absl::StrCat(setup.num_inputs() > 0 ? " to" : " from", " stage ", stage);
  edges->names[edge] = absl::StripSuffix(setup.node_name(), end);
  WEFT_ASSIGN_OR_RETURN(const int64_t to_device, setup.attributes().Get<int64_t>("to_device", 0));
  return EdgeEnd{edges, static_cast<uint64_t>(edge), static_cast<int>(stage), to_device != 0};
}

// Ends when the offer has left, so a stage can start its next step before the next stage has read.
class SendKernel final : public AsyncKernel {
 public:
  explicit SendKernel(EdgeEnd end) : end_(std::move(end)), traffic_(end_.edges->sent[end_.edge]) {
    end_.edges->neighbours[end_.stage].is_sent_to = true;
  }

  void ComputeAsync(KernelContext& context, Done done) const override {
    const Tensor& value = context.input(0);
    traffic_.tensors.fetch_add(1, std::memory_order_relaxed);
    traffic_.bytes.fetch_add(value.byte_size(), std::memory_order_relaxed);
    traffic_.from_device.store(value.device() != nullptr, std::memory_order_relaxed);
    end_.edges->group->Send(end_.rank(), end_.KeyIn(context), value, std::move(done));
  }

 private:
  EdgeEnd end_;
  Edges::Traffic& traffic_;
};

class RecvKernel final : public AsyncKernel {
 public:
  explicit RecvKernel(EdgeEnd end) : end_(std::move(end)) {}

  void ComputeAsync(KernelContext& context, Done done) const override {
    end_.edges->group->Recv(
        end_.rank(), end_.KeyIn(context),
        {.allocator = end_.edges->allocator, .adopt = !end_.to_device, .to_device = end_.to_device},
        [&context, done = std::move(done)](absl::StatusOr<Tensor> value) mutable {
          if (value.ok()) context.SetOutput(0, std::exchange(*value, Tensor()));
          done(value.status());
        });
  }

 private:
  EdgeEnd end_;
};

template <typename EdgeKernel>
KernelDef Define(std::string_view op, int inputs, const std::shared_ptr<Edges>& edges) {
  return {
      .op = std::string(op),
      .domain = std::string(kInternalDomain),
      .create = [edges](KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        WEFT_ASSIGN_OR_RETURN(EdgeEnd end, ReadEdge(edges, setup));
        return std::make_unique<EdgeKernel>(std::move(end));
      },
      .min_inputs = inputs,
      .max_inputs = inputs,
      .max_outputs = 1 - inputs,
      .since_opset = 0,
      .run_inline = true,
  };
}

}  // namespace

void RegisterEdgeKernels(const std::shared_ptr<Edges>& edges, KernelRegistry& registry) {
  registry.Register(Define<SendKernel>(kSendOp, 1, edges));
  registry.Register(Define<RecvKernel>(kRecvOp, 0, edges));
}

}  // namespace weft::internal
