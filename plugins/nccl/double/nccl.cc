// NCCL's functions: the checks that they make, and the states that they pass through.

#include <nccl.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"
#include "plugins/nccl/double/fabric.h"
#include "plugins/nccl/double/kernel.h"
#include "plugins/nccl/double/misuse.h"

namespace weft::nccl_double {
namespace {

using Kind = Operation::Kind;

constexpr std::string_view kIdPrefix = "weft-nccl-double-";
constexpr int kPollsBeforeLaunch = 2;
constexpr int kPollsBeforeFailure = 300;

struct Group {
  ncclComm_t handle = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
};

struct Communicator {
  int device = 0;
  std::shared_ptr<Fabric> fabric;  // Shared with the kernels, which may outlive an abort.
  std::thread starter;
  std::atomic<ncclResult_t> state = ncclInProgress;
  Group pending;
  int polls_left = 0;
  bool failing = false;               // The pending group could not be launched.
  std::atomic<std::thread::id> user;  // Inside a call, or a group.
};

struct Handles {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> live;
  uintptr_t last = 0;
};

Handles& handles() {
  static auto* const handles = new Handles;
  return *handles;
}

struct OpenGroup {
  ~OpenGroup() { Require(depth == 0, "a thread ended inside a group"); }

  int depth = 0;
  ncclResult_t error = ncclSuccess;
  Group group;
};
thread_local OpenGroup open_group;

// A communicator, for the length of one call.
class Use {
 public:
  explicit Use(ncclComm_t handle) : handle_(handle) {
    const std::lock_guard lock(handles().mutex);
    const auto found = handles().live.find(handle);
    Require(found != handles().live.end(), "a communicator is unknown, or was aborted");
    communicator_ = found->second;
    const std::thread::id previous = communicator_->user.exchange(std::this_thread::get_id());
    Require(previous == std::thread::id() || previous == std::this_thread::get_id(),
            "two threads used a communicator at once");
  }
  ~Use() {
    if (open_group.group.handle != handle_) communicator_->user = std::thread::id();
  }

  Communicator* operator->() const { return communicator_.get(); }
  Communicator& operator*() const { return *communicator_; }

 private:
  const ncclComm_t handle_;
  std::shared_ptr<Communicator> communicator_;
};

void Launch(Communicator& communicator) {
  if (communicator.failing) {
    communicator.state = ncclSystemError;
    return;
  }
  Group group = std::exchange(communicator.pending, {});
  Controls& controls = ControlsOf(communicator.device);
  if (controls.launch_fails) {
    communicator.fabric->Abort();
    communicator.failing = true;
    communicator.polls_left = kPollsBeforeFailure;
    return;
  }
  ++controls.kernels;
  cuda_double::Enqueue(group.stream, [fabric = communicator.fabric, &controls,
                                      operations = std::move(group.operations)] {
    RunKernel(*fabric, controls, operations);
    --controls.kernels;
  });
  communicator.state = ncclSuccess;
}

void CheckMemory(const void* data, size_t size, int device) {
  if (size == 0) return;
  Require(cuda_double::DeviceOfMemory(data) == device, "a buffer is not on the communicator's GPU");
  cuda_double::Reveal(data, size);
}

void AddToGroup(const Operation& operation, ncclComm_t handle, cudaStream_t stream) {
  const Use communicator(handle);
  const int device = communicator->device;
  const int rank = communicator->fabric->rank();
  const int ranks = communicator->fabric->ranks();
  Group& group = open_group.group;
  Require(communicator->state != ncclInProgress, "a communicator was used while in progress");
  Require(communicator->state == ncclSuccess, "a communicator was used after it had failed");
  Require(stream != nullptr && cuda_double::DeviceOf(stream) == device,
          "a stream is the default one, or is not on the communicator's GPU");
  Require(group.handle == nullptr || (group.handle == handle && group.stream == stream),
          "a group has two communicators or two streams, which the double does not model");
  Require(operation.rank >= 0 && operation.rank < ranks, "a peer or a root is out of range");
  Require(operation.reduction >= 0 && operation.reduction < ncclNumOps, "a reduction is unknown");
  CheckMemory(operation.input, operation.InputSize(rank, ranks), device);
  CheckMemory(operation.output, operation.OutputSize(rank, ranks), device);

  group.handle = handle;
  group.stream = stream;
  group.operations.push_back(operation);
  Controls& controls = ControlsOf(device);
  if (operation.kind == Kind::kSend) ++controls.sends;
  if (operation.kind > Kind::kRecv) ++controls.collectives;
  if (controls.calls_until_error > 0 && --controls.calls_until_error == 0) {
    open_group.error = ncclInvalidArgument;
  }
}

ncclResult_t Issue(const Operation& operation, ncclComm_t handle, cudaStream_t stream) {
  ncclGroupStart();
  AddToGroup(operation, handle, stream);
  const ncclResult_t error = open_group.error;
  const ncclResult_t ended = ncclGroupEnd();
  return error != ncclSuccess ? error : ended;
}

uint64_t GpuOf(int device) {
  const char* host = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(std::string(host != nullptr ? host : "") + "/" +
                                  std::to_string(device));
}

}  // namespace

Controls& ControlsOf(int device) {
  static std::array<Controls, 64> controls;
  return controls.at(device);
}

}  // namespace weft::nccl_double

namespace impl = weft::nccl_double;
using impl::Require;

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array kNames = {"success",        "CUDA error",       "system error",
                                        "internal error", "invalid argument", "invalid usage",
                                        "remote error",   "in progress"};
  return kNames.at(result);
}

const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  std::string name(impl::kIdPrefix);
  for (int i = 0; i < 3; ++i) name += std::to_string(random());
  *id = {};
  name.copy(id->internal, name.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  const std::string name(id.internal, strnlen(id.internal, sizeof id.internal));
  Require(impl::open_group.depth == 0, "a communicator was made inside a group");
  Require(name.starts_with(impl::kIdPrefix), "an id did not come from ncclGetUniqueId");
  Require(rank >= 0 && rank < ranks, "a rank is out of range");
  Require(config != nullptr && config->magic == initial.magic && config->size == initial.size,
          "a configuration did not start from NCCL_CONFIG_INITIALIZER");
  Require(config->blocking == 0, "a communicator is blocking, and so cannot be aborted safely");

  auto communicator = std::make_shared<impl::Communicator>();
  Require(cudaGetDevice(&communicator->device) == cudaSuccess, "the thread has no GPU");
  communicator->fabric = std::make_shared<impl::Fabric>(rank, ranks);
  impl::Controls& controls = impl::ControlsOf(communicator->device);
  ++controls.communicators;
  communicator->starter = std::thread([&self = *communicator, &controls, name] {
    const ncclResult_t error = controls.start_error;
    self.state =
        error != ncclSuccess ? error : self.fabric->Connect(name, impl::GpuOf(self.device));
  });

  const std::lock_guard lock(impl::handles().mutex);
  *handle = reinterpret_cast<ncclComm_t>(++impl::handles().last);
  impl::handles().live[*handle] = std::move(communicator);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const impl::Use communicator(handle);
  impl::Controls& controls = impl::ControlsOf(communicator->device);
  ++controls.polls;
  if (communicator->polls_left > 0 && --communicator->polls_left == 0) impl::Launch(*communicator);
  *state = communicator->state;
  if (*state == ncclSuccess) *state = communicator->fabric->error();
  if (*state == ncclSuccess) *state = controls.async_error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  Require(impl::open_group.depth == 0, "a communicator was aborted inside a group");
  const impl::Use communicator(handle);
  communicator->fabric->Abort();
  communicator->starter.join();
  --impl::ControlsOf(communicator->device).communicators;
  const std::lock_guard lock(impl::handles().mutex);
  impl::handles().live.erase(handle);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++impl::open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  impl::OpenGroup& open = impl::open_group;
  Require(open.depth > 0, "a group was ended by a thread that had not started it");
  if (--open.depth > 0 || open.group.handle == nullptr) return ncclSuccess;
  impl::Group group = std::exchange(open.group, {});
  const impl::Use communicator(group.handle);
  // An error drops the whole group, and fails the communicator.
  if (open.error != ncclSuccess)
    return communicator->state = std::exchange(open.error, ncclSuccess);
  communicator->pending = std::move(group);
  communicator->polls_left = impl::kPollsBeforeLaunch;
  return communicator->state = ncclInProgress;
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kSend, input, nullptr, count, type, ncclSum, peer}, handle,
                     stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return impl::Issue({impl::Kind::kRecv, nullptr, output, count, type, ncclSum, peer}, handle,
                     stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kBroadcast, input, output, count, type, ncclSum, root}, handle,
                     stream);
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kAllReduce, input, output, count, type, reduction}, handle,
                     stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kReduce, input, output, count, type, reduction, root}, handle,
                     stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kAllGather, input, output, count, type}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return impl::Issue({impl::Kind::kReduceScatter, input, output, count, type, reduction}, handle,
                     stream);
}
