#include "core/session/client/cluster_state.h"

#include <thread>
#include <utility>

#include "core/base/status.h"
#include "core/base/wait_hook.h"
#include "core/session/access.h"
#include "core/session/patience.h"

namespace weft::internal {
namespace {

absl::Status Closed() { return absl::FailedPreconditionError("the cluster was closed"); }

std::vector<std::string> AddressesOf(const ClusterState::Workers& workers) {
  if (workers.processes != nullptr) return workers.processes->addresses();
  std::vector<std::string> addresses = workers.addresses;
  for (const auto& worker : workers.threads) addresses.push_back(worker->address());
  return addresses;
}

// Closing joins the threads that run callbacks, so one of them cannot do it.
void DestroyOffCallbackThreads(ClusterState* state) {
  if (state->origin().is_inherited()) return;
  if (InEpochCallback()) {
    std::thread([state] { delete state; }).detach();
  } else {
    const BlockingScope scope;
    delete state;
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<ClusterState>> ClusterState::Create(ClusterOptions options,
                                                                   comm::HostOptions host_options,
                                                                   Workers workers,
                                                                   size_t inline_bytes) {
  Access access{.settings = options.settings};
  if (workers.processes != nullptr) {
    access.token = workers.processes->token();
  } else if (workers.threads.empty()) {
    WEFT_ASSIGN_OR_RETURN(access, Access::Resolve(options.credentials, options.settings));
  }
  host_options.token = std::move(access.token);
  host_options.settings = std::move(access.settings);
  host_options.patience = StepPatience();
  WEFT_ASSIGN_OR_RETURN(auto host, comm::Host::Create(std::move(host_options)));
  std::shared_ptr<ClusterState> state(
      new ClusterState(std::move(options), std::move(host), std::move(workers), inline_bytes),
      DestroyOffCallbackThreads);
  WEFT_RETURN_IF_ERROR(state->LiveEpoch().status());
  return state;
}

ClusterState::ClusterState(ClusterOptions options, std::shared_ptr<comm::Host> host,
                           Workers workers, size_t inline_bytes)
    : options_(std::move(options)),
      inline_bytes_(inline_bytes),
      workers_(std::move(workers)),
      host_(std::move(host)),
      addresses_(AddressesOf(workers_)),
      size_(static_cast<int>(addresses_.size())) {}

ClusterState::~ClusterState() { Close(); }

std::vector<std::string> ClusterState::addresses() const {
  std::lock_guard lock(mutex_);
  return addresses_;
}

std::shared_ptr<Epoch> ClusterState::epoch() const {
  const std::lock_guard lock(mutex_);
  return epoch_;
}

absl::StatusOr<std::shared_ptr<Epoch>> ClusterState::LiveEpoch() {
  WEFT_RETURN_IF_ERROR(origin_.Check());
  const BlockingLock lifecycle(lifecycle_mutex_);
  if (host_ == nullptr) return Closed();
  if (epoch_ != nullptr) {
    if (epoch_->group().status().ok()) {
      WEFT_RETURN_IF_ERROR(epoch_->refusal());
      return epoch_;
    }
    if (workers_.processes != nullptr) WEFT_RETURN_IF_ERROR(workers_.processes->ReplaceLost());
  }
  const comm::GroupOptions group{
      .addresses = AddressesOf(workers_),
      .transports = options_.transports,
      .window = options_.window,
      .inline_bytes = inline_bytes_,
      .connect_timeout = options_.connect_timeout,
      .peer_timeout = options_.peer_timeout,
  };
  const auto formed = std::make_shared<std::shared_ptr<Epoch>>();
  const auto make_epoch = [this, formed](std::shared_ptr<comm::Group> members) {
    return *formed =
               std::make_shared<Epoch>(std::move(members), options_.max_steps_in_flight, timer_);
  };
  WEFT_RETURN_IF_ERROR(host_->FormGroup(group, make_epoch).Await().status());
  (*formed)->Introduce();
  std::lock_guard lock(mutex_);
  addresses_ = group.addresses;
  return epoch_ = std::move(*formed);
}

absl::Status ClusterState::AllowModelRoot(const std::string& folder) {
  const BlockingLock lifecycle(lifecycle_mutex_);
  for (const auto& worker : workers_.threads) WEFT_RETURN_IF_ERROR(worker->AllowModelRoot(folder));
  return workers_.processes ? workers_.processes->AllowModelRoot(folder) : absl::OkStatus();
}

absl::StatusOr<std::vector<protocol::WorkerReport>> ClusterState::AskForReports(
    Epoch& epoch, uint64_t program, absl::Duration timeout) const {
  WEFT_ASSIGN_OR_RETURN(
      auto operation,
      epoch.Begin({.description = "asking the workers for their state", .timeout = timeout}));
  protocol::Request request;
  request.mutable_report()->set_program(program);
  for (int worker = 0; worker < size_; ++worker) operation.Request(worker, request);
  WEFT_ASSIGN_OR_RETURN(const Replies replies, operation.Seal().Await());
  std::vector<protocol::WorkerReport> reports;
  for (const auto& [worker, reply] : *replies) reports.push_back(reply.report());
  return reports;
}

void ClusterState::Close() {
  if (origin_.is_inherited()) return;
  const BlockingScope scope;
  std::unique_lock lifecycle(lifecycle_mutex_);
  std::unique_lock lock(mutex_);
  // The epoch ends first, so that losing the workers is not the cause given.
  Workers workers = std::exchange(workers_, {});
  const std::shared_ptr<comm::Host> host = std::move(host_);
  const std::shared_ptr<Epoch> epoch = std::move(epoch_);
  lock.unlock();
  lifecycle.unlock();
  if (epoch != nullptr) epoch->group().Close(Closed());
  // Before the Host goes, which would wait for a frozen worker to say goodbye.
  workers.processes.reset();
}

}  // namespace weft::internal
