#include "core/session/worker.h"

#include <arpa/inet.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/session/default_kernels.h"
#include "core/session/server/service.h"
#include "core/session/server/start_worker.h"

namespace weft {
namespace {

// Far more than any machine has cores, and far fewer than a process may start.
constexpr int kMaxThreads = 1024;

// Names are not looked up: what one resolves to can change between a check and a bind.
bool IsLoopback(std::string_view host) {
  if (absl::EqualsIgnoreCase(host, "localhost")) return true;
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  if (in_addr v4{}; inet_pton(AF_INET, bare.c_str(), &v4) == 1)
    return ntohl(v4.s_addr) >> 24 == 127;
  in6_addr v6{};
  return inet_pton(AF_INET6, bare.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

absl::Status CheckListenAddress(const WorkerOptions& options) {
  const std::string_view address = options.listen;
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return InvalidArgument("\"", address, "\" is not an address; write it like 127.0.0.1:7070");
  }
  if (options.insecure || IsLoopback(address.substr(0, colon))) return absl::OkStatus();
  return InvalidArgument("refusing to listen on ", address,
                         ", which is not a loopback address: anyone who can reach it could run "
                         "models here. Pass --insecure if the network is trusted");
}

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

  absl::Status Listen(comm::HostOptions options) {
    options.spin = UsableCores() > 2 * resources_.compute.size();
    options.device = resources_.device;
    options.on_invited = [this](std::shared_ptr<comm::Group> group) {
      return internal::MakeService(std::move(group), resources_, lease_);
    };
    WEFT_ASSIGN_OR_RETURN(host_, comm::Host::Create(std::move(options)));
    return absl::OkStatus();
  }

  const std::string& address() const override { return host_->address(); }

  absl::Status AllowModelRoot(const std::string& folder) override {
    return resources_.roots.Add(folder);
  }

 private:
  internal::WorkerResources resources_;
  // Each service holds this. Its future becomes ready when the last holder lets go.
  std::shared_ptr<Promise<>> lease_ = std::make_shared<Promise<>>();
  std::unique_ptr<comm::Host> host_;
};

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

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(WorkerOptions options) {
  WEFT_RETURN_IF_ERROR(CheckListenAddress(options));
  return internal::StartWorker(std::move(options), {});
}

}  // namespace weft
