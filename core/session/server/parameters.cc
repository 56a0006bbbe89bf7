#include "core/session/server/parameters.h"

#include <numeric>

#include "core/base/status.h"
#include "core/comm/collectives/collectives.h"
#include "core/tensor/device_copy.h"

namespace weft::internal {
namespace {

// One tensor at a time, which bounds the memory that staging takes.
struct Relay {
  static void Continue(std::unique_ptr<Relay> relay) {
    if (relay->call.index == relay->tensors.size()) return End(std::move(relay), absl::OkStatus());
    comm::CollectiveCall call = relay->call;
    call.output = call.input = std::move(relay->tensors[relay->call.index++]);
    const std::shared_ptr<comm::Group> group = relay->group;
    comm::RunCollective(
        group, std::move(call),
        [relay = std::move(relay)](const absl::StatusOr<Tensor>& result) mutable {
          ThreadPool& pool = *relay->pool;
          pool.Schedule([relay = std::move(relay), sent = result.status()]() mutable {
            sent.ok() ? Continue(std::move(relay)) : End(std::move(relay), sent);
          });
        });
  }

  static void End(std::unique_ptr<Relay> relay, const absl::Status& status) {
    relay->tensors.clear();
    relay->done.Set(Annotate(status, "broadcasting the parameters"));
  }

  std::shared_ptr<comm::Group> group;
  comm::CollectiveCall call;
  std::vector<Tensor> tensors;
  ThreadPool* pool;
  Promise<> done;
};

}  // namespace

absl::Status ParameterBroadcast::Allocate(const Graph& graph, const std::vector<bool>& on_device) {
  std::map<ValueId, Tensor> destinations;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const std::optional<Weight>& weight = graph.values[id].weight;
    // The small ones came with the graph.
    if (!weight || weight->byte_size() <= Weight::kSmallBytes) continue;
    Tensor& destination = destinations[id];
    if (is_first() && !on_device[id]) continue;
    Allocator& allocator = on_device[id] ? *group_->device() : SystemAllocator();
    WEFT_ASSIGN_OR_RETURN(destination, Tensor::Allocate(weight->dtype, weight->shape, allocator));
  }
  destinations_ = std::move(destinations);
  return absl::OkStatus();
}

Future<> ParameterBroadcast::Vote(uint64_t operation, absl::Status ready) const {
  // A barrier has no tensor, so it needs nothing of a GPU that may be full or broken.
  comm::CollectiveCall call{
      .kind = comm::CollectiveKind::kBarrier,
      .ranks = std::vector<int>(group_->size() - 1),
      .step = operation,
      .refusal = std::move(ready),
  };
  std::iota(call.ranks.begin(), call.ranks.end(), 0);
  Promise<> promise;
  Future<> outcome = promise.future();
  comm::RunCollective(group_, std::move(call),
                      [promise = std::move(promise)](const absl::StatusOr<Tensor>& result) mutable {
                        promise.Set(Annotate(result.status(), "the parameters were not broadcast"));
                      });
  return outcome;
}

absl::StatusOr<std::vector<Tensor>> ParameterBroadcast::TakeTensors(Graph& graph) {
  std::vector<Tensor> tensors;
  for (const auto& [id, destination] : std::exchange(destinations_, {})) {
    Weight& weight = *graph.values[id].weight;
    if (!destination) {
      WEFT_ASSIGN_OR_RETURN(tensors.emplace_back(), weight.Load());
      continue;
    }
    if (is_first()) {
      WEFT_ASSIGN_OR_RETURN(const Tensor source, weight.Load());
      Promise<Tensor> promise;
      const Future<Tensor> copied = promise.future();
      CopyAcross(source, destination, std::move(promise));
      WEFT_RETURN_IF_ERROR(copied.Await().status());
    }
    weight.data = tensors.emplace_back(destination);
  }
  return tensors;
}

Future<> ParameterBroadcast::Start(uint64_t operation, Graph& graph, ThreadPool& pool) {
  absl::StatusOr<std::vector<Tensor>> tensors = TakeTensors(graph);
  if (!tensors.ok() || replicas_.size() == 1) return Future<>(tensors.status());
  auto relay = std::make_unique<Relay>(
      group_,
      comm::CollectiveCall{
          .kind = comm::CollectiveKind::kBroadcast, .ranks = replicas_, .step = operation},
      *std::move(tensors), &pool, Promise<>());
  Future<> done = relay->done.future();
  Relay::Continue(std::move(relay));
  return done;
}

}  // namespace weft::internal
