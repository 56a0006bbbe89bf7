#include "plugins/cuda/double/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <thread>
#include <utility>

namespace weft::cuda_double {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGranule = 2 * kMiB;

size_t RoundUp(size_t size) { return (size + kGranule - 1) / kGranule * kGranule; }

std::vector<int64_t> ReadNumbers(const char* variable, int64_t fallback) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return {fallback};
  std::vector<int64_t> numbers;
  std::istringstream list(text);
  for (std::string item; std::getline(list, item, ',');) numbers.push_back(std::stoll(item));
  return numbers;
}

void RunStream(Machine& machine, const std::shared_ptr<Stream>& stream) {
  std::unique_lock lock(machine.mutex);
  while (true) {
    stream->changed.wait(lock, [&] { return stream->is_destroyed || !stream->queue.empty(); });
    if (stream->queue.empty()) return;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(machine.lateness_us));
    lock.lock();
    while (!stream->queue.empty()) {
      std::function<void()> work = std::move(stream->queue.front());
      stream->queue.pop_front();
      const bool has_failed = machine.gpus[stream->device].sticky_error != cudaSuccess;
      lock.unlock();
      if (!has_failed) work();
      work = nullptr;
      lock.lock();
      ++stream->finished;
      stream->changed.notify_all();
    }
  }
}

}  // namespace

thread_local int current_device = -1;

void Misuse(const std::string& what) {
  std::fprintf(stderr, "CUDA was misused: %s\n", what.c_str());
  std::abort();
}

Memory::Memory() {
  void* mapped = mmap(nullptr, (2 * kSpan) + kGranule, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(mapped != MAP_FAILED, "there is no address space for another GPU");
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  base_ = static_cast<std::byte*>(mapped) + (RoundUp(address) - address);
}

void* Memory::Allocate(size_t size) {
  // A gap follows each allocation, so that running off its end faults.
  const size_t needed = RoundUp(size) + kGranule;
  std::byte* data = base_;
  for (const auto& [start, allocation] : allocations_) {
    if (static_cast<size_t>(start - data) >= needed) break;
    data = const_cast<std::byte*>(start) + RoundUp(allocation.size) + kGranule;
  }
  if (needed > kSpan - (data - base_)) return nullptr;
  if (mprotect(data + kSpan, RoundUp(size), PROT_READ | PROT_WRITE) != 0) return nullptr;
  // As floats these are NaNs. Filling all of a large allocation would make it resident.
  std::memset(data + kSpan, 0xff, std::min(size, kGranule));
  allocations_[data] = {size};
  return data;
}

size_t Memory::Free(void* data) {
  const auto entry = allocations_.extract(static_cast<std::byte*>(data));
  Require(!entry.empty(), "cudaFree was given an address that cudaMalloc did not return");
  std::byte* bytes = static_cast<std::byte*>(data) + kSpan;
  madvise(bytes, RoundUp(entry.mapped().size), MADV_DONTNEED);
  mprotect(bytes, RoundUp(entry.mapped().size), PROT_NONE);
  return entry.mapped().size;
}

Memory::Allocation* Memory::Find(const void* data, size_t size) {
  const auto* first = static_cast<const std::byte*>(data);
  auto entry = allocations_.upper_bound(first);
  if (!Contains(data) || entry == allocations_.begin()) return nullptr;
  --entry;
  return size + (first - entry->first) <= entry->second.size ? &entry->second : nullptr;
}

Machine& Machine::Get() {
  static Machine* const machine = [] {
    auto* made = new Machine;
    const std::vector<int64_t> sizes = ReadNumbers("WEFT_CUDA_DOUBLE_MEMORY_MIB", 2048);
    const int64_t count = ReadNumbers("WEFT_CUDA_DOUBLE_DEVICES", 8)[0];
    for (size_t i = 0; i < count; ++i) {
      made->gpus.emplace_back().capacity = sizes[std::min(i, sizes.size() - 1)] * kMiB;
    }
    made->lateness_us = ReadNumbers("WEFT_CUDA_DOUBLE_LATENESS_US", 200)[0];
    return made;
  }();
  return *machine;
}

int Machine::Current() const {
  Require(current_device >= 0,
          "this thread has not called cudaSetDevice, so it would make a context on GPU 0");
  return current_device;
}

const std::shared_ptr<Stream>& Machine::StreamOf(cudaStream_t handle) {
  const auto entry = streams.find(handle);
  Require(entry != streams.end(), "the stream is the default one, or has been destroyed");
  return entry->second;
}

Event& Machine::EventOf(cudaEvent_t handle) {
  const auto entry = events.find(handle);
  Require(entry != events.end(), "the event does not exist, or has been destroyed");
  return entry->second;
}

const std::shared_ptr<Stream>& Machine::CurrentStream(cudaStream_t handle) {
  const std::shared_ptr<Stream>& stream = StreamOf(handle);
  Require(stream->device == Current(), "the stream is not on the thread's current GPU");
  return stream;
}

cudaStream_t Machine::StartStream(int device) {
  auto stream = std::make_shared<Stream>();
  stream->device = device;
  std::thread([this, stream] { RunStream(*this, stream); }).detach();
  return streams.emplace(reinterpret_cast<cudaStream_t>(++last_handle), stream).first->first;
}

cudaError_t Machine::Enqueue(Stream& stream, std::function<void()> work) {
  if (const cudaError_t error = gpus[stream.device].sticky_error) return error;
  stream.queue.push_back(std::move(work));
  ++stream.queued;
  stream.changed.notify_all();
  return cudaSuccess;
}

void Machine::Synchronize(int device, std::unique_lock<std::mutex>& lock) {
  std::vector<Point> ends;
  for (const auto& [handle, stream] : streams) {
    if (stream->device == device) ends.push_back(Point::EndOf(stream));
  }
  for (const Point& end : ends) end.Await(lock);
}

std::byte* Machine::Reveal(int device, const void* data, size_t size) {
  if (device < 0 || gpus[device].memory.Find(data, size) == nullptr) {
    Misuse((std::ostringstream() << size << " bytes at " << data
                                 << " are not within one allocation on GPU " << device)
               .str());
  }
  return static_cast<std::byte*>(const_cast<void*>(data)) + Memory::kSpan;
}

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  machine.Enqueue(*machine.StreamOf(stream), std::move(work));
}

int DeviceOf(cudaStream_t stream) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  return machine.StreamOf(stream)->device;
}

std::byte* Reveal(const void* data, size_t size) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  return machine.Reveal(DeviceOfMemory(data), data, size);
}

int DeviceOfMemory(const void* data) {
  const std::deque<Gpu>& gpus = Machine::Get().gpus;
  for (int i = 0; i < std::ssize(gpus); ++i) {
    if (gpus[i].memory.Contains(data)) return i;
  }
  return -1;
}

void SetMemory(int device, uint64_t bytes) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  machine.gpus.at(device).capacity = bytes;
}

void SetStickyError(int device, cudaError_t error) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  machine.gpus.at(device).sticky_error = error;
}

Counts GetCounts(int device) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  return machine.gpus.at(device).counts;
}

}  // namespace weft::cuda_double
