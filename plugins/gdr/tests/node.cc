#include "plugins/gdr/tests/node.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/log/check.h"
#include "core/base/testing.h"
#include "core/transport/registry.h"
#include "plugins/gdr/library.h"

namespace weft::plugin::gdr {
namespace {

std::string ShimFile() { return std::filesystem::absolute("plugins/gdr/tests/libverbs_shim.so"); }

}  // namespace

Node::Node(Values settings, std::shared_ptr<Device> device) {
  settings.try_emplace("timeout_ms", "30000");
  host_ = conformance::TestHost::Create(*TransportRegistry::Default(), "gdr", std::move(settings),
                                        {.device = std::move(device)});
}

Node::~Node() {
  if (!host_.ok()) return;
  EXPECT_OK(Disconnect().Wait());
  for (void* block : arena_blocks_) transport().allocator()->Free(block);
  for (const conformance::Block& block : blocks_) EXPECT_TRUE(block.GuardsIntact());
}

TensorView Node::InArena(uint64_t size) {
  const TensorView block = transport().allocator()->Allocate(size);
  CHECK(block.data != nullptr) << warnings();
  arena_blocks_.push_back(block.data);
  return block;
}

absl::Status Connect(Node& a, Node& b) {
  WEFT_RETURN_IF_ERROR(a.status());
  WEFT_RETURN_IF_ERROR(b.status());
  const Outcome first = a.Connect(b.transport().endpoint(), b.mailbox());
  const Outcome second = b.Connect(a.transport().endpoint(), a.mailbox());
  absl::Status status = first.Wait();
  status.Update(second.Wait());
  return status;
}

absl::Status Move(Node& from, const TensorView& source, Node& to, const TensorView& destination) {
  static std::atomic<TransferId> last = 1'000'000;
  const TransferId id = ++last;
  const Outcome offered = from.Offer(id, source);
  absl::Status status = offered.Wait();
  if (status.ok()) status = to.Fetch(id, destination, offered.options()).Wait();
  status.Update(from.Release(id).Wait());
  return status;
}

VerbsShim& FreshShim() {
  // The shim then stands in front of the same libraries as the other tests use.
  Library library;
  CHECK(Library::Load("", "", &library).ok());
  void* handle = dlopen(ShimFile().c_str(), RTLD_NOW);
  CHECK(handle != nullptr) << dlerror();
  auto* shim = static_cast<VerbsShim*>(dlsym(handle, "weft_verbs_shim"));
  std::destroy_at(shim);
  return *std::construct_at(shim);
}

Node::Values ShimSettings() { return {{"verbs_library", ShimFile()}, {"cm_library", ShimFile()}}; }

int64_t PinnedKilobytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmPin:";) {
  }
  int64_t kilobytes = -1;
  CHECK(status >> kilobytes);
  return kilobytes;
}

}  // namespace weft::plugin::gdr
