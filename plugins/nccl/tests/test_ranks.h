// Ranks in one process that drive the plugin directly, on the doubles.

#ifndef PLUGINS_NCCL_TESTS_TEST_RANKS_H_
#define PLUGINS_NCCL_TESTS_TEST_RANKS_H_

#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/transport/conformance/test_host.h"
#include "core/transport/device_table.h"
#include "plugins/nccl/protocol.h"

namespace weft::cuda {
class CudaDevice;
}

namespace weft::plugin::nccl {

using conformance::Outcome;

// What the GPU holds now, whatever its streams have yet to do.
std::vector<int32_t> Contents(const TensorView& view);

class TestRanks;

// One host. It knows rank r as peer r + 1.
class TestRank final : private Environment {
 public:
  TestRank(TestRanks& all, int rank, int device);

  Transport& transport() { return *transport_; }
  Device& device();

  // Memory that is ready, and holds the values, once the compute stream has done what it has been
  // given. It lives as long as the rank.
  TensorView Buffer(std::vector<int32_t> values);
  TensorView Buffer(size_t count, int32_t value) { return Buffer(std::vector(count, value)); }
  // Blocks the compute stream until the result is destroyed.
  std::shared_ptr<void> BlockStream();

  Outcome Join(TeamId team = 1);
  Outcome Offer(int to, TransferId id, TensorView source);
  Outcome Fetch(int from, TransferId id, TensorView destination, std::string_view options);
  Outcome Release(int to, TransferId id);
  Outcome Run(const Collective& collective, TeamId team = 1);
  void Cancel(uint64_t id) { transport_->collectives()->Cancel(1, id); }
  Outcome Leave(TeamId team = 1);
  Outcome Disconnect(int rank);
  // As if `from` had sent it, for the first team.
  void Forge(int from, Message message);

  // The ranks that were reported as failed, in order, and why.
  std::vector<std::pair<int, absl::Status>> failures() const;
  // Waits for the first of them.
  absl::Status AwaitFailure() const;

 private:
  std::optional<std::string> Setting(std::string_view name) override;
  void Log(Severity, std::string_view) override {}
  void Defer(Callback<> work) override;
  void SendToTwin(PeerId peer, std::string_view message) override;
  void ReportFailure(PeerId peer, const Status& cause) override;
  void OnLinkMessage(PeerId, std::string_view) override {}
  PeerId OnAccept(std::string_view) override { return 0; }
  void OnControlMessage(PeerId, std::string_view) override {}
  Devices* devices() override { return &table_; }

  TestRanks& all_;
  const int rank_;
  const std::shared_ptr<cuda::CudaDevice> device_;
  DeviceTable table_;
  mutable std::mutex mutex_;
  std::vector<std::pair<Tensor, LentView>> buffers_;
  std::vector<std::pair<int, absl::Status>> failures_;
  std::set<TeamId> teams_;
  std::unique_ptr<Transport> transport_;
  std::vector<std::jthread> deferred_;

  friend class TestRanks;
};

// Connected ranks. Each link keeps its own order, but links overtake each other at random.
class TestRanks {
 public:
  struct Options {
    std::vector<int> devices;  // By rank.
    std::string timeout_ms = "60000";
    uint32_t seed = 1;
  };

  explicit TestRanks(Options options);
  // Leaves and disconnects.
  ~TestRanks();

  int size() const { return static_cast<int>(ranks_.size()); }
  TestRank& operator[](int rank) { return *ranks_[rank]; }

  // Each rank's result.
  std::vector<absl::Status> JoinAll(TeamId team = 1);
  ::testing::AssertionResult Join(TeamId team = 1);
  // A whole transfer, with its bytes checked.
  ::testing::AssertionResult Moves(int from, int to);

  // Keeps back the messages of one link.
  void Hold(int from, int to, bool held = true);
  size_t waiting(int from, int to);

 private:
  using Link = std::pair<int, int>;

  void Carry();

  const Options options_;
  std::vector<std::unique_ptr<TestRank>> ranks_;
  TransferId last_transfer_ = 1'000'000;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Link, std::deque<std::string>> mail_;
  std::set<Link> held_;
  bool stopping_ = false;
  std::thread carrier_;

  friend class TestRank;
};

// Undoes the test's changes to the doubles, and checks that no communicator or kernel is left.
class OnDoubles : public ::testing::Test {
 protected:
  void TearDown() override;
};

// Sums `data` in place.
Collective Sum(uint64_t id, const TensorView& data);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_TESTS_TEST_RANKS_H_
