// When calls return, and when and how often their callbacks fire.

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <utility>

#include "core/base/units.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {
namespace {

using enum Role;

void ReturnsAtOnceFromTensorFromTransportOptions(Side& side) {
  // A busy machine may hold up any one call, so the quickest counts.
  constexpr int kAttempts = 3;
  const absl::Duration allowed = std::max(side.subject().timeout / 40, absl::Milliseconds(250));
  std::vector<Transfer> transfers;
  for (int id = 1; id <= kAttempts; ++id) {
    transfers.emplace_back(side, kA, id, side.large() / 2).Offer();
  }
  side.WhileAIsStopped([&] {
    absl::Duration quickest = absl::InfiniteDuration();
    bool always_finished = true;
    // The host runs nothing meanwhile, as when the caller is its only thread.
    side.host().Freeze(true);
    for (Transfer& transfer : transfers) {
      const std::string& options = transfer.options();
      transfer.fetched = Outcome(side.referee(), "TensorFromTransportOptions");
      const auto finisher = std::make_shared<std::atomic<std::thread::id>>();
      const absl::Time start = SteadyNow();
      side.transport().TensorFromTransportOptions(
          side.end().peer, transfer.id(), transfer.buffer().view(), options,
          [finisher, done = transfer.fetched.Done()](plugin::Status status) mutable {
            if (status.ok()) *finisher = std::this_thread::get_id();
            done(std::move(status));
          });
      quickest = std::min(quickest, SteadyNow() - start);
      always_finished &= finisher->load() == std::this_thread::get_id();
    }
    side.host().Freeze(false);
    side.Require(quickest < allowed, "TensorFromTransportOptions blocks: it took at least ",
                 absl::FormatDuration(absl::Trunc(quickest, absl::Milliseconds(1))), " to return");
    side.Require(!always_finished, "TensorFromTransportOptions blocks: it moves all of ",
                 FormatBytes(side.large() / 2), " before it returns; use Environment::Defer");
  });
  for (Transfer& transfer : transfers) transfer.Finish();
}

// With the sender stopped, a transfer that needs its help cannot be lucky and finish in time.
void FiresDoneOnlyOnceTheBytesHaveArrived(Side& side) {
  Transfer transfer(side, kA, 1, side.large());
  transfer.Offer();
  side.WhileAIsStopped([&] {
    const plugin::TensorView view = transfer.buffer().view();
    const std::string& options = transfer.options();
    transfer.fetched = Outcome(side.referee(), "TensorFromTransportOptions");
    side.transport().TensorFromTransportOptions(
        side.end().peer, 1, view, options,
        [view, seed = transfer.seed(), referee = side.referee(),
         done = transfer.fetched.Done()](plugin::Status status) mutable {
          if (status.ok() && view.kind == plugin::MemoryKind::kHost && !Holds(view, seed)) {
            referee->Fault("`done` fired early: the tensor had not all arrived");
          }
          done(std::move(status));
        });
    if (transfer.fetched.WaitFor(2 * kSettle) && transfer.fetched.Wait().ok()) {
      side.RequirePattern(transfer.buffer(), transfer.seed(), "`done` fired early");
    }
  });
  transfer.Finish();
}

// Every case checks this of the calls that it makes. This one takes each path, and then lingers.
void FiresEachDoneExactlyOnce(Side& side) {
  for (const size_t size : {uint64_t{0}, uint64_t{100}, 100 * kKiB, kMiB}) Move(side, kA, size);
  Transfer refused(side, kA, 100, kKiB);
  refused.Offer();
  StartBothWays(side, 4, kMiB);
  if (side.is_b()) side.end().Fetch(100, refused.buffer().view(), "forged");
  side.Disconnect();
  side.Await(side.end().Offer(101, refused.buffer().view())).IgnoreError();
  std::this_thread::sleep_for(2 * kSettle);
}

void AllowsCallsFromInsideDone(Side& side) {
  Transfer first(side, kA, 1, kMiB);
  Transfer second(side, kA, 2, kMiB);
  first.Offer();
  second.Offer();
  if (side.is_a()) return;
  const Outcome fetched(side.referee(), "TensorFromTransportOptions, called from inside a `done`,");
  const Outcome disconnected(side.referee(), "Disconnect, called from inside a `done`,");
  plugin::Transport* transport = &side.transport();
  const plugin::PeerId peer = side.end().peer;
  const auto after_second = [=](plugin::Status status) {
    fetched.Done()(std::move(status));
    transport->Disconnect(peer, disconnected.Done());
  };
  const auto after_first = [=, view = second.buffer().view(),
                            options = second.options()](const plugin::Status&) {
    transport->TensorFromTransportOptions(peer, 2, view, options, after_second);
  };
  transport->TensorFromTransportOptions(peer, 1, first.buffer().view(), first.options(),
                                        after_first);
  side.AwaitOk(fetched);
  side.AwaitOk(disconnected);
  for (const Transfer& transfer : {first, second}) {
    side.RequirePattern(transfer.buffer(), transfer.seed(), "a tensor did not arrive");
  }
}

}  // namespace

std::vector<Case> CallbackCases() {
  return {
      WEFT_CASE(ReturnsAtOnceFromTensorFromTransportOptions),
      WEFT_CASE(FiresDoneOnlyOnceTheBytesHaveArrived),
      WEFT_CASE(FiresEachDoneExactlyOnce),
      WEFT_CASE(AllowsCallsFromInsideDone),
  };
}

}  // namespace weft::conformance
