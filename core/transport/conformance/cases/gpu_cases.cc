// GPU memory, which a kernel may still be using when the transport is given it.

#include <memory>
#include <optional>
#include <thread>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"
#include "core/transport/conformance/test_devices.h"

namespace weft::conformance {
namespace {

using enum Role;

// How long the imaginary kernel runs: time for a transport that does not wait to be seen.
constexpr auto kKernelTime = 4 * kSettle;
constexpr uint64_t kScratch = 0;  // A seed that no transfer has.

void WaitsForASourceToBeReady(Side& side) {
  TestDevices& devices = *side.host().test_devices();
  plugin::TransferId id = 0;
  for (const size_t size : {uint64_t{100}, kMiB}) {
    Transfer transfer(side, kA, ++id, size);
    side.Meet();
    if (side.is_a()) {
      Buffer& source = transfer.buffer();
      devices.Hold(source.view());
      const Outcome offered = side.end().Offer(id, source.view());
      // The transport may wait before it gives the options, or later, before it reads.
      const bool was_prompt = offered.WaitFor(kKernelTime);
      if (was_prompt) {
        transfer.Announce(offered);
        std::this_thread::sleep_for(kKernelTime);
      }
      source.Fill(transfer.seed());
      devices.LetGo(source.view());
      if (!was_prompt) transfer.Announce(offered);
    } else {
      transfer.Start();
      side.AwaitOk(transfer.fetched);
      side.RequirePattern(transfer.buffer(), transfer.seed(),
                          "a source was read before its `ready_event`");
    }
    transfer.Finish();
  }
}

void WaitsForADestinationToBeReady(Side& side) {
  TestDevices& devices = *side.host().test_devices();
  plugin::TransferId id = 0;
  for (const size_t size : {uint64_t{100}, kMiB}) {
    Transfer transfer(side, kA, ++id, size);
    transfer.Offer();
    if (side.is_b()) {
      Buffer& destination = transfer.buffer();
      devices.Hold(destination.view());
      transfer.Start();
      transfer.fetched.WaitFor(kKernelTime);
      destination.Fill(kScratch);
      devices.LetGo(destination.view());
      side.AwaitOk(transfer.fetched);
      side.RequirePattern(destination, transfer.seed(),
                          "a destination was written before its `ready_event`");
    }
    transfer.Finish();
  }
}

void DisconnectsWhileMemoryIsNotReady(Side& side) {
  TestDevices& devices = *side.host().test_devices();
  Transfer transfer(side, kA, 1, kMiB);
  transfer.Offer();
  const Buffer& unready = side.is_a() ? side.NewBuffer(kMiB) : transfer.buffer();
  devices.Hold(unready.view());
  transfer.Start();
  const Outcome pending = side.is_a() ? side.end().Offer(2, unready.view()) : transfer.fetched;
  side.Meet();
  // It may wait for the kernel.
  const Outcome disconnected = side.end().Disconnect();
  const bool was_prompt = disconnected.WaitFor(kSettle);
  if (was_prompt) transfer.buffer().Fill(kScratch);
  side.Require(!was_prompt || pending.fired(), "Disconnect was done before a transfer");
  devices.LetGo(unready.view());
  side.AwaitOk(disconnected);
  side.Require(pending.fired(), "Disconnect was done before a transfer");
  if (!was_prompt) transfer.buffer().Fill(kScratch);
  std::this_thread::sleep_for(kSettle);
  side.RequirePattern(transfer.buffer(), kScratch, "memory was written to after Disconnect");
}

void MovesBetweenHostAndGpuMemory(Side& side) {
  for (const size_t size : {uint64_t{100}, kMiB + 7}) {
    for (const Role from : kRoles) {
      Buffer& buffer = side.NewBuffer(size, 3, side.is_a() ? side.device() : nullptr);
      Transfer(side, from, side.NextNumber(), buffer).Run();
    }
  }
}

// A new arena often has the address of one that was freed.
void ReadsTheNewArenaAtAnOldAddress(Side& side) {
  for (plugin::TransferId id = 1; id <= 3; ++id) {
    const auto buffer =
        std::make_shared<std::optional<Buffer>>(std::in_place, kMiB, 0, side.device());
    side.Keep(buffer);
    Transfer(side, kA, id, **buffer).Run();
    side.Meet();
    buffer->reset();
    side.device()->Trim();
  }
}

}  // namespace

std::vector<Case> GpuCases() {
  return {
      WEFT_CASE(WaitsForASourceToBeReady, Case::kGpu),
      WEFT_CASE(WaitsForADestinationToBeReady, Case::kGpu),
      WEFT_CASE(DisconnectsWhileMemoryIsNotReady, Case::kGpu),
      WEFT_CASE(MovesBetweenHostAndGpuMemory, Case::kGpu | Case::kHostMemory),
      WEFT_CASE(ReadsTheNewArenaAtAnOldAddress, Case::kGpu),
  };
}

}  // namespace weft::conformance
