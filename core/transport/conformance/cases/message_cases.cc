// The capabilities that carry or wait for messages: link, bootstrap and polling.

#include <poll.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {
namespace {

using enum Role;
using plugin::PeerId;

// Messages of every size up to the limit, which together overflow any ring or socket buffer.
std::vector<std::string> Messages(int count) {
  std::vector<std::string> messages = {""};
  for (int i = 1; i < count; ++i) {
    std::string& message =
        messages.emplace_back(i % 10 == 0 ? plugin::kMaxMessageSize - i % 20 : i * 37 % 900, '\0');
    Fill({message.data(), message.size()}, i);
  }
  return messages;
}

void AwaitMessages(Side& side, const std::vector<std::string>& sent,
                   absl::FunctionRef<std::vector<std::string>()> received) {
  side.Eventually([&] { return received().size() >= sent.size(); }, "messages were lost");
  side.Require(received() == sent, "messages were changed, repeated or out of order");
}

void LinkQueuesInOrderWhileTheReceiverIsBusy(Side& side) {
  const End end = side.end();
  const std::vector<std::string> messages = Messages(1500);
  side.host().Freeze(side.is_b());
  side.Meet();
  for (const std::string& message : messages)
    end.link()->SendMessage(end.peer, std::string(message));
  side.Meet();
  side.host().Freeze(false);
  AwaitMessages(side, messages, [&] { return side.host().link_messages(end.peer); });
}

void LinkDeliversOneAtATimeAndInEachSendersOrder(Side& side) {
  constexpr int kThreads = 3;
  constexpr int kEach = 500;
  struct Seen {
    std::atomic<int> inside = 0;
    std::atomic<int> total = 0;
    int next[kThreads] = {};
  };
  const auto seen = std::make_shared<Seen>();
  side.host().HandleLinkMessages([seen, referee = side.referee()](PeerId, std::string_view text) {
    if (++seen->inside != 1) referee->Fault("two link messages were delivered at once");
    const int thread = text.empty() ? -1 : text[0] - '0';
    if (thread < 0 || thread >= kThreads || text != absl::StrCat(thread, seen->next[thread]++)) {
      referee->Fault("a link message was changed or out of order");
    }
    --seen->inside;
    ++seen->total;
  });
  side.Meet();
  if (side.is_b()) {
    return side.Eventually([&] { return seen->total == kThreads * kEach; }, "messages were lost");
  }
  side.InParallel(kThreads, [end = side.end()](int thread) {
    for (int i = 0; i < kEach; ++i) end.link()->SendMessage(end.peer, absl::StrCat(thread, i));
  });
}

void LinkRepliesFromInsideDeliveryWithoutRecursion(Side& side) {
  constexpr size_t kHops = 500;
  const auto hops = std::make_shared<std::atomic<size_t>>(0);
  side.host().HandleLinkMessages([link = side.end().link(), hops, referee = side.referee()](
                                     PeerId peer, std::string_view text) {
    thread_local int depth = 0;
    if (++depth > 4) referee->Fault("replies are delivered ever deeper in the stack");
    *hops = text.size();
    if (text.size() < kHops) link->SendMessage(peer, absl::StrCat(text, "."));
    --depth;
  });
  side.Meet();
  if (side.is_a()) return side.end().link()->SendMessage(side.end().peer, "");
  for (size_t seen = 0; seen < kHops; seen = *hops) {
    side.Eventually([&] { return *hops > seen; }, "a reply from inside a delivery was lost");
  }
}

void LinkStopsAtADisconnectFromInsideDelivery(Side& side) {
  const End end = side.end();
  if (side.is_a()) {
    side.Meet();
    for (int i = 0; i < 100; ++i) end.link()->SendMessage(end.peer, std::to_string(i));
    return;
  }
  const Outcome disconnected(side.referee(), "Disconnect, called from inside a delivery,");
  side.host().HandleLinkMessages(
      [end, disconnected, referee = side.referee()](PeerId peer, std::string_view text) {
        if (text == "0") return end.host->transport().Disconnect(peer, disconnected.Done());
        if (disconnected.fired())
          referee->Fault("a link message arrived after Disconnect was done");
      });
  side.Meet();
  side.AwaitOk(disconnected);
}

// Side b dials side a for the `round`th time, from 0. Returns this side's number for the other.
PeerId OpenControlChannel(Side& side, size_t round = 0) {
  PeerId peer = 50 + round;
  if (side.is_b()) {
    side.AwaitOk(side.host().Dial(peer, side.address()));
  } else {
    side.Eventually([&] { return side.host().accepted().size() > round; },
                    "OnAccept was not called");
    side.Require(side.host().accepted().size() == round + 1, "one dial was accepted twice");
    peer = side.host().accepted()[round];
  }
  side.Meet();
  return peer;
}

void BootstrapCarriesControlMessagesBothWays(Side& side) {
  const PeerId peer = OpenControlChannel(side);
  const std::vector<std::string> messages = Messages(100);
  for (const std::string& message : messages)
    side.transport().bootstrap()->SendControl(peer, message);
  AwaitMessages(side, messages, [&] { return side.host().control_messages(peer); });
}

void BootstrapDeliversLastWordsAndThenReportsTheHangUp(Side& side) {
  const std::vector<std::string> messages = Messages(30);
  plugin::Bootstrap& bootstrap = *side.transport().bootstrap();
  for (const Role leaver : kRoles) {
    const PeerId peer = OpenControlChannel(side, static_cast<size_t>(leaver));
    if (side.is(leaver)) {
      for (const std::string& message : messages) bootstrap.SendControl(peer, message);
      bootstrap.HangUp(peer);
    } else {
      side.Eventually([&] { return !side.host().failure(peer).ok(); },
                      "the peer's hang-up was not reported");
      side.Require(side.host().control_messages(peer) == messages,
                   "a hang-up was reported before the messages that preceded it had arrived");
    }
    side.Meet();
    side.Require(!side.is(leaver) || side.host().failure(peer).ok(),
                 "our own hang-up was reported as a failure");
  }
}

void BootstrapSendsAGreetingFromInsideOnAccept(Side& side) {
  side.host().HandleAccepts([bootstrap = side.transport().bootstrap()] {
    bootstrap->SendControl(77, "welcome");
    return 77;
  });
  side.Meet();
  if (side.is_a()) return;
  side.AwaitOk(side.host().Dial(50, side.address()));
  AwaitMessages(side, {"welcome"}, [&] { return side.host().control_messages(50); });
}

void BootstrapFailsADialThatIsRefused(Side& side) {
  side.host().HandleAccepts([] { return 0; });
  side.Meet();
  if (side.is_a()) return;
  side.AwaitError(side.host().Dial(50, side.address()), "when the listener said no",
                  {side.address(), "refused"});
}

void BootstrapGivesUpOnAListenerThatHasGone(Side& side) {
  if (side.is_a()) side.DestroyHost();
  side.Meet();
  if (side.is_a()) return;
  side.AwaitError(side.host().Dial(50, side.address(), 100), "with no listener", {side.address()});
  const Outcome abandoned = side.host().Dial(51, side.address(), 3'600'000);
  side.transport().bootstrap()->HangUp(51);
  side.AwaitError(abandoned, "after HangUp");
}

// TestHost sleeps on the descriptor with no timeout, so the other cases catch a lost wake-up.
void PollingGoesQuietWhenIdleAndWakesForWork(Side& side) {
  Move(side, kA, kMiB);
  pollfd descriptor = {side.transport().polling()->descriptor(), POLLIN};
  side.Require(descriptor.fd >= 0, "Polling has no descriptor");
  side.Eventually([&] { return poll(&descriptor, 1, 20) == 0; },
                  "the descriptor stays readable with nothing to do");
  side.Meet();
  Move(side, kA, kMiB);
}

}  // namespace

std::vector<Case> MessageCases() {
  return {
      WEFT_CASE(LinkQueuesInOrderWhileTheReceiverIsBusy, Case::kLink),
      WEFT_CASE(LinkDeliversOneAtATimeAndInEachSendersOrder, Case::kLink),
      WEFT_CASE(LinkRepliesFromInsideDeliveryWithoutRecursion, Case::kLink),
      WEFT_CASE(LinkStopsAtADisconnectFromInsideDelivery, Case::kLink),
      WEFT_CASE(BootstrapCarriesControlMessagesBothWays, Case::kBootstrap),
      WEFT_CASE(BootstrapDeliversLastWordsAndThenReportsTheHangUp, Case::kBootstrap),
      WEFT_CASE(BootstrapSendsAGreetingFromInsideOnAccept, Case::kBootstrap),
      WEFT_CASE(BootstrapFailsADialThatIsRefused, Case::kBootstrap),
      WEFT_CASE(BootstrapGivesUpOnAListenerThatHasGone, Case::kBootstrap),
      WEFT_CASE(PollingGoesQuietWhenIdleAndWakesForWork, Case::kPolling),
  };
}

}  // namespace weft::conformance
