// How a higher layer adds state and kernels to every worker.

#ifndef CORE_SESSION_HOSTED_SERVICE_H_
#define CORE_SESSION_HOSTED_SERVICE_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/resources.h"

namespace weft::internal {

// A service's state for one client. It is destroyed once that client has gone, for whatever reason,
// and its steps have ended. Must be thread-safe.
class HostedService {
 public:
  virtual ~HostedService() = default;

  // Called for each stage that is loaded. The kernels may outlive the service.
  virtual void AddKernels(KernelRegistry& registry) = 0;

  // These two are called on a polling thread, in the client's order, so they must be quick.
  //
  // Makes a step's state from the context in its request. Kernels reach it as
  // StepState::service_state, and the worker lets go of it before it reports the step's end.
  virtual absl::StatusOr<std::shared_ptr<void>> BeginStep(std::string_view context) = 0;
  // A request has no reply, so an error ends the client's Group.
  virtual absl::Status OnRequest(std::string_view request) = 0;

  virtual void AddToReport(protocol::WorkerReport& report) const = 0;
};

// Called for each of a worker's clients.
using ServiceFactory = std::function<std::unique_ptr<HostedService>()>;
// Called for each worker. The resources outlive its services and their kernels.
using ServiceProvider = ServiceFactory (*)(WorkerResources& resources);

// For a static initialiser: every worker that this program starts hosts the service. Returns true.
bool RegisterService(std::string_view name, ServiceProvider provider);

// One worker's factories, by name.
using ServiceFactories = std::map<std::string, ServiceFactory>;
ServiceFactories OpenServices(WorkerResources& resources);

}  // namespace weft::internal

#endif  // CORE_SESSION_HOSTED_SERVICE_H_
