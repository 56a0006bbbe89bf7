#include "core/session/local/serve.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/session/local/lifeline.h"
#include "core/session/server/start_worker.h"

namespace weft {
namespace {

namespace lifeline = internal::lifeline;

// A descriptor that is readable once the process that made `lifeline_fd` has ended, or -1 if the
// kernel has none to give.
int WatchParent(int lifeline_fd) {
  constexpr int kPidfdOpen = 434;  // The same on every architecture; older headers lack it.
  ucred parent{};
  socklen_t size = sizeof(parent);
  if (getsockopt(lifeline_fd, SOL_SOCKET, SO_PEERCRED, &parent, &size) != 0) return -1;
  return static_cast<int>(syscall(kPidfdOpen, parent.pid, 0));
}

// Watches the process as well as the socket, as a fork of the parent would keep the socket open.
[[noreturn]] void ExitWithParent(int lifeline_fd) {
  std::array<pollfd, 2> watched = {{{.fd = lifeline_fd, .events = POLLRDHUP},
                                    {.fd = WatchParent(lifeline_fd), .events = POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) <= 0) {
  }
  _exit(0);  // A worker holds nothing that the kernel will not free, and a kernel may run for long.
}

lifeline::Message NextRequest(int fd) {
  absl::StatusOr<lifeline::Message> request = lifeline::Receive(fd, absl::InfiniteFuture());
  if (!request.ok()) _exit(0);
  return *std::move(request);
}

void Answer(int fd, const lifeline::Message& request, const absl::Status& status,
            std::string_view text = "") {
  // If it cannot be sent, the parent has gone or has stopped waiting.
  lifeline::Send(fd, {request[0], absl::StrCat(static_cast<int>(status.code())),
                      std::string(status.ok() ? text : status.message())})
      .IgnoreError();
}

absl::Status UnknownRequest() {
  return absl::FailedPreconditionError("the worker is from another release of Tensorweft");
}

absl::StatusOr<std::unique_ptr<Worker>> StartAsAsked(const lifeline::Message& request,
                                                     WorkerOptions options) {
  constexpr size_t kFirstSetting = 7;
  int turn = 0;
  if (request.size() < kFirstSetting || (request.size() - kFirstSetting) % 2 != 0 ||
      request[1] != lifeline::kStart || !absl::SimpleAtoi(request[3], &options.threads) ||
      !absl::SimpleAtoi(request[4], &options.memory_limit) ||
      !absl::SimpleAtoi(request[6], &turn) || turn < 0) {
    return UnknownRequest();
  }
  const std::string& token = request[2];
  const std::string& device = request[5];
  if (!device.empty()) options.device = device;
  for (size_t i = kFirstSetting; i < request.size(); i += 2) {
    options.settings[request[i]] = request[i + 1];
  }
  options.listen = WorkerOptions().listen;
  return internal::StartWorker(std::move(options), {.token = token}, device.empty() ? 0 : turn);
}

[[noreturn]] void ServeParent(int fd, WorkerOptions options) {
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  std::thread(ExitWithParent, fd).detach();

  const lifeline::Message start = NextRequest(fd);
  const absl::StatusOr<std::unique_ptr<Worker>> worker = StartAsAsked(start, std::move(options));
  Answer(fd, start, worker.status(), worker.ok() ? (*worker)->address() : "");
  if (!worker.ok()) _exit(1);  // The parent reports it.

  while (true) {
    const lifeline::Message request = NextRequest(fd);
    if (request.size() == 2 && request[1] == lifeline::kPing) {
      Answer(fd, request, absl::OkStatus());
    } else if (request.size() == 3 && request[1] == lifeline::kAllowModelRoot) {
      Answer(fd, request, (*worker)->AllowModelRoot(request[2]));
    } else {
      Answer(fd, request, UnknownRequest());
    }
  }
}

}  // namespace

bool StartedAsLocalWorker() { return lifeline::Inherited().has_value(); }

absl::Status ServeWorker(WorkerOptions options) {
  if (const std::optional<int> fd = lifeline::Inherited()) ServeParent(*fd, std::move(options));

  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Worker> worker, Worker::Start(std::move(options)));
  std::printf("listening on %s\n", worker->address().c_str());
  std::fflush(stdout);
  while (true) pause();
}

}  // namespace weft
