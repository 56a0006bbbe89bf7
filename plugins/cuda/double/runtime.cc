// The double's devices, memory, streams and events.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "plugins/cuda/double/machine.h"

namespace weft::cuda_double {
namespace {

// Holds the machine's lock for one call.
struct Call {
  Gpu& gpu() { return machine.gpus[machine.Current()]; }
  bool Has(int device) const { return device >= 0 && device < std::ssize(machine.gpus); }

  // What a query of `point` answers. A fault shows only once the GPU has stopped, since a real one
  // stops at once.
  cudaError_t StateOf(const Point& point, int device) const {
    return point.is_reached() ? machine.gpus[device].sticky_error : cudaErrorNotReady;
  }

  std::byte* RequirePinned(const void* data, size_t size) const {
    const auto* first = static_cast<const std::byte*>(data);
    auto entry = machine.pinned.upper_bound(first);
    Require(entry != machine.pinned.begin() &&
                reinterpret_cast<uintptr_t>(first) + size <=
                    reinterpret_cast<uintptr_t>(std::prev(entry)->first) +
                        std::prev(entry)->second.size,
            "cudaMemcpyAsync was given host memory that is not pinned, so it could block");
    return const_cast<std::byte*>(first);
  }

  Machine& machine = Machine::Get();
  std::unique_lock<std::mutex> lock{machine.mutex};
};

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* text;
};

const ErrorText& TextOf(cudaError_t error) {
  static constexpr ErrorText kTexts[] = {
      {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorIllegalAddress, "cudaErrorIllegalAddress", "illegal memory access"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", "no driver"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "no such device"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorNotReady, "cudaErrorNotReady", "not ready"},
      {cudaErrorSymbolNotFound, "cudaErrorSymbolNotFound", "no such symbol"},
  };
  const auto* found = std::ranges::find(kTexts, error, &ErrorText::error);
  return found != std::end(kTexts) ? *found : kTexts[0];
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(cudaError_t error) { return TextOf(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return TextOf(error).text; }

// Only an error that sticks is kept.
cudaError_t cudaGetLastError() {
  return current_device < 0 ? cudaSuccess : Call().gpu().sticky_error;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(Machine::Get().gpus.size());
  return *count > 0 ? cudaSuccess : cudaErrorInsufficientDriver;
}

cudaError_t cudaSetDevice(int device) {
  Call call;
  if (!call.Has(device)) return cudaErrorInvalidDevice;
  current_device = device;
  call.gpu().counts.has_context = true;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = std::max(current_device, 0);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  Call call;
  if (!call.Has(device)) return cudaErrorInvalidDevice;
  // Like Ampere, it needs remote writes to be flushed.
  *properties = {.name = "CUDA double",
                 .totalGlobalMem = call.machine.gpus[device].capacity,
                 .major = 8,
                 .gpuDirectRDMAFlushWritesOptions = cudaFlushGPUDirectRDMAWritesOptionHost,
                 .gpuDirectRDMAWritesOrdering = cudaGPUDirectRDMAWritesOrderingNone};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  if (!Call().Has(device)) return cudaErrorInvalidDevice;
  std::snprintf(text, size, "FFFF:%02X:00.0", 0xA0 + device);  // In capitals, as CUDA's are.
  return cudaSuccess;
}

cudaError_t cudaDeviceFlushGPUDirectRDMAWrites(cudaFlushGPUDirectRDMAWritesTarget,
                                               cudaFlushGPUDirectRDMAWritesScope) {
  Call call;
  ++call.gpu().counts.flushes;
  return call.gpu().sticky_error;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Call call;
  const Gpu& gpu = call.gpu();
  *total = gpu.capacity;
  *free = gpu.capacity - std::min(gpu.capacity, gpu.counts.allocated_bytes);
  return gpu.sticky_error;
}

cudaError_t cudaMalloc(void** data, size_t size) {
  Call call;
  Gpu& gpu = call.gpu();
  if (gpu.sticky_error != cudaSuccess) return gpu.sticky_error;
  const bool fits = size <= gpu.capacity && gpu.counts.allocated_bytes <= gpu.capacity - size;
  *data = fits ? gpu.memory.Allocate(size) : nullptr;
  if (*data == nullptr) return cudaErrorMemoryAllocation;
  ++gpu.counts.allocations;
  gpu.counts.allocated_bytes += size;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  Call call;
  Gpu& gpu = call.gpu();
  if (data == nullptr) return gpu.sticky_error;
  call.machine.Synchronize(current_device, call.lock);
  const Memory::Allocation* allocation = gpu.memory.Find(data, 1);
  if (allocation != nullptr && allocation->is_synchronous) {
    gpu.counts.synchronous_bytes -= allocation->size;
  }
  gpu.counts.allocated_bytes -= gpu.memory.Free(data);
  ++gpu.counts.frees;
  return gpu.sticky_error;
}

cudaError_t cudaHostRegister(void* data, size_t size, unsigned /*flags*/) {
  Call call;
  if (const cudaError_t error = call.gpu().sticky_error) return error;
  const Machine::Pinned pinned = {size, current_device};
  Require(call.machine.pinned.emplace(static_cast<std::byte*>(data), pinned).second,
          "the memory is pinned already");
  call.gpu().counts.pinned_bytes += size;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* data) {
  Call call;
  call.machine.Synchronize(call.machine.Current(), call.lock);
  const auto entry = call.machine.pinned.extract(static_cast<std::byte*>(data));
  Require(!entry.empty(), "cudaHostUnregister was given memory that is not pinned");
  call.machine.gpus[entry.mapped().device].counts.pinned_bytes -= entry.mapped().size;
  return call.gpu().sticky_error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  Call call;
  Stream& stream = *call.machine.CurrentStream(handle);
  Require(kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToHost ||
              kind == cudaMemcpyDeviceToDevice,
          "cudaMemcpyAsync must be told which side is on the GPU");
  const auto locate = [&](const void* data, bool is_host) {
    return is_host ? call.RequirePinned(data, size)
                   : call.machine.Reveal(stream.device, data, size);
  };
  std::byte* target = locate(to, kind == cudaMemcpyDeviceToHost);
  const std::byte* source = locate(from, kind == cudaMemcpyHostToDevice);
  return call.machine.Enqueue(stream, [=] { std::memcpy(target, source, size); });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t size, cudaStream_t handle) {
  Call call;
  Stream& stream = *call.machine.CurrentStream(handle);
  std::byte* target = call.machine.Reveal(stream.device, data, size);
  return call.machine.Enqueue(stream, [=] { std::memset(target, value, size); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  Call call;
  Require(flags == cudaStreamNonBlocking, "the stream would synchronise with the default one");
  if (const cudaError_t error = call.gpu().sticky_error) return error;
  *stream = call.machine.StartStream(current_device);
  ++call.gpu().counts.streams;
  return cudaSuccess;
}

// The work that it has still runs.
cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  Call call;
  Stream& stream = *call.machine.CurrentStream(handle);
  stream.is_destroyed = true;
  stream.changed.notify_all();
  call.machine.streams.erase(handle);
  --call.gpu().counts.streams;
  return call.gpu().sticky_error;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  Call call;
  const Point end = Point::EndOf(call.machine.CurrentStream(handle));
  return call.StateOf(end, current_device);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  Call call;
  Point::EndOf(call.machine.CurrentStream(handle)).Await(call.lock);
  return call.gpu().sticky_error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  Call call;
  // It captures the event as it is now.
  return call.machine.Enqueue(*call.machine.CurrentStream(handle),
                              [point = call.machine.EventOf(event).point] {
                                std::unique_lock lock(Machine::Get().mutex);
                                point.Await(lock);
                              });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  Call call;
  if (const cudaError_t error = call.gpu().sticky_error) return error;
  *event = reinterpret_cast<cudaEvent_t>(++call.machine.last_handle);
  call.machine.events[*event].device = current_device;
  ++call.gpu().counts.events;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  Call call;
  Require(call.machine.EventOf(event).device == call.machine.Current(),
          "the event is not on the thread's current GPU");
  call.machine.events.erase(event);
  --call.gpu().counts.events;
  return call.gpu().sticky_error;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  Call call;
  Event& event = call.machine.EventOf(handle);
  const Point end = Point::EndOf(call.machine.CurrentStream(stream));
  Require(event.device == current_device, "the event and the stream are on different GPUs");
  event.point = end;
  return call.gpu().sticky_error;
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  Call call;
  ++call.gpu().counts.event_queries;
  const Event& event = call.machine.EventOf(handle);
  return call.StateOf(event.point, event.device);
}

}  // extern "C"

}  // namespace weft::cuda_double
