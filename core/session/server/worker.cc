#include "core/session/worker.h"

#include <unistd.h>

#include <chrono>
#include <new>
#include <utility>

#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/session/access.h"
#include "core/session/default_kernels.h"
#include "core/session/group/address.h"
#include "core/session/patience.h"
#include "core/session/server/observer.h"
#include "core/session/server/roster.h"
#include "core/session/server/service.h"
#include "core/session/server/start_worker.h"
#include "core/session/server/worker_control.h"

namespace weft {
namespace {

// Far more than any machine has cores, and far fewer than a process may start.
constexpr int kMaxThreads = 1024;

class WorkerImpl final : public Worker {
 public:
  WorkerImpl(WorkerOptions options, OpenedDevice device)
      : resources_(internal::OrBuiltin(std::move(options.kernels)), options.memory_limit,
                   options.threads > 0 ? options.threads : DefaultThreadCount(),
                   std::move(options.team), std::move(device)) {}

  ~WorkerImpl() override {
    host_.reset();  // Ends every Group, which cancels its steps.
    const Future<> services_gone = lease_->future();
    lease_.reset();
    services_gone.WaitFor(absl::InfiniteDuration());
  }

  // A forked child has none of the threads that the destructor joins.
  void operator delete(WorkerImpl* self, std::destroying_delete_t) {
    if (self->origin_.is_inherited()) return;
    self->~WorkerImpl();
    ::operator delete(self);
  }

  absl::Status Listen(comm::HostOptions options) {
    options.spin = UsableCores() > 2 * resources_.compute.size();
    options.patience = internal::StepPatience();
    options.device = resources_.device;
    options.on_invited = [this](std::shared_ptr<comm::Group> group) {
      if (internal::IsObserver(*group)) {
        return internal::ServeObserver(std::move(group), [this] { return Snapshot(); });
      }
      return roster_.Enrol(
          std::make_shared<internal::Service>(std::move(group), resources_, hosted_, lease_));
    };
    WEFT_ASSIGN_OR_RETURN(host_, comm::Host::Create(std::move(options)));
    // The next request then needs no hand-off from the polling thread.
    resources_.compute.WhenIdle([weak = host_->driver()](absl::FunctionRef<bool()> has_work) {
      if (const auto driver = weak.lock()) driver->Drive(has_work, absl::InfiniteDuration());
    });
    return absl::OkStatus();
  }

  const std::string& address() const override { return host_->address(); }

  absl::Status AllowModelRoot(const std::string& folder) override {
    WEFT_RETURN_IF_ERROR(origin_.Check());
    return resources_.roots.Add(folder);
  }

  internal::WorkerSnapshot Snapshot() const {
    internal::WorkerSnapshot snapshot = roster_.Snapshot();
    snapshot.pid = getpid();
    snapshot.uptime = absl::FromChrono(std::chrono::steady_clock::now() - start_);
    snapshot.compute_threads =
        resources_.team ? resources_.team->size() : resources_.compute.size();
    snapshot.rss_bytes = ReadProcessUsage().rss_bytes;
    snapshot.bytes_in_use = resources_.memory->stats().bytes_in_use;
    snapshot.memory_limit = resources_.memory->limit();
    snapshot.steps = resources_.steps.totals();
    if (const std::shared_ptr<Device>& device = resources_.device) {
      // One that has failed is reported by whatever tries to use it.
      const Device::Usage usage = device->usage().value_or(Device::Usage());
      snapshot.device = device->info().name;
      snapshot.device_bytes_in_use = usage.bytes_in_use;
      snapshot.device_free_bytes = usage.free_bytes;
    }
    return snapshot;
  }

  internal::Roster& roster() const { return roster_; }

 private:
  const internal::Origin origin_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  internal::WorkerResources resources_;
  const internal::ServiceFactories hosted_ = internal::OpenServices(resources_);
  // Each service holds this. Its future becomes ready when the last holder lets go.
  std::shared_ptr<Promise<>> lease_ = std::make_shared<Promise<>>();
  mutable internal::Roster roster_;
  std::unique_ptr<comm::Host> host_;
};

const WorkerImpl& ImplOf(const Worker& worker) { return dynamic_cast<const WorkerImpl&>(worker); }

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> internal::StartWorker(WorkerOptions options,
                                                              comm::HostOptions host, int turn) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return InvalidArgument("a worker cannot have ", options.threads, " threads; the limit is ",
                           kMaxThreads);
  }
  host.listen = options.listen;
  host.settings = options.settings;
  const std::string root = options.model_root;
  WEFT_ASSIGN_OR_RETURN(OpenedDevice device,
                        OpenDevice(options.device, options.memory_limit, turn));
  auto worker = std::make_unique<WorkerImpl>(std::move(options), std::move(device));
  if (!root.empty()) WEFT_RETURN_IF_ERROR(worker->AllowModelRoot(root));
  WEFT_RETURN_IF_ERROR(worker->Listen(std::move(host)));
  return worker;
}

internal::WorkerSnapshot internal::SnapshotOf(const Worker& worker) {
  return ImplOf(worker).Snapshot();
}

Future<> internal::Drain(Worker& worker) { return ImplOf(worker).roster().Drain(); }

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(WorkerOptions options) {
  WEFT_ASSIGN_OR_RETURN(const internal::HostPort address, internal::ParseAddress(options.listen));
  WEFT_ASSIGN_OR_RETURN(const internal::Access access,
                        internal::Access::Resolve(options.credentials, options.settings));
  if (!address.is_loopback() && !access.is_guarded() && !options.insecure) {
    return InvalidArgument("refusing to listen on ", options.listen,
                           ", which is not a loopback address: anyone who can reach it could run "
                           "models here. ",
                           internal::kWaysBeyondLoopback);
  }
  options.settings = access.settings;
  return internal::StartWorker(std::move(options), {.token = access.token});
}

}  // namespace weft
