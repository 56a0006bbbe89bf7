#include "tools/weft/status/serve.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/session/server/worker_control.h"
#include "tools/weft/interrupt.h"

namespace weft::cli {
namespace {

// Kubernetes and Slurm send SIGKILL 30 s after SIGTERM, unless they are told otherwise.
constexpr double kDefaultDrainSeconds = 25;

}  // namespace

absl::Status ServeUntilStopped(WorkerOptions options, std::optional<double> drain_seconds,
                               absl::FunctionRef<absl::Status(Worker&)> on_started) {
  // Once this is readable, gRPC's health check says NOT_SERVING.
  const int draining = eventfd(0, EFD_CLOEXEC);
  if (draining < 0) return absl::ErrnoToStatus(errno, "cannot start the worker");
  const absl::Cleanup closer = [draining] { close(draining); };
  options.settings["grpc.drain_fd"] = absl::StrCat(draining);

  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Worker> worker, Worker::Start(std::move(options)));
  WEFT_RETURN_IF_ERROR(on_started(*worker));
  FinishBeforeTermination(absl::Seconds(drain_seconds.value_or(kDefaultDrainSeconds)), [&] {
    eventfd_write(draining, 1);
    return internal::Drain(*worker);
  });
  std::printf("listening on %s\n", worker->address().c_str());
  std::fflush(stdout);
  while (true) pause();
}

}  // namespace weft::cli
