// Connecting, and what a peer may get wrong.

#include <string>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {
namespace {

using enum Role;

void Connects(Side& side) {
  const bool on_gpu = side.device() != nullptr;
  side.Require(
      side.transport().Moves(on_gpu ? plugin::MemoryKind::kGpu : plugin::MemoryKind::kHost),
      "the transport does not move ", on_gpu ? "GPU" : "host", " memory");
}

void ConnectsWhicheverSideIsFirst(Side& side) {
  for (const Role first : kRoles) {
    const Side::Pairing pairing = side.Introduce();
    if (!side.is(first)) side.Meet();
    const Outcome connected = side.Connect(pairing);
    if (side.is(first)) {
      side.Require(!connected.WaitFor(kSettle), "Connect finished before the twin's had begun");
      side.Meet();
    }
    side.Establish(pairing, connected);
    Move(side, kA, kKiB);
  }
}

void DoesNotConnectWithTheWrongSecret(Side& side) {
  Side::Pairing pairing = side.Introduce();
  pairing.secret = side.is_a() ? "the right secret" : "the wrong secret";
  const Outcome connected = side.Connect(pairing);
  side.Meet();
  connected.WaitFor(4 * kSettle);
  side.AwaitOk(pairing.end.Disconnect());
  side.Require(connected.fired(), "Disconnect was done before Connect");
  side.AwaitError(connected, "though the two secrets differ");
  Move(side, kA, kKiB);
}

void KeepsConnectionsApart(Side& side) {
  const End first_end = side.end();
  Transfer first(side, kA, 1, kMiB);
  first.Offer();
  side.Reconnect();
  Transfer second(side, kA, 1, kMiB);
  second.Offer();
  side.Meet();
  side.Disconnect(first_end);
  side.Meet();
  second.Start();
  second.Finish();
}

void FailsCallsThatNameAnUnknownOrDisconnectedPeer(Side& side) {
  Transfer transfer(side, kB, 1, kKiB);
  transfer.Offer();
  if (side.is_b()) return;
  const std::string options = transfer.options();
  side.Disconnect();
  for (const End& end : {side.end(), End{&side.host(), 999}}) {
    constexpr std::string_view kWhen = "for a peer that is not connected";
    side.AwaitError(end.Offer(1, transfer.buffer().view()), kWhen);
    side.AwaitError(end.Fetch(1, transfer.buffer().view(), options), kWhen);
    // There is nothing to let go of, so either result will do, as long as there is one.
    side.Await(end.Release(1)).IgnoreError();
    side.Await(end.Disconnect()).IgnoreError();
    side.transport().OnTwinMessage(end.peer, "late");
    if (end.link() != nullptr) end.link()->SendMessage(end.peer, "late");
  }
}

// Either end may be the one that notices a bad fetch by side b. Ends the connection.
void AwaitRejection(Side& side, const Transfer& transfer) {
  const std::string noticed = absl::StrCat("noticed ", transfer.seed());
  side.Eventually(
      [&] {
        return transfer.fetched.fired() || !side.host().failure(side.end().peer).ok() ||
               side.HasReceived(noticed);
      },
      "a bad fetch led to neither its `done` nor ReportFailure");
  side.Send(noticed);
  side.Disconnect();
}

void RejectsMalformedOptions(Side& side) {
  for (int variant = 0; variant < 5; ++variant) {
    if (variant > 0) side.Reconnect();
    Transfer transfer(side, kA, 1, 300 * kKiB);
    transfer.Offer();
    if (side.is_b()) {
      std::string& options = transfer.options();
      const size_t size = options.size();
      const std::string forged[] = {"", options.substr(0, size / 2), options.substr(0, size - 1),
                                    std::string(size, '\xff'), std::string(4 * kKiB, '\x01')};
      options = forged[variant];
    }
    transfer.Start();
    AwaitRejection(side, transfer);
    transfer.RequireRightOrFailed();
  }
}

// Forged options may name other bytes that the peer exports, so only the bounds can be checked.
void StaysInBoundsWhicheverByteOfTheOptionsIsForged(Side& side) {
  for (size_t byte = 0; byte < 64; ++byte) {
    if (byte > 0) side.Reconnect();
    Transfer transfer(side, kA, 1, 100 * kKiB);
    transfer.Offer();
    const bool forges = side.is_b() && byte < transfer.options().size();
    if (forges) {
      transfer.options()[byte] ^= '\x81';
      transfer.Start();
      transfer.fetched.WaitFor(kSettle);
    }
    if (side.Exchange(forges ? "forged" : "").empty() && !forges) return;
    side.Disconnect();
    if (side.is_a()) {
      side.RequirePattern(transfer.buffer(), transfer.seed(), "a source was written to");
    } else {
      side.Require(transfer.fetched.fired(), "Disconnect was done before a transfer");
    }
  }
}

void FailsIfTheDestinationIsAnotherSize(Side& side) {
  for (const size_t size : {200 * kKiB, 400 * kKiB}) {
    Transfer transfer(side, kA, 1, side.is_a() ? 300 * kKiB : size);
    transfer.Offer();
    transfer.Start();
    AwaitRejection(side, transfer);
    if (side.is_b()) side.AwaitError(transfer.fetched, "though the source is another size");
    side.Reconnect();
  }
}

}  // namespace

std::vector<Case> ConnectionCases() {
  return {
      WEFT_CASE(Connects),
      WEFT_CASE(ConnectsWhicheverSideIsFirst),
      WEFT_CASE(DoesNotConnectWithTheWrongSecret),
      WEFT_CASE(KeepsConnectionsApart),
      WEFT_CASE(FailsCallsThatNameAnUnknownOrDisconnectedPeer),
      WEFT_CASE(RejectsMalformedOptions),
      WEFT_CASE(StaysInBoundsWhicheverByteOfTheOptionsIsForged),
      WEFT_CASE(FailsIfTheDestinationIsAnotherSize),
  };
}

}  // namespace weft::conformance
