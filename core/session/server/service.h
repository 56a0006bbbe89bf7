#ifndef CORE_SESSION_SERVER_SERVICE_H_
#define CORE_SESSION_SERVER_SERVICE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/comm/group.h"
#include "core/session/diagnosis/activity.h"
#include "core/session/hosted_service.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/quota.h"
#include "core/session/server/resources.h"
#include "core/session/server/snapshot.h"
#include "core/session/server/stage.h"
#include "core/session/tracing/recorder.h"

namespace weft::internal {

// A worker's side of one client's Group: it carries out the client's requests, and owns the stages,
// buffers and hosted services that they leave here. All of those go when the Group ends.
//
// Requests arrive on a polling thread, in order. Each is started there, and none waits there.
class Service final : public comm::GroupHandler, public std::enable_shared_from_this<Service> {
 public:
  // The service lives until its last request has ended, and holds `lease` for that long.
  // `resources` must last until the lease is let go.
  Service(std::shared_ptr<comm::Group> group, WorkerResources& resources,
          const ServiceFactories& hosted, std::shared_ptr<void> lease);
  ~Service() override;

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override;

  // These may be called from any thread, and wait for none.
  ClientSnapshot Snapshot();
  std::vector<ClientSnapshot::Peer> Peers() const;
  // Asks the client to start no more steps, and dismisses it when it says that it has finished. The
  // client decides, as it alone knows which parts of a step are yet to come, here or elsewhere.
  void Drain();
  // Ends the Group, because the worker is shutting down.
  void Dismiss();

 private:
  using Clock = std::chrono::steady_clock;

  // What a buffer holds if its operation fails. The client has the cause from that operation.
  static constexpr std::string_view kNeverFilled =
      "the operation that was to fill the buffer has failed";
  static constexpr std::string_view kNotLoaded = "the model is not loaded";

  // One request, from its arrival to its final reply.
  struct Task {
    std::shared_ptr<Service> service;
    protocol::Request request;
    protocol::Reply reply;
    Cancellation cancellation;  // Shared by the requests of one operation.
    size_t bytes = 0;           // Of the request, as it came.
    Clock::time_point arrival;
  };
  using TaskPtr = std::shared_ptr<Task>;

  // One that has failed is kept until it is retired, so that its later requests fail too.
  struct Operation {
    Cancellation cancellation;
    int tasks = 0;
    int runs = 0;  // Among the tasks.
    // Of the task that came when there was none.
    Clock::time_point arrival;
    protocol::Request::KindCase kind = protocol::Request::KIND_NOT_SET;
  };

  struct StageRun;
  using Runs = std::vector<std::shared_ptr<StageRun>>;

  int client() const { return group_->size() - 1; }

  // Requests, in service.cc.
  // Sets `admission` to an error if the request is past one of the limits.
  TaskPtr Begin(protocol::Request request, size_t bytes, absl::Status& admission);
  // After an OK, the task ends by itself.
  absl::Status Start(const TaskPtr& task);
  void End(Task& task, const absl::Status& status);
  void Reply(uint64_t operation, protocol::Reply& reply, const absl::Status& status);
  void Abort(const protocol::Abort& request);
  void RetireBelow(uint64_t operation);
  void Tell(const protocol::ServiceMessage& message);
  void Introduce(const protocol::Introduction& introduction);
  absl::StatusOr<HostedService*> FindHosted(const std::string& name) const;
  absl::Status CheckPeer(int rank) const;

  // Stages, in service_stages.cc.
  absl::Status Prepare(Task& task);
  void Vote(const TaskPtr& task);
  absl::Status FormTeam(const TaskPtr& task);
  void Compile(const TaskPtr& task);
  void Install(const TaskPtr& task, const std::shared_ptr<StageLoader>& loader);
  // Runs `next` on the loader's thread once `awaited` has succeeded. If it fails, ends the task.
  void Continue(const TaskPtr& task, const Future<>& awaited, absl::AnyInvocable<void()> next);
  void Unload(uint64_t program);
  // For the loader's thread, as it may wait for the GPU.
  void Trim() const;
  absl::StatusOr<std::shared_ptr<const Stage>> FindStage(uint64_t program);

  // Buffers, in service_buffers.cc. One exists from the request that will fill it, so later
  // requests can always name it.
  static void DescribeBuffer(uint64_t buffer, const Tensor& value, protocol::Reply& reply);
  Promise<Tensor> AddBuffer(uint64_t id);
  Future<Tensor> FindBuffer(uint64_t id);
  void Free(uint64_t id);
  absl::Status Store(const TaskPtr& task);
  absl::Status Forward(const TaskPtr& task);
  absl::Status Slice(const TaskPtr& task);
  // What fills a new buffer and ends the task.
  absl::AnyInvocable<void(const absl::StatusOr<Tensor>&)> Filler(const TaskPtr& task, uint64_t id);
  // The buffer's value, or the task's cancellation if that comes first.
  Future<Tensor> AwaitBuffer(const TaskPtr& task, uint64_t id);

  // Steps, in service_steps.cc.
  absl::Status Run(const TaskPtr& task);
  std::vector<Future<>> TakeTurn(StageRun& run);
  void Launch(const std::shared_ptr<StageRun>& run);
  Future<Tensor> Receive(StageRun& run, int input);
  void Finish(StageRun& run, const absl::Status& status);

  // In service_inquiries.cc.
  // Finds the run's stage, and shows the run to those who ask from then on.
  absl::Status Track(const std::shared_ptr<StageRun>& run);
  Runs LiveRuns();
  // What `runs` are doing. `waits` are those of their operations.
  static Activity ActivityOf(const Runs& runs, std::vector<comm::Wait> waits);
  std::string StateOf(protocol::Request::KindCase kind, const Runs& runs,
                      std::vector<comm::Wait> waits) const;
  void Answer(const protocol::Inquiry& inquiry);

  // In service_report.cc.
  absl::Status Report(Task& task);

  // In service_tracing.cc.
  void Trace(const TaskPtr& task);
  void NameTensors(const StageRun& run);

  const std::shared_ptr<void> lease_;  // First, so that it is let go last.
  const std::shared_ptr<tracing::Recorder> recorder_ = std::make_shared<tracing::Recorder>();
  const std::shared_ptr<comm::Group> group_;
  WorkerResources& resources_;
  const Clock::time_point start_ = Clock::now();
  std::map<std::string, std::unique_ptr<HostedService>> hosted_;  // Constant.
  uint64_t retired_below_ = 0;                                    // Used by OnMessage alone.
  std::set<uint64_t> aborted_;  // Likewise: aborts of operations that had ended here.
  std::atomic<uint64_t> steps_finished_ = 0;

  // Used by the loader's thread alone.
  std::map<uint64_t, std::unique_ptr<StageLoader>> loading_;
  uint64_t weight_bytes_streamed_ = 0;

  std::mutex mutex_;
  std::map<uint64_t, Operation> operations_;
  std::map<uint64_t, std::shared_ptr<const Stage>> stages_;
  std::map<uint64_t, Future<Tensor>> buffers_;
  absl::flat_hash_map<uint64_t, Future<>> named_runs_;  // Those that have yet to end.
  std::vector<std::weak_ptr<StageRun>> runs_;           // Oldest first, and some have ended.
  uint64_t client_id_ = 0;
  std::string client_name_;
  Quota quota_{resources_.limits};
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_SERVICE_H_
