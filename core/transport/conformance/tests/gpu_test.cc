// The suite's GPU mode, on a simulated device and a transport that stages through host memory.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/tensor/simulated_device.h"
#include "core/transport/conformance/conformance.h"
#include "core/transport/sdk/drain.h"

namespace weft::conformance {
namespace {

using plugin::Drain;
using plugin::PeerId;
using plugin::Status;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;

enum class Flaw : uint8_t { kNone, kReadsEarly, kWritesEarly, kKeepsABlock };

// inproc, with each tensor copied to or from host memory of its own.
class Staged final : public plugin::Transport {
 public:
  Staged(std::unique_ptr<Transport> inner, plugin::Devices& devices, Flaw flaw)
      : inner_(std::move(inner)), devices_(devices), flaw_(flaw) {
    if (flaw == Flaw::kKeepsABlock) devices.Allocate(0, plugin::MemoryKind::kHost, 100);
  }

  plugin::Endpoint endpoint() const override { return inner_->endpoint(); }
  bool Moves(plugin::MemoryKind) const override { return true; }
  void OnTwinMessage(PeerId peer, std::string_view message) override {
    inner_->OnTwinMessage(peer, message);
  }

  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    {
      const std::lock_guard lock(mutex_);
      drains_[peer.id] = std::make_shared<Drain>();
    }
    inner_->Connect(peer, std::move(done));
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  plugin::OptionsCallback done) override {
    if (flaw_ == Flaw::kReadsEarly) source.ready_event = nullptr;
    const TensorView stage = NewStage(source.size);
    Copy(stage, source,
         [=, this, drain = DrainOf(peer), done = std::move(done)](Status status) mutable {
           if (!status.ok()) return done(status, {});
           inner_->TransportOptionsFromTensor(peer, id, stage, std::move(done));
         });
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  plugin::TransportOptions options, StatusCallback done) override {
    if (flaw_ == Flaw::kWritesEarly) destination.ready_event = nullptr;
    const TensorView stage = NewStage(destination.size);
    StatusCallback finish = [drain = DrainOf(peer), done = std::move(done)](Status status) mutable {
      done(std::move(status));
    };
    inner_->TensorFromTransportOptions(
        peer, id, stage, options, [=, this, finish = std::move(finish)](Status status) mutable {
          if (!status.ok()) return finish(status);
          Copy(destination, stage, std::move(finish));
        });
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    inner_->Release(peer, id, std::move(done));
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Drain> drain = std::exchange(drains_[peer], nullptr);
    lock.unlock();
    if (drain == nullptr) return inner_->Disconnect(peer, std::move(done));
    drain->Then(std::move(done), {});
    inner_->Disconnect(peer, [drain](const Status&) {});
  }

 private:
  std::shared_ptr<Drain> DrainOf(PeerId peer) {
    const std::lock_guard lock(mutex_);
    return drains_[peer];
  }
  TensorView NewStage(size_t size) {
    const std::lock_guard lock(mutex_);
    return stages_.emplace_back(size).view();
  }
  void Copy(const TensorView& to, const TensorView& from, StatusCallback done) {
    if (to.kind != from.kind) return devices_.Copy(to, from, std::move(done));
    std::copy_n(static_cast<const char*>(from.data), from.size, static_cast<char*>(to.data));
    done({});
  }

  std::mutex mutex_;
  std::vector<Block> stages_;
  std::map<PeerId, std::shared_ptr<Drain>> drains_;
  const std::unique_ptr<Transport> inner_;
  plugin::Devices& devices_;
  const Flaw flaw_;
};

std::shared_ptr<TransportRegistry> RegistryWith(Flaw flaw) {
  const auto registry = std::make_shared<TransportRegistry>();
  const absl::Status added =
      registry->Add("staged", 1, [flaw](plugin::Environment& environment, auto* transport) {
        auto inner = TransportRegistry::Default()->Create("inproc", environment);
        *transport =
            std::make_unique<Staged>(std::move(inner).value(), *environment.devices(), flaw);
        return Status();
      });
  return added.ok() ? registry : nullptr;
}

Subject StagedWith(Flaw flaw) {
  return {.transport = "staged",
          .registry = RegistryWith(flaw),
          .open_device =
              [](int) { return SimulatedDevice::Create({.lateness = absl::Microseconds(20)}); },
          .largest = 4 << 20,
          .in_flight = 300};
}

void ExpectCaught(Flaw flaw, std::string_view name, std::string_view reason) {
  const CaseResult result = RunOnThreads(StagedWith(flaw), name);
  EXPECT_EQ(result.verdict, CaseResult::Verdict::kFailed);
  EXPECT_THAT(result.reason, ::testing::HasSubstr(reason));
}

TEST(GpuMode, CatchesASourceThatIsReadBeforeItIsReady) {
  ExpectCaught(Flaw::kReadsEarly, "WaitsForASourceToBeReady", "read before its `ready_event`");
}

TEST(GpuMode, CatchesADestinationThatIsWrittenBeforeItIsReady) {
  ExpectCaught(Flaw::kWritesEarly, "WaitsForADestinationToBeReady", "written before its");
}

TEST(GpuMode, CatchesABlockThatIsNeverFreed) {
  ExpectCaught(Flaw::kKeepsABlock, "Connects", "never freed 1");
}

}  // namespace
}  // namespace weft::conformance

WEFT_CONFORMANCE_SUITE(Staged, {::weft::conformance::StagedWith(::weft::conformance::Flaw::kNone)});
