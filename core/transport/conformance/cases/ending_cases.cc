// Transfers that are cancelled, and peers and hosts that go away with work pending.
//
// Memory that the transport has let go of is refilled at once, so that a late access shows.

#include <thread>
#include <vector>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {
namespace {

using enum Role;

constexpr uint64_t kReused = 0;  // A seed that no transfer has.

void ReleasesOffersThatAreCancelledUnread(Side& side) {
  if (side.is_a()) {
    const Buffer& source = side.NewBuffer(side.large() / 8);
    for (plugin::TransferId id = 1; id <= 100; ++id) {
      side.AwaitOk(side.end().Offer(id, source.view()));
      side.AwaitOk(side.end().Release(id));
    }
  }
  Move(side, kA, side.large() / 8);
}

void StopsReadingASourceThatIsReleasedEarly(Side& side) {
  for (const bool has_started : {true, false}) {
    Transfer transfer(side, kA, 1, side.large());
    transfer.Offer();
    if (has_started) transfer.Start();
    side.Meet();
    if (side.is_a()) {
      side.AwaitOk(side.end().Release(1));
      transfer.buffer().Fill(kReused);
    }
    side.Meet();
    if (!has_started) transfer.Start();
    if (side.is_b()) transfer.fetched.WaitFor(has_started ? kSettle : 4 * kSettle);
    side.Meet();
    side.Disconnect();
    transfer.RequireRightOrFailed();
    if (has_started) side.Reconnect();
  }
}

// All of this side's memory is free for reuse now.
void ReuseMemory(Side& side, std::vector<Transfer>& transfers) {
  for (Transfer& transfer : transfers) {
    side.Require(transfer.sends() || transfer.fetched.fired(),
                 "Disconnect was done before a transfer");
    transfer.RequireRightOrFailed();
    transfer.buffer().Fill(kReused);
  }
}

void RequireUntouched(Side& side, const std::vector<Transfer>& transfers) {
  for (const Transfer& transfer : transfers) {
    side.RequirePattern(transfer.buffer(), kReused, "memory was written to after Disconnect");
  }
}

void FinishesWhatIsPendingBeforeDisconnectIsDone(Side& side) {
  std::vector<Transfer> transfers = StartBothWays(side, 8, side.large() / 8);
  for (const Role next : {kB, kA}) {
    if (side.is(next)) {
      side.Disconnect();
      ReuseMemory(side, transfers);
      std::this_thread::sleep_for(kSettle);
    }
    side.Meet();
  }
  RequireUntouched(side, transfers);
}

void ShutsDownWithWorkPending(Side& side) {
  side.AwaitOk(side.end().Offer(100, side.NewBuffer(kMiB).view()));
  std::vector<Transfer> transfers = StartBothWays(side, 8, side.large() / 8);
  for (int i = 0; i < 50 && side.end().link() != nullptr; ++i) {
    side.end().link()->SendMessage(side.end().peer, std::string(plugin::kMaxMessageSize, 'x'));
  }
  side.DestroyHost();
  ReuseMemory(side, transfers);
  side.Meet();
  std::this_thread::sleep_for(kSettle);
  RequireUntouched(side, transfers);
}

void DisconnectsFromAFrozenPeerWhichThenGetsNoStaleBytes(Side& side) {
  Transfer transfer(side, kA, 1, side.large());
  transfer.Offer();
  if (side.is_b()) {
    side.host().Freeze(true);
    transfer.Start();
    transfer.fetched.WaitFor(kSettle);
  }
  side.Meet();
  if (side.is_a()) {
    side.Disconnect();
    transfer.buffer().Fill(kReused);
  }
  side.Meet();
  if (side.is_a()) return;
  side.host().Freeze(false);
  transfer.fetched.WaitFor(kSettle);
  side.Disconnect();
  transfer.RequireRightOrFailed();
}

void DisconnectsFromAStoppedPeerWhichThenWritesNothing(Side& side) {
  std::vector<Transfer> transfers = StartBothWays(side, 2, side.large() / 2);
  side.WhileAIsStopped([&] {
    side.Disconnect();
    ReuseMemory(side, transfers);
  });
  if (side.is_a()) {
    std::this_thread::sleep_for(2 * kSettle);
    side.Disconnect();
    ReuseMemory(side, transfers);
  }
  side.Meet();
  RequireUntouched(side, transfers);
}

// Side b goes with one transfer started, one offered to side a, and one that it has not read.
struct LostPeer {
  explicit LostPeer(Side& side)
      : side(side),
        started(side, kB, 1, side.large() / 2),
        late(side, kB, 2, kMiB),
        unread(side, kA, 1, kMiB) {
    started.Offer();
    late.Offer();
    unread.Offer();
    if (side.is_a()) late.options();
    started.Start();
    side.Meet();
  }

  // Side a's part, once side b has gone.
  void Survive() {
    late.Start();
    if (side.end().link() != nullptr) side.end().link()->SendMessage(side.end().peer, "anyone?");
    late.fetched.WaitFor(kSettle);
    const Outcome released = side.end().Release(1);
    side.Disconnect();
    side.Require(released.fired(), "Disconnect was done before a Release");
    side.Require(started.fetched.fired() && late.fetched.fired(),
                 "Disconnect was done before a transfer");
    started.RequireRightOrFailed();
    late.RequireRightOrFailed();
  }

  Side& side;
  Transfer started;
  Transfer late;
  Transfer unread;
};

void OutlivesAPeerThatVanishes(Side& side) {
  LostPeer loss(side);
  if (side.is_b()) {
    side.DestroyHost();
    loss.started.buffer().Fill(kReused);
    loss.late.buffer().Fill(kReused);
  }
  side.Meet();
  if (side.is_a()) loss.Survive();
  if (side.is_b()) side.ReplaceHost();
  side.Reconnect();
  Move(side, kA, kMiB);
}

void OutlivesAPeerThatIsKilled(Side& side) {
  LostPeer loss(side);
  side.KillB();
  loss.Survive();
}

}  // namespace

std::vector<Case> EndingCases() {
  return {
      WEFT_CASE(ReleasesOffersThatAreCancelledUnread),
      WEFT_CASE(StopsReadingASourceThatIsReleasedEarly),
      WEFT_CASE(FinishesWhatIsPendingBeforeDisconnectIsDone),
      WEFT_CASE(ShutsDownWithWorkPending),
      WEFT_CASE(DisconnectsFromAFrozenPeerWhichThenGetsNoStaleBytes),
      WEFT_CASE(DisconnectsFromAStoppedPeerWhichThenWritesNothing),
      WEFT_CASE(OutlivesAPeerThatVanishes),
      WEFT_CASE(OutlivesAPeerThatIsKilled, Case::kProcesses),
  };
}

}  // namespace weft::conformance
