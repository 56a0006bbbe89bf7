#ifndef PLUGINS_GDR_TESTS_NODE_H_
#define PLUGINS_GDR_TESTS_NODE_H_

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/device.h"
#include "core/transport/conformance/test_host.h"
#include "plugins/gdr/tests/verbs_shim.h"

namespace weft::plugin::gdr {

using conformance::Fill;
using conformance::Holds;
using conformance::Outcome;

// A host of the gdr plugin with one peer, and memory that outlives its transfers.
class Node {
 public:
  using Values = conformance::TestHost::Settings;

  // Unless `settings` say otherwise, it is patient enough for an emulated machine under load.
  explicit Node(Values settings, std::shared_ptr<Device> device = nullptr);
  ~Node();

  // Whether the transport was made.
  absl::Status status() const { return host_.status(); }
  Transport& transport() { return host().transport(); }
  absl::Status failure() { return host().failure(kPeer); }
  std::string warnings() { return host().warnings(); }

  conformance::TestHost::Mailbox mailbox() { return host().MailboxFor(kPeer); }
  Outcome Connect(std::string_view endpoint, conformance::TestHost::Mailbox twin) {
    return host().Connect({.id = kPeer, .endpoint = endpoint, .secret = "ours"}, std::move(twin));
  }
  Outcome Offer(TransferId id, const TensorView& source) { return host().Offer(kPeer, id, source); }
  Outcome Fetch(TransferId id, const TensorView& destination, std::string_view options) {
    return host().Fetch(kPeer, id, destination, options);
  }
  Outcome Release(TransferId id) { return host().Release(kPeer, id); }
  Outcome Disconnect() { return host().Disconnect(kPeer); }

  TensorView InArena(uint64_t size);
  TensorView OnHeap(uint64_t size) { return blocks_.emplace_back(size).view(); }

 private:
  static constexpr PeerId kPeer = 1;

  conformance::TestHost& host() { return *host_.value(); }

  std::deque<conformance::Block> blocks_;
  std::vector<void*> arena_blocks_;
  absl::StatusOr<std::unique_ptr<conformance::TestHost>> host_;
};

absl::Status Connect(Node& a, Node& b);

// A whole trip. It checks no bytes, since they may be on a GPU.
absl::Status Move(Node& from, const TensorView& source, Node& to, const TensorView& destination);

// The shim, with all that it does and counts set back, and the settings that put it in place.
VerbsShim& FreshShim();
Node::Values ShimSettings();

// The memory that this process has registered with any card.
int64_t PinnedKilobytes();

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_TESTS_NODE_H_
