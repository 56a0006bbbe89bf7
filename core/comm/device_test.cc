// GPU tensors in a Group, on simulated GPUs and transports.

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <tuple>

#include "core/base/units.h"
#include "core/comm/device_team.h"
#include "core/comm/test_cluster.h"
#include "core/tensor/device_copy.h"
#include "core/tensor/simulated_device.h"
#include "core/transport/registry.h"
#include "core/transport/sdk/export.h"
#include "gmock/gmock.h"

namespace weft::comm {
namespace {

using plugin::MemoryKind;
using plugin::PeerId;
using plugin::StatusCallback;
using plugin::TensorView;
using ::testing::Contains;

// What the instances of a FakeMover share.
struct Script {
  std::atomic<int> instances = 0;
  std::atomic<int> gpu_transfers = 0;
  std::atomic<int> joins = 0;
  std::atomic<int> leaves = 0;
  int refusing_rank = -1;
};

// Moves tensors within this process, through a copy that the sender makes. Its collectives never
// end unless they are stopped.
class FakeMover final : public plugin::Transport, public plugin::Collectives {
 public:
  FakeMover(plugin::Devices* devices, Script& script, bool gpu_only)
      : devices_(devices), script_(script), gpu_only_(gpu_only) {
    ++script.instances;
  }

  plugin::Endpoint endpoint() const override { return ""; }
  bool Moves(MemoryKind kind) const override {
    return kind == MemoryKind::kGpu ? devices_ != nullptr : !gpu_only_;
  }
  plugin::Collectives* collectives() override { return gpu_only_ ? this : nullptr; }
  void Connect(const plugin::PeerInfo&, StatusCallback done) override { done({}); }

  void TransportOptionsFromTensor(PeerId, plugin::TransferId id, TensorView source,
                                  plugin::OptionsCallback done) override {
    std::unique_lock lock(mutex_);
    void* copy = (copies_[id] = std::string(source.size, '\0')).data();
    lock.unlock();
    Copy({copy, source.size}, source,
         [copy, done = std::move(done)](const plugin::Status& status) mutable {
           done(status, {reinterpret_cast<const char*>(&copy), sizeof copy});
         });
  }
  void TensorFromTransportOptions(PeerId, plugin::TransferId, TensorView destination,
                                  plugin::TransportOptions options, StatusCallback done) override {
    void* copy = nullptr;
    std::memcpy(static_cast<void*>(&copy), options.data(), sizeof copy);
    Copy(destination, {copy, destination.size}, std::move(done));
  }
  void Release(PeerId, plugin::TransferId id, StatusCallback done) override {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(copies_.contains(id)) << "another transport's transfer";
    lock.unlock();
    done({});
  }
  void Disconnect(PeerId, StatusCallback done) override { done({}); }

  void Join(const plugin::TeamInfo& team, StatusCallback done) override {
    ++script_.joins;
    if (team.rank != script_.refusing_rank) return done({});
    done({plugin::Code::kUnavailable, "this GPU serves another team"});
  }
  bool Supports(const plugin::Collective& collective) override {
    return collective.element_type == static_cast<int>(DType::kUint8);
  }
  void Run(plugin::TeamId, const plugin::Collective& collective, StatusCallback done) override {
    const std::lock_guard lock(mutex_);
    running_.emplace(collective.id, std::move(done));
  }
  void Cancel(plugin::TeamId, uint64_t id) override {
    std::unique_lock lock(mutex_);
    auto call = running_.extract(id);
    lock.unlock();
    if (call) call.mapped()({plugin::Code::kCancelled, "cancelled"});
  }
  void Leave(plugin::TeamId, StatusCallback done) override {
    ++script_.leaves;
    std::unique_lock lock(mutex_);
    auto calls = std::exchange(running_, {});
    lock.unlock();
    for (auto& [id, call] : calls) call({plugin::Code::kCancelled, "left"});
    done({});
  }

 private:
  void Copy(const TensorView& to, const TensorView& from, StatusCallback done) {
    if (to.kind == MemoryKind::kGpu || from.kind == MemoryKind::kGpu) {
      ++script_.gpu_transfers;
      return devices_->Copy(to, from, std::move(done));
    }
    EXPECT_FALSE(gpu_only_) << "it was given host memory";
    std::memcpy(to.data, from.data, to.size);
    done({});
  }

  plugin::Devices* const devices_;
  Script& script_;
  const bool gpu_only_;
  std::mutex mutex_;
  std::map<plugin::TransferId, std::string> copies_;
  std::map<uint64_t, StatusCallback> running_;
};

class DeviceGroup : public ::testing::Test {
 protected:
  // Two workers, with GPUs unless `gpus` is false, and a client without.
  absl::Status Form(std::vector<std::string> transports, bool gpus = true) {
    const auto registry = std::make_shared<TransportRegistry>();
    registry->AddInstalledPlugins();
    WEFT_RETURN_IF_ERROR(registry->AddTable(card_.get()));
    WEFT_RETURN_IF_ERROR(registry->AddTable(team_.get()));
    cluster_.emplace(2, HostOptions{.registry = registry, .bootstrap = "inproc"},
                     [&](int rank, HostOptions& options) {
                       if (gpus && rank < 2) options.device = devices_[rank];
                     });
    WEFT_ASSIGN_OR_RETURN(members_, cluster_->Form(cluster_->Options(std::move(transports))));
    return absl::OkStatus();
  }

  // Each worker's answer, which must be the same.
  absl::Status FormTeam() {
    std::vector<Future<>> answers;
    for (const int rank : {0, 1}) {
      Promise<> promise;
      answers.push_back(promise.future());
      members_[rank]->group().FormDeviceTeam({0, 1}, std::move(promise));
    }
    EXPECT_EQ(Get(answers[0]).ok(), Get(answers[1]).ok());
    return Get(answers[0]);
  }

  // A pattern that a kernel has yet to write.
  Tensor LatePattern(int rank, int64_t size, uint64_t seed) {
    SimulatedDevice& device = *devices_[rank];
    Tensor tensor = Tensor::Allocate(DType::kUint8, {size}, device).value();
    device.Launch([to = device.Reveal(tensor.data(), size), from = Pattern(size, seed)] {
      std::ranges::copy(from.bytes(), to);
    });
    return tensor;
  }

  static absl::StatusOr<Tensor> OnHost(const absl::StatusOr<Tensor>& tensor) {
    if (!tensor.ok()) return tensor;
    Promise<Tensor> promise;
    const Future<Tensor> copy = promise.future();
    CopyToHost(*tensor, SystemAllocator(), std::move(promise));
    return Get(copy);
  }

  // Sends tensors of several sizes between each two kinds of memory.
  void ExchangeAll() {
    uint64_t id = 0;
    for (const int64_t size : {0, 5, 100'003}) {
      for (const bool from_gpu : {false, true}) {
        for (const bool to_gpu : {false, true}) {
          SCOPED_TRACE(::testing::PrintToString(std::tuple(size, from_gpu, to_gpu)));
          ++id;
          members_[0]->Send(1, {1, id}, from_gpu ? LatePattern(0, size, id) : Pattern(size, id));
          const auto got = Get(members_[1]->Recv(0, {1, id}, {.adopt = true, .to_device = to_gpu}));
          ASSERT_OK(got.status());
          EXPECT_EQ(got->device(), to_gpu ? devices_[1].get() : nullptr);
          EXPECT_TRUE(IsPattern(OnHost(got), size, id));
        }
      }
    }
    EXPECT_TRUE(testing::Eventually([&] {
      return members_[0]->pins() == 0 && devices_[0]->usage()->bytes_in_use == 0 &&
             devices_[1]->usage()->bytes_in_use == 0;
    }));
  }

  Future<> RunOnTeam(uint64_t step) {
    Promise<> promise;
    Future<> result = promise.future();
    const Tensor tensor = LatePattern(0, 8, 1);
    members_[0]->group().device_team()->Run({.step = step, .input = tensor, .output = tensor},
                                            std::move(promise));
    return result;
  }

  static plugin::Factory Factory(Script& script, bool gpu_only) {
    return [&script, gpu_only](plugin::Environment& host, std::unique_ptr<plugin::Transport>* out) {
      *out = std::make_unique<FakeMover>(host.devices(), script, gpu_only);
      return plugin::Status();
    };
  }

  Script card_script_;
  Script team_script_;
  const plugin::PluginTable card_{"card", 50, Factory(card_script_, false)};
  const plugin::PluginTable team_{"team", 200, Factory(team_script_, true), /*gpu_only=*/true};
  const std::shared_ptr<SimulatedDevice> devices_[2] = {
      SimulatedDevice::Create({.index = 0}),
      SimulatedDevice::Create({.index = 1, .memory_bytes = kMiB})};
  std::optional<TestCluster> cluster_;
  Members members_;
};

TEST_F(DeviceGroup, StagesThroughATransportForHostMemory) {
  ASSERT_OK(Form({"shm"}));
  ASSERT_OK(FormTeam());
  EXPECT_EQ(members_[0]->group().device_team(), nullptr);
  ExchangeAll();
  EXPECT_EQ(members_[0]->StatsFor(1).device_transport, "");
  EXPECT_EQ(team_script_.joins, 0);
}

TEST_F(DeviceGroup, GivesGpuMemoryToATransportThatMovesIt) {
  ASSERT_OK(Form({"card"}));
  ExchangeAll();
  EXPECT_EQ(card_script_.gpu_transfers, 4);  // The large tensor's GPU ends.
  EXPECT_EQ(members_[0]->StatsFor(1).device_transport, "card");
}

TEST_F(DeviceGroup, PrefersTheTeam) {
  ASSERT_OK(Form({}));
  ASSERT_OK(FormTeam());
  ASSERT_OK(FormTeam());
  EXPECT_EQ(team_script_.joins, 2);
  ExchangeAll();
  EXPECT_EQ(team_script_.gpu_transfers, 8);  // Both ends of the four with bytes from a GPU.
  EXPECT_EQ(members_[1]->StatsFor(0).device_transport, "team");

  members_[0]->Send(2, {2, 0}, LatePattern(0, 5000, 9));
  EXPECT_TRUE(IsPattern(Get(members_[2]->Recv(0, {2, 0})), 5000, 9));
  cluster_.reset();
  EXPECT_EQ(team_script_.leaves, 2);
}

TEST_F(DeviceGroup, OneRefusalMakesAllStage) {
  team_script_.refusing_rank = 1;
  ASSERT_OK(Form({}));
  ASSERT_OK(FormTeam());
  EXPECT_EQ(members_[0]->group().device_team(), nullptr);
  EXPECT_EQ(team_script_.leaves, 2);
  ExchangeAll();
  EXPECT_EQ(team_script_.gpu_transfers, 0);
  EXPECT_THAT(members_[0]->StatsFor(1).rejected, Contains("team: this GPU serves another team"));
}

TEST_F(DeviceGroup, AForcedTeamNeverFallsBack) {
  team_script_.refusing_rank = 0;
  ASSERT_OK(Form({"team"}));
  EXPECT_FAILS(FormTeam(), "serves another team");
}

TEST_F(DeviceGroup, AForcedTeamLeavesHostMemoryToTheOthers) {
  ASSERT_OK(Form({"team"}));
  ASSERT_OK(FormTeam());
  ExchangeAll();
  EXPECT_EQ(members_[0]->StatsFor(1).transport, "inproc");
}

TEST_F(DeviceGroup, HostsWithoutGpusNeverCreateAGpuTransport) {
  ASSERT_OK(Form({"team", "card"}, /*gpus=*/false));
  ASSERT_OK(FormTeam());
  EXPECT_EQ(team_script_.instances, 0);
  EXPECT_FAILS(Get(members_[1]->Recv(0, {1, 1}, {.to_device = true})), "has no GPU");
}

TEST_F(DeviceGroup, AForcedTeamNeedsGpus) {
  EXPECT_FAILS(Form({"team"}, /*gpus=*/false), "team: on ", "no GPU");
}

// Rank 0 has begun to vote, and so waits for rank 1, which can no longer reach rank 2.
TEST(DeviceTeam, AMemberThatCannotReachAnotherStillVotes) {
  TestCluster cluster(2, {.bootstrap = "inproc"});
  GroupOptions options = cluster.Options();
  options.may_leave = true;
  ASSERT_OK_AND_ASSIGN(const Members members, cluster.Form(options));
  const auto form = [&](int rank) {
    Promise<> promise;
    Future<> settled = promise.future();
    members[rank]->group().FormDeviceTeam({0, 1, 2}, std::move(promise));
    return settled;
  };
  for (const int rank : {1, 2}) ASSERT_OK(Get(members[0]->Connect(rank)));
  const Future<> early = form(0);
  members[2]->group().Leave();
  EXPECT_FAILS(members[2]->AwaitEnd(), "closed the group");
  EXPECT_OK(Get(form(1)));
  EXPECT_OK(Get(early));
}

TEST_F(DeviceGroup, AFullGpuFailsOnlyItsReceive) {
  ASSERT_OK(Form({}));
  ASSERT_OK(FormTeam());
  members_[0]->Send(1, {0, 0}, LatePattern(0, 2 * kMiB, 1));
  EXPECT_FAILS(Get(members_[1]->Recv(0, {0, 0}, {.to_device = true})), "simulated:1 needs 2");
  ExchangeAll();
}

TEST_F(DeviceGroup, AFaultyGpuEndsTheGroupByName) {
  ASSERT_OK(Form({"shm"}));
  const Tensor tensor = LatePattern(0, 5000, 1);
  const Future<Tensor> waiting = members_[1]->Recv(0, {1, 1}, {.to_device = true});
  devices_[0]->Fail(absl::InternalError("illegal address"));
  EXPECT_FAILS(Get(members_[0]->Send(1, {1, 1}, tensor)), "illegal address");
  EXPECT_FAILS(Get(waiting), "worker 0", "illegal address");
}

TEST_F(DeviceGroup, ACollectiveEndsWithItsStepOrItsGroup) {
  ASSERT_OK(Form({}));
  ASSERT_OK(FormTeam());
  Group& group = members_[0]->group();
  const Future<> aborted = RunOnTeam(1);
  const Future<> other = RunOnTeam(2);
  group.AbortStep(1, absl::AbortedError("a kernel failed"));
  EXPECT_FAILS(Get(aborted), "a kernel failed");
  EXPECT_FAILS(Get(RunOnTeam(1)), "a kernel failed");
  EXPECT_FALSE(other.is_ready());
  members_[1]->group().Close(absl::OkStatus());
  EXPECT_FAILS(Get(other), "worker 1");
}

}  // namespace
}  // namespace weft::comm
