#include "core/transport/conformance/side_process.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/tensor/simulated_device.h"
#include "core/transport/conformance/audit.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/messages.h"
#include "core/transport/loader.h"

namespace weft::conformance {
namespace {

namespace protocol = side_protocol;

void TellParent(const char* verb, std::string_view argument = {}) {
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  WriteMessage(protocol::kParentSocket, {verb, std::string(argument.substr(0, 4096))});
}

std::shared_ptr<Referee> NewReferee(absl::Duration patience) {
  return std::make_shared<Referee>(
      patience, [](const std::string& fault) { TellParent(protocol::kFault, fault); });
}

// Names the call that the plugin is stuck in, which is more than the parent's deadline can do.
void WatchCalls(const std::stop_token& stop, Referee& calls) {
  while (!stop.stop_requested() && !calls.has_faulted()) {
    if (const std::optional<std::string> call = calls.Overdue(calls.patience())) {
      calls.Fault(*call, " blocks: it has not returned after ",
                  absl::FormatDuration(calls.patience()));
    }
    std::this_thread::sleep_for(kSettle);
  }
}

class SideProcess {
 public:
  SideProcess(Role role, const DeviceOpener& open_device)
      : role_(role), open_device_(open_device) {}

  absl::Status Load(const Message& request) {
    if (request.size() < 8 || request.size() % 2 != 0 || request[0] != protocol::kLoad ||
        !absl::SimpleAtoi(request[5], &subject_.largest) ||
        !absl::SimpleAtoi(request[6], &subject_.in_flight) ||
        !absl::ParseDuration(request[7], &subject_.timeout)) {
      return absl::InternalError("the first request is garbled");
    }
    subject_.listen = request[4];
    WEFT_RETURN_IF_ERROR(LoadPlugin(request[1], request[2]));
    for (size_t i = 8; i < request.size(); i += 2) {
      const std::string_view key = absl::StripPrefix(request[i], subject_.transport + ".");
      subject_.settings[std::string(key)] = request[i + 1];
    }
    WEFT_RETURN_IF_ERROR(OpenDevice(request[3]));
    return TryTransport();
  }

  const std::string& transport() const { return subject_.transport; }

  void Run(const Case& test) {
    const Ending ending =
        Play(test, {subject_, role_, protocol::kOtherSideSocket, device_,
                    NewReferee(subject_.timeout), [] { TellParent(protocol::kDying); }});
    TellParent(ending.kind == Ending::Kind::kFinished  ? protocol::kFinished
               : ending.kind == Ending::Kind::kSkipped ? protocol::kSkipped
                                                       : protocol::kCutShort,
               ending.reason);
  }

 private:
  absl::Status LoadPlugin(const std::string& path, const std::string& expected_name) {
    WEFT_ASSIGN_OR_RETURN(const WeftPlugin table, LoadPluginFile(path));
    subject_.transport = table.name;
    if (!expected_name.empty() && expected_name != table.name) {
      return InvalidArgument(path, " holds the transport \"", table.name,
                             "\"; rename it to libweft_", table.name, ".so");
    }
    is_gpu_only_ = table.gpu_only != 0;
    const std::shared_ptr<Referee> calls = NewReferee(subject_.timeout);
    watchdog_ = std::jthread([calls](const std::stop_token& stop) { WatchCalls(stop, *calls); });
    static const WeftPlugin* const kAudited = Audit(table, calls);
    subject_.registry = std::make_shared<TransportRegistry>();
    return subject_.registry->AddTable(kAudited);
  }

  absl::Status OpenDevice(const std::string& name) {
    if (name == "simulated") {
      // The cases hold events back themselves, so the device need be only a little late.
      device_ = SimulatedDevice::Create({.memory_bytes = (uint64_t{1} << 30) + 4 * subject_.largest,
                                         .lateness = absl::Microseconds(20)});
    } else if (!name.empty()) {
      WEFT_ASSIGN_OR_RETURN(device_, open_device_(name, static_cast<int>(role_)));
    }
    return absl::OkStatus();
  }

  absl::Status TryTransport() const {
    const std::string& name = subject_.transport;
    absl::Status needs_gpu =
        InvalidArgument(name, " moves only GPU memory; add --device cuda or --device simulated");
    if (is_gpu_only_ && device_ == nullptr) return needs_gpu;
    const auto host = TestHost::Create(*subject_.registry, name, subject_.settings,
                                       {device_, NewReferee(subject_.timeout)});
    WEFT_RETURN_IF_ERROR(Annotate(host.status(), name + " is unavailable here"));
    const std::set<std::string> known = (*host)->known_settings();
    for (const auto& [key, value] : subject_.settings) {
      if (known.contains(key)) continue;
      return InvalidArgument(name, " has no setting \"", key, "\"; it has ",
                             known.empty() ? "none" : absl::StrJoin(known, ", "));
    }
    const plugin::Transport& transport = (*host)->transport();
    const bool moves_gpu = transport.Moves(plugin::MemoryKind::kGpu);
    if (device_ != nullptr && !moves_gpu) {
      return InvalidArgument(name, " moves no GPU memory; leave out --device");
    }
    if (device_ == nullptr && moves_gpu && !transport.Moves(plugin::MemoryKind::kHost)) {
      return needs_gpu;
    }
    return absl::OkStatus();
  }

  const Role role_;
  const DeviceOpener& open_device_;
  Subject subject_;
  bool is_gpu_only_ = false;
  std::shared_ptr<Device> device_;
  std::jthread watchdog_;
};

}  // namespace

bool IsSide() { return std::getenv(protocol::kVariable) != nullptr; }

int ServeSide(const DeviceOpener& open_device) {
  // A side that is stuck or stopped would not notice that its socket has closed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const char* role = std::getenv(protocol::kVariable);
  SideProcess side(role != nullptr && role[0] == 'b' ? Role::kB : Role::kA, open_device);
  unsetenv(protocol::kVariable);
  for (const int socket : {protocol::kParentSocket, protocol::kOtherSideSocket}) {
    fcntl(socket, F_SETFD, FD_CLOEXEC);
  }

  absl::StatusOr<Message> request = ReadMessage(protocol::kParentSocket);
  if (const absl::Status status = request.ok() ? side.Load(*request) : request.status();
      !status.ok()) {
    TellParent(protocol::kRefused, status.message());
    return 2;
  }
  TellParent(protocol::kLoaded, side.transport());
  while ((request = ReadMessage(protocol::kParentSocket)).ok()) {
    const Case* test = FindCase(request->back());
    if (test == nullptr) return 2;
    side.Run(*test);
  }
  return 0;
}

}  // namespace weft::conformance
