#include <csignal>
#include <cstring>
#include <vector>

#include "core/base/future.h"
#include "core/base/testing.h"
#include "core/base/units.h"
#include "core/tensor/device_copy.h"
#include "core/tensor/simulated_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor Bytes(Allocator& allocator, int64_t size) {
  return Tensor::Allocate(DType::kUint8, {size}, allocator).value();
}

absl::StatusOr<std::vector<uint8_t>> Download(Tensor tensor) {
  Promise<Tensor> promise;
  const Future<Tensor> copy = promise.future();
  CopyToHost(std::move(tensor), SystemAllocator(),
             [promise = std::move(promise)](absl::StatusOr<Tensor> result) mutable {
               promise.Set(std::move(result));
             });
  WEFT_ASSIGN_OR_RETURN(const Tensor host, copy.Await());
  const auto* data = reinterpret_cast<const uint8_t*>(host.data());
  return std::vector<uint8_t>(data, data + host.byte_size());
}

void FillLate(SimulatedDevice& device, const Tensor& tensor, uint8_t value) {
  device.Launch([data = device.Reveal(tensor.data(), tensor.byte_size()), size = tensor.byte_size(),
                 value] { std::memset(data, value, size); });
}

TEST(DeviceDeathTest, TheHostCannotTouchGpuMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto device = SimulatedDevice::Create({});
  Tensor tensor = Bytes(*device, 8);
  const auto touch = [&] {
    std::signal(SIGSEGV, SIG_DFL);  // ThreadSanitizer's handler sometimes hangs as it symbolizes.
    *static_cast<volatile std::byte*>(tensor.mutable_data()) = std::byte{1};
  };
  EXPECT_EXIT(touch(), ::testing::KilledBySignal(SIGSEGV), "");
}

TEST(DeviceCopyTest, WaitsForTheKernelThatProducesItsSource) {
  const auto device = SimulatedDevice::Create({.lateness = absl::Milliseconds(5)});
  const Tensor tensor = Bytes(*device, 1000);
  device->Launch([] { absl::SleepFor(absl::Milliseconds(30)); });
  FillLate(*device, tensor, 7);
  EXPECT_THAT(Download(tensor).value(), AllOf(::testing::SizeIs(1000), Each(7)));
}

TEST(DeviceCopyTest, WaitsForTheLastUserOfItsDestination) {
  const auto device = SimulatedDevice::Create({});
  device->Launch([] { absl::SleepFor(absl::Milliseconds(30)); });
  FillLate(*device, Bytes(*device, 3), 9);  // Freed at once, while its kernel is still queued.

  Tensor host = Bytes(SystemAllocator(), 3);
  std::memcpy(host.mutable_data(), "\1\2\3", 3);
  Promise<Tensor> promise;
  const Future<Tensor> uploaded = promise.future();
  CopyToDevice(host, *device, [promise = std::move(promise)](absl::StatusOr<Tensor> copy) mutable {
    promise.Set(std::move(copy));
  });
  EXPECT_THAT(Download(uploaded.Await().value()).value(), ElementsAre(1, 2, 3));
}

TEST(DeviceCopyTest, FailsWithTheDevicesFault) {
  const auto device = SimulatedDevice::Create({});
  const Tensor tensor = Bytes(*device, 8);
  device->Fail(absl::InternalError("illegal address"));
  EXPECT_EQ(Download(tensor).status(), absl::InternalError("illegal address"));
}

TEST(DeviceTest, AFullDeviceNamesItselfAndTheBytes) {
  const auto device = SimulatedDevice::Create({.index = 3, .memory_bytes = 4 * kMiB});
  const Tensor held = Bytes(*device, 3 * kMiB);
  EXPECT_THAT(device->Allocate(2 * kMiB).status().message(),
              AllOf(HasSubstr("simulated:3"), HasSubstr("needs 2"), HasSubstr("has 1")));
}

TEST(DeviceTest, TrimAnnouncesEmptyArenasAndKeepsTheRest) {
  const auto device = SimulatedDevice::Create({});
  std::vector<uint64_t> freed;
  const auto watch = device->WatchArenas([&](uint64_t arena) { freed.push_back(arena); });
  const Tensor kept = Bytes(*device, 100);
  const uint64_t dropped = device->FindArena(Bytes(*device, 8 * kMiB).data()).value().id;
  device->Trim();
  EXPECT_THAT(freed, ElementsAre(dropped));
  EXPECT_TRUE(device->FindArena(kept.data()).has_value());
}

}  // namespace
}  // namespace weft
