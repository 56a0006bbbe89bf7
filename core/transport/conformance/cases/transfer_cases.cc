// Tensors arrive whole, whatever their size, place, number and order.

#include <algorithm>
#include <random>
#include <ranges>
#include <utility>
#include <vector>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {
namespace {

using enum Role;

void MovesEverySizeInBothDirections(Side& side) {
  for (const uint64_t size : {uint64_t{0}, uint64_t{1}, uint64_t{63}, kKiB - 1, kKiB, kKiB + 1,
                              4 * kKiB, 16 * kKiB + 1, 64 * kKiB - 1, 64 * kKiB, 256 * kKiB - 1,
                              256 * kKiB, 256 * kKiB + 1, kMiB, side.subject().largest + 3}) {
    for (const Role from : kRoles) Move(side, from, size);
  }
}

void MovesAnEmptyTensorWithNoAddress(Side& side) {
  plugin::TensorView empty = side.NewBuffer(0).view();
  empty.data = nullptr;
  if (side.is_a()) {
    const Outcome offered = side.end().Offer(1, empty);
    side.AwaitOk(offered);
    side.Send("offer", offered.options());
  } else {
    side.AwaitOk(side.end().Fetch(1, empty, side.Receive("offer")));
  }
  side.Meet();
  if (side.is_a()) side.AwaitOk(side.end().Release(1));
}

void MovesBetweenOddOffsets(Side& side) {
  for (const size_t size : {uint64_t{5}, 70 * kKiB + 1, kMiB + 7}) {
    for (const auto& [from, to] : {std::pair(1, 0), {0, 3}, {31, 17}, {63, 63}}) {
      Move(side, kA, size, from, to);
    }
  }
}

void ReadsTheCurrentBytesOfAReusedSource(Side& side) {
  Buffer& buffer = side.NewBuffer(300 * kKiB);
  for (plugin::TransferId id = 1; id <= 3; ++id) Transfer(side, kA, id, buffer).Run();
}

void FinishesTheLastOfferWhileEarlierOnesWait(Side& side) {
  std::vector<Transfer> transfers;
  for (plugin::TransferId id = 1; id <= 6; ++id) {
    transfers.emplace_back(side, kA, id, side.large() / 8).Offer();
  }
  for (Transfer& transfer : std::views::reverse(transfers)) {
    transfer.Start();
    transfer.Finish();
  }
}

void HasMoreInFlightThanAnyQueueBothWaysWithTheSameIds(Side& side) {
  std::mt19937 random(1);
  std::vector<Transfer> transfers;
  for (int id = 1; id <= side.subject().in_flight; ++id) {
    // Most are too large to ride in their options.
    const size_t size = id % 250 == 0 ? kMiB + id : random() % (8 * kKiB);
    for (const Role from : kRoles) transfers.emplace_back(side, from, id, size);
  }
  for (Transfer& transfer : transfers) transfer.Offer();
  std::ranges::shuffle(transfers, random);
  side.Meet();
  for (Transfer& transfer : transfers) transfer.Start();
  for (Transfer& transfer : transfers) transfer.Check();
  for (Transfer& transfer : transfers) transfer.Release();
}

void ServesSeveralThreadsAtOnce(Side& side) {
  constexpr int kThreads = 4;
  std::vector<Transfer> transfers[kThreads];
  for (int thread = 0; thread < kThreads; ++thread) {
    Buffer& buffer = side.NewBuffer(thread < 2 ? 100 : 300 * kKiB);
    for (int i = 1; i <= 25; ++i) {
      transfers[thread].emplace_back(side, kRoles[thread % 2], thread * 100 + i, buffer);
    }
  }
  side.InParallel(kThreads, [&](int thread) {
    for (Transfer& transfer : transfers[thread]) transfer.Run();
  });
}

}  // namespace

std::vector<Case> TransferCases() {
  return {
      WEFT_CASE(MovesEverySizeInBothDirections),
      WEFT_CASE(MovesAnEmptyTensorWithNoAddress),
      WEFT_CASE(MovesBetweenOddOffsets),
      WEFT_CASE(ReadsTheCurrentBytesOfAReusedSource),
      WEFT_CASE(FinishesTheLastOfferWhileEarlierOnesWait),
      WEFT_CASE(HasMoreInFlightThanAnyQueueBothWaysWithTheSameIds),
      WEFT_CASE(ServesSeveralThreadsAtOnce),
  };
}

}  // namespace weft::conformance
