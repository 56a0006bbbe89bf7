// What a transport holds on to, and the capabilities that lend memory: allocator and adoption.

#include <dirent.h>
#include <sys/mman.h>

#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"
#include "core/transport/conformance/test_devices.h"

namespace weft::conformance {
namespace {

using plugin::TensorView;

// Memory that this process has locked, or that a driver has pinned for it.
int64_t PinnedBytes() {
  std::ifstream status("/proc/self/status");
  int64_t total = 0;
  for (std::string word; status >> word;) {
    if (int64_t kib = 0; (word == "VmLck:" || word == "VmPin:") && status >> kib)
      total += kib * 1024;
  }
  return total;
}

int OpenDescriptors() {
  DIR* folder = opendir("/proc/self/fd");
  if (folder == nullptr) return 0;
  int count = 0;
  while (readdir(folder) != nullptr) ++count;
  closedir(folder);
  return count;
}

// Pools fill up in the first rounds. What grows with each of the later ones is a leak.
void LeaksNoPin(Side& side) {
  constexpr int kRounds = 16;
  constexpr int64_t kSize = 128 * kKiB;
  const auto work = [&] {
    for (int round = 0; round < kRounds; ++round) {
      for (const Role from : kRoles) Move(side, from, kSize);
      const plugin::TransferId unread = side.NextNumber();
      side.AwaitOk(side.end().Offer(unread, side.NewBuffer(kSize).view()));
      side.AwaitOk(side.end().Release(unread));
    }
    side.Meet();
  };
  const TestDevices* devices = side.host().test_devices();
  const auto blocks = [devices] { return devices != nullptr ? devices->blocks_in_use() : 0; };
  work();
  const int64_t pinned_before = PinnedBytes();
  const int descriptors_before = OpenDescriptors();
  const int blocks_before = blocks();
  side.Meet();
  work();
  side.Eventually([&] { return PinnedBytes() - pinned_before < kRounds * kSize / 2; },
                  "memory stays pinned after Release: VmLck or VmPin grows with each tensor");
  side.Eventually([&] { return OpenDescriptors() - descriptors_before < kRounds / 2; },
                  "descriptors stay open after Release");
  side.Eventually([&] { return blocks() - blocks_before < kRounds / 2; },
                  "blocks from Devices::Allocate are not freed after Release");
}

// Side a sends `source`, which holds the pattern of `id`.
void SendHostMemory(Side& side, plugin::TransferId id, TensorView source, size_t offset = 0) {
  if (side.is_a()) {
    const Outcome offered = side.end().Offer(id, source);
    side.AwaitOk(offered);
    side.Send("offer", offered.options());
  } else {
    Buffer& destination = side.NewBuffer(source.size, offset, nullptr);
    side.AwaitOk(side.end().Fetch(id, destination.view(), side.Receive("offer")));
    side.RequirePattern(destination, id, "the bytes that arrived are not the source's");
  }
  side.Meet();
  if (side.is_a()) side.AwaitOk(side.end().Release(id));
}

// A registration that is cached by address would still name the old pages.
void ReadsTheNewPagesOfARemappedSource(Side& side) {
  constexpr size_t kSize = kMiB;
  const auto map = [&](void* at) {
    void* data = mmap(at, kSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
    side.Require(data != MAP_FAILED, "the suite could not map memory");
    return data;
  };
  const TensorView source = {map(nullptr), kSize};
  side.Keep(std::shared_ptr<void>(source.data, [](void* data) { munmap(data, kSize); }));
  for (plugin::TransferId id = 1; id <= 3; ++id) {
    map(source.data);
    Fill(source, id);
    SendHostMemory(side, id, source);
  }
}

TensorView AllocateAndFill(Side& side, uint64_t size, uint64_t seed) {
  TensorView block = side.transport().allocator()->Allocate(size);
  side.Require(block.data != nullptr, "the allocator has no block of ", size, " bytes");
  side.Require(block.size >= size, "the allocator gave ", block.size, " bytes for ", size);
  side.Require(reinterpret_cast<uintptr_t>(block.data) % 64 == 0, "a block is not 64-byte aligned");
  block.size = size;
  Fill(block, seed);
  return block;
}

void AllocatorGivesAlignedSeparateBlocksThatCanBeSent(Side& side) {
  plugin::ExportAllocator& allocator = *side.transport().allocator();
  std::vector<TensorView> blocks;
  for (const uint64_t size : {1, 100, 4096, 70'000, 70'000, 3'000'000}) {
    blocks.push_back(side.is_a() ? AllocateAndFill(side, size, blocks.size() + 1)
                                 : TensorView{.size = size});
  }
  allocator.Trim();
  for (size_t i = 0; i < blocks.size(); ++i) {
    SendHostMemory(side, i + 1, blocks[i], i);
    if (side.is_a()) allocator.Free(blocks[i].data);
  }
  side.Require(allocator.Allocate(~uint64_t{0} - 10).data == nullptr,
               "the allocator gave a block for a size that overflows");
}

void AdoptedViewOutlivesDisconnectAndTheBlocksReuse(Side& side) {
  constexpr uint64_t kSize = 200'000;
  const End end = side.end();
  if (side.is_a()) {
    plugin::ExportAllocator& allocator = *side.transport().allocator();
    const TensorView block = AllocateAndFill(side, kSize, 1);
    const Outcome offered = end.Offer(1, block);
    side.AwaitOk(offered);
    side.Send("offer", offered.options());
    side.Receive("adopted");
    side.Disconnect();
    side.Meet();
    side.Meet();
    allocator.Free(block.data);
    allocator.Free(AllocateAndFill(side, kSize, 2).data);
    allocator.Trim();
    return side.Send("reused");
  }
  plugin::Adoption& adoption = *side.transport().adoption();
  const std::string options = side.Receive("offer");
  side.Require(adoption.Adopt(end.peer, 1, kSize, "") == nullptr, "empty options were adopted");
  side.Require(adoption.Adopt(end.peer, 1, ~uint64_t{0} - 10, options) == nullptr,
               "more bytes were adopted than were offered");
  const TensorView view = {const_cast<void*>(adoption.Adopt(end.peer, 1, kSize, options)), kSize};
  side.Require(view.data != nullptr, "a block of the transport's own allocator was not adopted");
  side.Require(Holds(view, 1), "an adopted view does not hold the source's bytes");
  side.Send("adopted");
  side.Meet();
  side.Disconnect();
  side.Meet();
  side.Receive("reused");
  side.Require(Holds(view, 1), "a block was handed out again while a lost peer had adopted it");
  adoption.EndAdoption(end.peer, 1);
}

}  // namespace

std::vector<Case> MemoryCases() {
  return {
      WEFT_CASE(LeaksNoPin),
      WEFT_CASE(ReadsTheNewPagesOfARemappedSource, Case::kHostMemory),
      WEFT_CASE(AllocatorGivesAlignedSeparateBlocksThatCanBeSent, Case::kAllocator),
      WEFT_CASE(AdoptedViewOutlivesDisconnectAndTheBlocksReuse, Case::kAllocator | Case::kAdoption),
  };
}

}  // namespace weft::conformance
