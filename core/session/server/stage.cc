#include "core/session/server/stage.h"

#include <algorithm>
#include <climits>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/base/units.h"
#include "core/executor/evaluate.h"
#include "core/graph/graph_codec.h"
#include "core/graph/rewrite/optimize.h"
#include "core/session/collective_kernels.h"
#include "core/session/server/device_work.h"
#include "core/session/weight_transfer.h"

namespace weft::internal {
namespace {

class ChargedBlock final : public Storage {
 public:
  ChargedBlock(StorageRef block, MemoryPool::Reservation charge)
      : Storage(block->data(), block->size(), block->access(), block->arena(), block->device()),
        block_(std::move(block)),
        charge_(std::move(charge)) {}

  const Storage& underlying() const override { return block_->underlying(); }

 private:
  StorageRef block_;
  MemoryPool::Reservation charge_;
};

// Counts a transport's exportable memory against the worker's limit.
class ChargedAllocator final : public Allocator {
 public:
  ChargedAllocator(std::shared_ptr<Allocator> exportable, std::shared_ptr<MemoryPool> pool)
      : exportable_(std::move(exportable)), pool_(std::move(pool)) {}

  absl::StatusOr<StorageRef> Allocate(size_t size) override {
    WEFT_ASSIGN_OR_RETURN(StorageRef block, exportable_->Allocate(size));
    if (block->arena() == 0) return block;  // It fell back on the pool, which has counted it.
    WEFT_ASSIGN_OR_RETURN(MemoryPool::Reservation charge, pool_->Reserve(size));
    return StorageRef(new ChargedBlock(std::move(block), std::move(charge)));
  }

 private:
  std::shared_ptr<Allocator> exportable_;
  std::shared_ptr<MemoryPool> pool_;
};

absl::Status CheckRoom(std::string_view device, uint64_t weights, uint64_t activations,
                       uint64_t free) {
  if (weights <= free && activations <= free - weights) return absl::OkStatus();
  const auto exactly = [](uint64_t bytes) {
    return absl::StrCat(bytes, " bytes (", FormatBytes(bytes), ")");
  };
  return absl::ResourceExhaustedError(
      absl::StrCat(device, " needs ", exactly(weights + activations), " for the stage's weights",
                   activations > 0 ? " and activations" : "", ", but has ", exactly(free),
                   " free; free some of its memory, or cut the model into more stages"));
}

}  // namespace

absl::Status CheckWorkers(const comm::Group& group, const std::vector<int>& ranks) {
  if (std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end() &&
      std::ranges::binary_search(ranks, group.rank()) && ranks.front() >= 0 &&
      ranks.back() < group.size() - 1) {
    return absl::OkStatus();
  }
  return InvalidArgument("the request has a malformed list of workers");
}

absl::StatusOr<std::unique_ptr<StageLoader>> StageLoader::Prepare(
    WorkerResources& resources, std::shared_ptr<comm::Group> group, KernelRegistry kernels,
    const protocol::Prepare& request, protocol::Reply& reply) {
  if (request.stage_ranks_size() >= group->size()) {
    return InvalidArgument("the request has ", request.stage_ranks_size(), " stages for ",
                           group->size() - 1, " workers");
  }
  WEFT_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(request.graph()));
  std::unique_ptr<StageLoader> loader(new StageLoader(resources, std::move(graph)));
  for (const int rank : request.stage_ranks()) {
    if (rank < 0 || rank >= group->size() - 1) return InvalidArgument("there is no worker ", rank);
    loader->edges_->stage_ranks.push_back(rank);
  }
  loader->edges_->group = std::move(group);
  loader->edges_->allocator = resources.memory;
  loader->kernels_ = std::move(kernels);
  RegisterEdgeKernels(loader->edges_, loader->kernels_);
  if (const auto& replicas = request.replica_ranks(); !replicas.empty()) {
    WEFT_RETURN_IF_ERROR(loader->JoinReplicas({replicas.begin(), replicas.end()}));
  }
  WEFT_RETURN_IF_ERROR(CheckKernelsExist(loader->graph_, loader->kernels_));

  loader->footprint_ = {.host_bytes = loader->graph_.weight_bytes(),
                        .device_only = std::vector<bool>(loader->graph_.values.size())};
  if (request.use_device()) WEFT_RETURN_IF_ERROR(loader->UseDevice(request.optimize()));
  if (!loader->in_lockstep()) WEFT_RETURN_IF_ERROR(loader->Reserve(/*activation_bytes=*/0));
  WEFT_RETURN_IF_ERROR(loader->LocateWeights(request, reply));
  return loader;
}

absl::Status StageLoader::JoinReplicas(std::vector<int> replicas) {
  const std::shared_ptr<comm::Group>& group = edges_->group;
  WEFT_RETURN_IF_ERROR(CheckWorkers(*group, replicas));
  // The replicas share each step, which the client aborts on them all if it fails on one.
  const auto run = [group, replicas](uint64_t step, comm::CollectiveCall call,
                                     comm::RecvCallback done) {
    call.ranks = replicas;
    call.step = step;
    comm::RunCollective(group, std::move(call), std::move(done));
  };
  RegisterCollectiveKernels(static_cast<int>(replicas.size()), run, kernels_);
  broadcast_.emplace(group, std::move(replicas));
  return absl::OkStatus();
}

absl::Status StageLoader::UseDevice(bool optimize) {
  if (resources_.device == nullptr) return absl::FailedPreconditionError("it has no GPU");
  stage_.device = resources_.device;
  RegisterCopyKernels(stage_.device, kernels_);
  const KernelCatalog kernels = CatalogOf(kernels_);
  footprint_ = ForecastFootprint(graph_, *resources_.device_plugin,
                                 {.collectives_on_device = in_lockstep(),
                                  .folding = optimize ? &kernels : nullptr,
                                  .kernels = &kernels});
  return absl::OkStatus();
}

absl::Status StageLoader::Reserve(uint64_t activation_bytes) {
  MemoryPool& memory = *resources_.memory;
  if (stage_.device != nullptr) {
    const std::string& name = stage_.device->info().name;
    absl::Status health = stage_.device->status();
    const absl::StatusOr<Device::Usage> usage = stage_.device->usage();
    health.Update(usage.status());
    WEFT_RETURN_IF_ERROR(Annotate(health, name + " cannot be used"));
    WEFT_RETURN_IF_ERROR(CheckRoom(name, footprint_.device_bytes,
                                   std::exchange(activation_bytes, 0), usage->free_bytes));
  }
  if (in_lockstep() && memory.limit() != 0) {
    WEFT_RETURN_IF_ERROR(CheckRoom("cpu", footprint_.host_bytes, activation_bytes,
                                   memory.limit() - memory.stats().bytes_in_use));
  }
  absl::StatusOr<MemoryPool::Reservation> weights = memory.Reserve(footprint_.host_bytes);
  if (!weights.ok()) return Annotate(weights.status(), "the stage's weights do not fit");
  stage_.weights = *std::move(weights);
  is_reserved_ = true;
  return absl::OkStatus();
}

absl::Status StageLoader::LocateWeights(const protocol::Prepare& request, protocol::Reply& reply) {
  struct LocalFile {
    std::string path;
    uint64_t size = 0;
    bool is_original = false;
  };
  std::map<std::string, LocalFile> local_files;  // By the client's path.
  for (const protocol::FileIdentity& wanted : request.files()) {
    if (wanted.path().size() >= PATH_MAX) continue;  // Each of its endings would be tried.
    if (const std::optional<File> file = resources_.roots.Find(wanted.path(), wanted.size())) {
      local_files[wanted.path()] = {file->path(), file->size(), StampOf(*file) == wanted.stamp()};
    }
  }

  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    std::optional<Weight>& weight = graph_.values[id].weight;
    if (!weight || weight->tensor() != nullptr) continue;
    auto* location = std::get_if<FileLocation>(&weight->data);
    const auto local = location != nullptr ? local_files.find(location->path) : local_files.end();
    if (local == local_files.end()) {
      weight->data = std::monostate();  // No path of the client's survives unchecked.
      reply.add_absent_values(id);
      continue;
    }
    const uint64_t size = local->second.size;
    if (location->offset > size || weight->byte_size() > size - location->offset) {
      return InvalidArgument("weight \"", graph_.values[id].name, "\" lies beyond the end of ",
                             location->path);
    }
    location->path = local->second.path;
    if (!local->second.is_original) {
      WEFT_ASSIGN_OR_RETURN((*reply.mutable_checksums())[id], ChecksumOf(*weight));
    }
  }
  return absl::OkStatus();
}

Future<> StageLoader::Vote(uint64_t operation, const protocol::Vote& request) {
  if (!broadcast_) return Future<>(InvalidArgument("the stage has no replicas to vote with"));
  absl::Status ready = Reserve(request.activation_bytes());
  if (ready.ok()) ready = broadcast_->Allocate(graph_, footprint_.device_only);
  return broadcast_->Vote(operation, std::move(ready));
}

Future<> StageLoader::ShareWeights(uint64_t operation) {
  if (!broadcast_) return Future<>(absl::OkStatus());
  return broadcast_->Start(operation, graph_, resources_.loader);
}

Future<> StageLoader::ReceiveWeights(uint64_t operation, const protocol::Compile& request) {
  if (!is_reserved_) return Future<>(InvalidArgument("the stage's replicas have not voted"));
  // Allocate for all of them before receiving any.
  std::vector<Weight> pieces;
  for (const ValueId id : request.streamed_values()) {
    if (id < 0 || id >= std::ssize(graph_.values) || !graph_.values[id].weight ||
        graph_.values[id].weight->tensor() != nullptr) {
      return Future<>(InvalidArgument("value ", id, " is not a weight that can be streamed"));
    }
    Weight& weight = *graph_.values[id].weight;
    absl::StatusOr<Tensor> tensor = Tensor::Allocate(weight.dtype, weight.shape);
    if (!tensor.ok()) return Future<>(tensor.status());
    weight.data = *std::move(tensor);
    bytes_streamed_ += weight.byte_size();
    for (Weight& piece : PiecesOf(weight)) pieces.push_back(std::move(piece));
  }

  comm::Group& group = *edges_->group;
  std::vector<Future<>> arrivals;
  for (const Weight& piece : pieces) {
    const comm::Key key{operation, arrivals.size()};
    Promise<> arrived;
    arrivals.push_back(arrived.future());
    group.Recv(group.size() - 1, key, {.destination = *piece.tensor()},
               [arrived = std::move(arrived)](const absl::StatusOr<Tensor>& result) mutable {
                 arrived.Set(result.status());
               });
  }
  return AllOf(std::move(arrivals));
}

absl::Status StageLoader::MakeProgram(bool optimize, const Cancellation& cancellation,
                                      protocol::Reply& reply) {
  const ScopedTeam team(&resources_.compute);
  const KernelCatalog kernels = CatalogOf(kernels_);
  if (stage_.device == nullptr) {
    if (optimize) WEFT_RETURN_IF_ERROR(Optimize(graph_, kernels));
  } else {
    const DevicePlugin& plugin = *resources_.device_plugin;
    if (optimize) WEFT_RETURN_IF_ERROR(OptimizeForDevice(graph_, kernels, plugin));
    *reply.mutable_placement() =
        Describe(PlaceOnDevice(graph_, plugin,
                               {.collectives_on_device = in_lockstep(), .kernels = &kernels}),
                 *stage_.device);
    WEFT_RETURN_IF_ERROR(MoveWeights(graph_, *stage_.device, cancellation));
  }
  for (const ValueId id : graph_.outputs) stage_.output_names.push_back(graph_.values[id].name);
  WEFT_ASSIGN_OR_RETURN(stage_.program, Program::Compile(std::move(graph_), kernels_, cancellation,
                                                         resources_.device_kernels));
  return absl::OkStatus();
}

Future<> StageLoader::Compile(bool optimize, const Cancellation& cancellation,
                              protocol::Reply& reply) {
  const absl::Status made = MakeProgram(optimize, cancellation, reply);
  if (!made.ok()) return Future<>(made);
  std::vector<Future<>> connections;
  for (const auto& [stage, neighbour] : edges_->neighbours) {
    Promise<> connected;
    connections.push_back(connected.future());
    edges_->group->Connect(edges_->stage_ranks[stage], std::move(connected));
  }
  return AllOf(std::move(connections));
}

std::shared_ptr<const Stage> StageLoader::Finish() {
  stage_.export_allocators.resize(edges_->stage_ranks.size());
  for (const auto& [stage, neighbour] : edges_->neighbours) {
    if (!neighbour.is_sent_to) continue;
    const std::shared_ptr<MemoryPool>& pool = resources_.memory;
    if (auto exportable = edges_->group->ExportAllocator(edges_->stage_ranks[stage], pool)) {
      stage_.export_allocators[stage] =
          std::make_shared<ChargedAllocator>(std::move(exportable), pool);
    }
  }
  stage_.edges = std::move(edges_);
  return std::make_shared<const Stage>(std::move(stage_));
}

}  // namespace weft::internal
