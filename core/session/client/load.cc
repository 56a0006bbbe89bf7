#include "core/session/client/load.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/graph_codec.h"
#include "core/session/progress/load_progress.h"
#include "core/session/weight_transfer.h"

namespace weft::internal {
namespace {

std::set<std::string> WeightFilesOf(const Graph& stage) {
  std::set<std::string> paths;
  for (const Value& value : stage.values) {
    const auto* location = value.weight ? std::get_if<FileLocation>(&value.weight->data) : nullptr;
    if (location != nullptr) paths.insert(location->path);
  }
  return paths;
}

absl::StatusOr<protocol::Request> DescribeStage(uint64_t program, const Graph& stage) {
  protocol::Request request;
  protocol::Prepare& prepare = *request.mutable_prepare();
  prepare.set_program(program);
  prepare.set_graph(EncodeGraph(stage));
  // Sending it would end the Group. The rest of the request is far smaller than the margin.
  if (constexpr size_t kLimit = comm::Group::kMaxPostSize - (16 * kMiB);
      prepare.graph().size() > kLimit) {
    return InvalidArgument("a stage takes ", FormatBytes(prepare.graph().size()),
                           " besides its large weights, and the limit is ", FormatBytes(kLimit),
                           "; cut the model into more stages");
  }
  for (const std::string& path : WeightFilesOf(stage)) {
    WEFT_ASSIGN_OR_RETURN(const File file, File::Open(path));
    protocol::FileIdentity& identity = *prepare.add_files();
    identity.set_path(path);
    identity.set_size(file.size());
    identity.set_stamp(StampOf(file));
  }
  return request;
}

uint64_t WeightBytesOf(const Graph& stage) {
  uint64_t bytes = 0;
  for (const Value& value : stage.values) bytes += value.weight ? value.weight->byte_size() : 0;
  return bytes;
}

// One that nobody reads, if this thread is not watched.
std::shared_ptr<LoadProgress> CurrentProgress() {
  std::shared_ptr<LoadProgress> watched = LoadWatch::Current();
  return watched != nullptr ? watched : std::make_shared<LoadProgress>();
}

absl::StatusOr<const Weight*> FindWeight(const Graph& stage, ValueId id) {
  if (id >= 0 && id < std::ssize(stage.values) && stage.values[id].weight) {
    return &*stage.values[id].weight;
  }
  return absl::InternalError(absl::StrCat("a worker named value ", id, ", which is no weight"));
}

absl::StatusOr<uint64_t> BytesToCompare(const Graph& stage, const protocol::Reply& reply) {
  uint64_t bytes = 0;
  for (const auto& [id, checksum] : reply.checksums()) {
    WEFT_ASSIGN_OR_RETURN(const Weight* weight, FindWeight(stage, id));
    bytes += weight->byte_size();
  }
  return bytes;
}

absl::StatusOr<std::set<ValueId>> WeightsToStream(const Graph& stage, const protocol::Reply& reply,
                                                  LoadProgress& progress) {
  std::set<ValueId> ids;
  for (const ValueId id : reply.absent_values()) {
    WEFT_RETURN_IF_ERROR(FindWeight(stage, id).status());
    ids.insert(id);
  }
  for (const auto& [id, theirs] : reply.checksums()) {
    WEFT_ASSIGN_OR_RETURN(const Weight* original, FindWeight(stage, id));
    WEFT_ASSIGN_OR_RETURN(const uint32_t ours, ChecksumOf(*original));
    if (ours != theirs) ids.insert(id);
    progress.compared.done += original->byte_size();
  }
  for (const ValueId id : ids) progress.streamed.total += stage.values[id].weight->byte_size();
  return ids;
}

// Offers run gigabytes ahead of the bytes themselves, so only a piece's release shows progress.
Tensor CountedOnRelease(const Tensor& piece, std::shared_ptr<LoadProgress> progress) {
  return Tensor(piece.dtype(), piece.shape(),
                WrapStorage(piece.data(), piece.byte_size(), Storage::Access::kReadOnly,
                            [piece, progress = std::move(progress)] {
                              progress->streamed.done += piece.byte_size();
                            }));
}

// A piece is mapped as it is offered, and unmapped when the worker releases it.
absl::Status Stream(Epoch::Operation& operation, int worker, const Graph& stage,
                    const std::set<ValueId>& ids, const std::shared_ptr<LoadProgress>& progress) {
  uint64_t key = 0;
  for (const ValueId id : ids) {
    for (const Weight& piece : PiecesOf(*stage.values[id].weight)) {
      WEFT_ASSIGN_OR_RETURN(Tensor bytes, piece.Load());
      bytes = CountedOnRelease(bytes, progress);
      WEFT_RETURN_IF_ERROR(operation.Send(worker, key++, std::move(bytes)).Await());
    }
  }
  return absl::OkStatus();
}

void ReadPlacement(const protocol::Placement& placement, Plan::Stage& stage) {
  stage.device = placement.device();
  for (const protocol::Placement::HostNode& node : placement.host_nodes()) {
    stage.host_nodes.push_back({node.name(), node.op(), node.is_shape_arithmetic()});
  }
  for (const protocol::Placement::Copy& copy : placement.copies()) {
    stage.copies.push_back({copy.value(), copy.to_device()});
  }
}

}  // namespace

absl::StatusOr<Epoch::Operation> ModelLoader::Begin() const {
  return epoch_.Begin({.description = "loading the model", .timeout = options_.timeout});
}

absl::StatusOr<Replies> ModelLoader::SendStages() const {
  std::vector<protocol::Request> requests;
  std::set<std::string> folders;
  for (const Graph& stage : parts_.stages) {
    WEFT_ASSIGN_OR_RETURN(requests.emplace_back(), DescribeStage(options_.program, stage));
    for (const auto& file : requests.back().prepare().files()) {
      folders.insert(ParentFolder(file.path()));
    }
  }
  for (const std::string& folder : folders) WEFT_RETURN_IF_ERROR(cluster_.AllowModelRoot(folder));

  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, Begin());
  for (int worker = 0; worker < cluster_.size(); ++worker) {
    const int stage = worker % stage_count();
    protocol::Request request = requests[stage];
    protocol::Prepare& prepare = *request.mutable_prepare();
    for (int i = 0; i < stage_count(); ++i) prepare.add_stage_ranks(worker - stage + i);
    for (int rank = stage; in_lockstep() && rank < cluster_.size(); rank += stage_count()) {
      prepare.add_replica_ranks(rank);
    }
    if (is_follower(worker)) prepare.clear_files();
    prepare.set_use_device(std::ranges::binary_search(options_.devices, worker));
    prepare.set_optimize(options_.optimize);
    operation.Request(worker, std::move(request));
  }
  return operation.Seal().Await();
}

absl::Status ModelLoader::Vote() const {
  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, Begin());
  for (int worker = 0; worker < cluster_.size(); ++worker) {
    protocol::Request request;
    request.mutable_vote()->set_program(options_.program);
    request.mutable_vote()->set_activation_bytes(
        parts_.plan.stages[worker % stage_count()].activation_bytes);
    operation.Request(worker, std::move(request));
  }
  return operation.Seal().Await().status();
}

// An operation of its own, so that nothing can make one worker fail before it has joined.
absl::Status ModelLoader::FormDeviceTeam() const {
  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, Begin());
  protocol::Request request;
  request.mutable_form_team()->mutable_ranks()->Add(options_.devices.begin(),
                                                    options_.devices.end());
  for (const int worker : options_.devices) operation.Request(worker, request);
  return operation.Seal().Await().status();
}

absl::StatusOr<Replies> ModelLoader::Prepare() const {
  const std::shared_ptr<LoadProgress> progress = CurrentProgress();
  for (int worker = 0; worker < cluster_.size(); ++worker) {
    progress->weights += WeightBytesOf(parts_.stages[worker % stage_count()]);
  }
  WEFT_ASSIGN_OR_RETURN(Replies prepared, SendStages());
  if (in_lockstep()) WEFT_RETURN_IF_ERROR(Vote());
  return prepared;
}

absl::StatusOr<Plan> ModelLoader::Compile(const Replies& prepared) const {
  const auto stage_of = [&](int worker) -> auto& { return parts_.stages[worker % stage_count()]; };
  const std::shared_ptr<LoadProgress> progress = CurrentProgress();
  for (const auto& [worker, reply] : *prepared) {
    if (is_follower(worker)) continue;
    WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, BytesToCompare(stage_of(worker), reply));
    progress->compared.total += bytes;
  }
  std::vector<std::set<ValueId>> streamed(cluster_.size());
  for (const auto& [worker, reply] : *prepared) {
    if (is_follower(worker)) continue;
    WEFT_ASSIGN_OR_RETURN(streamed[worker], WeightsToStream(stage_of(worker), reply, *progress));
  }
  if (options_.devices.size() > 1) WEFT_RETURN_IF_ERROR(FormDeviceTeam());

  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, Begin());
  for (int worker = 0; worker < cluster_.size(); ++worker) {
    protocol::Request request;
    protocol::Compile& compile = *request.mutable_compile();
    compile.set_program(options_.program);
    compile.set_optimize(options_.optimize);
    compile.mutable_streamed_values()->Add(streamed[worker].begin(), streamed[worker].end());
    operation.Request(worker, std::move(request));
  }
  for (int worker = 0; worker < cluster_.size(); ++worker) {
    absl::Status sent = Stream(operation, worker, stage_of(worker), streamed[worker], progress);
    if (sent.ok()) continue;
    operation.Fail(std::move(sent));
    break;
  }
  WEFT_ASSIGN_OR_RETURN(const Replies compiled, operation.Seal().Await());
  Plan plan = parts_.plan;
  for (const auto& [worker, reply] : *compiled) {
    if (worker < stage_count() && reply.has_placement()) {
      ReadPlacement(reply.placement(), plan.stages[worker]);
    }
  }
  return plan;
}

}  // namespace weft::internal
