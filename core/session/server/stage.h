#ifndef CORE_SESSION_SERVER_STAGE_H_
#define CORE_SESSION_SERVER_STAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/future.h"
#include "core/comm/group.h"
#include "core/executor/program.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/device_stage.h"
#include "core/session/server/edge_kernels.h"
#include "core/session/server/parameters.h"
#include "core/session/server/resources.h"

namespace weft::internal {

// One stage of a model, loaded on this worker. Immutable.
struct Stage {
  MemoryPool::Reservation weights;
  std::shared_ptr<const Program> program;
  std::vector<std::string> output_names;
  std::shared_ptr<const Edges> edges;
  std::vector<std::shared_ptr<Allocator>> export_allocators;  // By stage; entries may be null.
  std::shared_ptr<Device> device;                             // Null if it runs on the CPU alone.
};

// OK if `ranks` are workers of `group` in ascending order, and this one is among them.
absl::Status CheckWorkers(const comm::Group& group, const std::vector<int>& ranks);

// Takes a stage from its description to a Stage. Its steps are slow, and run in the order below on
// the loader's thread.
class StageLoader {
 public:
  // Decodes the graph, reserves memory for its weights, and looks for their files. `reply` tells
  // the client which weights it may have to stream.
  static absl::StatusOr<std::unique_ptr<StageLoader>> Prepare(WorkerResources& resources,
                                                              std::shared_ptr<comm::Group> group,
                                                              KernelRegistry kernels,
                                                              const protocol::Prepare& request,
                                                              protocol::Reply& reply);

  // For replicas in lockstep. Allocates for their broadcast, and fails unless all workers could.
  Future<> Vote(uint64_t operation, const protocol::Vote& request);

  // Starts receiving the weights that the client streams under `operation`.
  Future<> ReceiveWeights(uint64_t operation, const protocol::Compile& request);
  uint64_t bytes_streamed() const { return bytes_streamed_; }

  // Starts the broadcast of the first replica's weights, if the replicas are in lockstep.
  Future<> ShareWeights(uint64_t operation);

  // Makes the kernels. The future is ready when the stage's neighbours are connected. `reply` tells
  // the client what runs on the GPU.
  Future<> Compile(bool optimize, const Cancellation& cancellation, protocol::Reply& reply);

  std::shared_ptr<const Stage> Finish();

 private:
  StageLoader(WorkerResources& resources, Graph graph)
      : resources_(resources), graph_(std::move(graph)) {}

  absl::Status LocateWeights(const protocol::Prepare& request, protocol::Reply& reply);
  bool in_lockstep() const { return broadcast_.has_value(); }
  absl::Status JoinReplicas(std::vector<int> replicas);
  absl::Status UseDevice(bool optimize);
  absl::Status Reserve(uint64_t activation_bytes);
  absl::Status MakeProgram(bool optimize, const Cancellation& cancellation, protocol::Reply& reply);

  WorkerResources& resources_;
  Graph graph_;
  KernelRegistry kernels_;
  std::shared_ptr<Edges> edges_ = std::make_shared<Edges>();
  Stage stage_;
  Footprint footprint_;
  std::optional<ParameterBroadcast> broadcast_;  // Set if the replicas are in lockstep.
  bool is_reserved_ = false;                     // Its weights count against the memory limit.
  uint64_t bytes_streamed_ = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_STAGE_H_
