#ifndef CORE_SESSION_CLIENT_DISPATCH_H_
#define CORE_SESSION_CLIENT_DISPATCH_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/session/client/deployment.h"
#include "core/session/client/remote_value.h"

namespace weft::internal {

// How one worker runs one stage.
struct RunSpec {
  // Sends and Recvs meet within a lane, so each use of a program in a Dispatch needs its own. That
  // does not hold for collectives: a worker may run each only once in a Dispatch.
  uint32_t lane = 0;
  // The hosted service that gives the step's kernels their state, and what it makes that from.
  std::string_view service;
  std::string context;
  // From Epoch::NewName, if a later run is to wait for this one. Several workers may share a name.
  uint64_t name = 0;
  // The run, with its receives, starts once these have ended on its worker. They must have been
  // dispatched before it. If one is another Dispatch's, see DependOn.
  std::vector<uint64_t> after;
};

using NamedBuffers = std::map<std::string, Buffer>;

// Runs of loaded programs, sent without waiting for any, that succeed or fail as one: the first
// error stops them all. Together they count as one step in flight. Not thread-safe.
class Dispatch {
 public:
  // `description` names it in errors, as in "step 41". For `is_sequel`, see Epoch::Options.
  static absl::StatusOr<Dispatch> Begin(const Deployment& deployment, std::string description,
                                        const RunOptions& options, bool is_sequel = false);

  uint64_t id() const { return operation_.id(); }

  // Runs the worker's stage. `feeds` must have its inputs, and may have more. Its Buffers, which
  // may be outputs of this Dispatch, must have passed CheckBuffer.
  NamedBuffers RunStage(const LoadedProgram& program, int worker, const Feeds& feeds,
                        const RunSpec& spec = {});
  // Runs each of a replica's stages that is not empty.
  NamedBuffers Run(const LoadedProgram& program, int replica, const Feeds& feeds,
                   const RunSpec& spec = {});

  // Copies a Buffer to this process. The tensor counts only if the Dispatch succeeds.
  Future<Tensor> Fetch(const Buffer& buffer);

  // It then fails if `other` does, and succeeds only after it.
  void DependOn(const Future<>& other) { operation_.DependOn(other, ""); }
  // The same for the step that makes `buffer`, which an error calls `input`. Feeding it implies
  // this.
  void DependOn(const Buffer& buffer, const std::string& input);

  // The same as Seal's result, for use before that.
  const Future<>& result() const { return producer_.status; }

  // Says that nothing more follows, as destroying it does. Its Buffers are ready with the result.
  Future<> Seal();

 private:
  Dispatch(Epoch::Operation operation, RemoteValue::Producer producer)
      : producer_(std::move(producer)), operation_(std::move(operation)) {}

  protocol::Run::Feed Route(const std::string& input, const Feeds::mapped_type& value, int worker);

  RemoteValue::Producer producer_;  // First, as the cluster must outlive the operation.
  Epoch::Operation operation_;
  uint64_t keys_used_ = 0;
  absl::flat_hash_set<uint64_t> known_buffers_;  // Its own, and those that it depends on.
};

// OK if the deployment's programs may be fed `buffer`. The error calls it `what`.
absl::Status CheckBuffer(const Deployment& deployment, const Buffer& buffer, std::string_view what);

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_DISPATCH_H_
