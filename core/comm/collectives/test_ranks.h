// Ranks in one process, and a plain reference for their collectives, for tests.

#ifndef CORE_COMM_COLLECTIVES_TEST_RANKS_H_
#define CORE_COMM_COLLECTIVES_TEST_RANKS_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/comm/collectives/collectives.h"
#include "core/comm/test_cluster.h"

namespace weft::comm {

// By position.
using Calls = std::vector<CollectiveCall>;
using Results = std::vector<absl::StatusOr<Tensor>>;

inline constexpr CollectiveKind kKindsWithTensors[] = {
    CollectiveKind::kBroadcast, CollectiveKind::kAllReduce,     CollectiveKind::kReduce,
    CollectiveKind::kAllGather, CollectiveKind::kReduceScatter, CollectiveKind::kAllToAll};

// float32, whose sum depends on its order, or uint8.
Tensor RandomTensor(DType dtype, const Shape& shape, uint64_t seed);
// What each rank should get. Call it before anything works in place.
std::vector<Tensor> Reference(const Calls& calls);
::testing::AssertionResult HaveBits(const Results& results, const std::vector<Tensor>& expected);

// Passes everything on to a real Group, but has a GPU and a team of the test's choosing.
class SpyGroup final : public Group {
 public:
  explicit SpyGroup(Group& real) : real_(real) {}

  std::shared_ptr<Device> gpu;
  std::shared_ptr<DeviceTeam> team;
  // Runs before each Recv, with its number from 0.
  std::function<void(int)> before_recv;
  std::atomic<int> loans = 0;
  std::atomic<int> receives = 0;
  std::atomic<int> deferrals = 0;
  std::atomic<int64_t> most_bytes_lent = 0;  // At one time.

  void Lend(int to, Key key, Tensor tensor, DoneCallback done) override;
  void Recv(int from, Key key, RecvOptions options, RecvCallback done) override;
  void Defer(absl::AnyInvocable<void()> work) override;
  const std::shared_ptr<Device>& device() const override { return gpu; }
  std::shared_ptr<DeviceTeam> device_team() const override { return team; }

  int rank() const override { return real_.rank(); }
  int size() const override { return real_.size(); }
  const GroupOptions& options() const override { return real_.options(); }
  std::string Describe(int rank) const override { return absl::StrCat("rank ", rank); }
  void Connect(int rank, DoneCallback done) override { real_.Connect(rank, std::move(done)); }
  void Post(int rank, std::string message) override { real_.Post(rank, std::move(message)); }
  void Send(int to, Key key, Tensor tensor, DoneCallback done) override {
    real_.Send(to, key, std::move(tensor), std::move(done));
  }
  void Withdraw(int to, Key key) override { real_.Withdraw(to, key); }
  bool CancelRecv(int from, Key key, absl::Status cause) override {
    return real_.CancelRecv(from, key, std::move(cause));
  }
  std::shared_ptr<Allocator> ExportAllocator(int rank, std::shared_ptr<Allocator> other) override {
    return real_.ExportAllocator(rank, std::move(other));
  }
  void FormDeviceTeam(std::vector<int> ranks, DoneCallback done) override {
    real_.FormDeviceTeam(std::move(ranks), std::move(done));
  }
  void AbortStep(uint64_t step, absl::Status cause) override {
    real_.AbortStep(step, std::move(cause));
  }
  void RetireStepsBelow(uint64_t step) override { real_.RetireStepsBelow(step); }
  void Close(absl::Status cause) override { real_.Close(std::move(cause)); }
  void Leave() override { real_.Leave(); }
  absl::Status status() const override { return real_.status(); }
  std::vector<PeerStats> stats() const override { return real_.stats(); }

 private:
  Group& real_;
  std::atomic<int64_t> bytes_lent_ = 0;
};

class TestRanks {
 public:
  TestRanks(int size, const std::string& transport, int window = 256, bool may_leave = false);

  SpyGroup& group(int rank) const { return *groups_[rank]; }
  std::shared_ptr<Group> shared(int rank) const { return groups_[rank]; }

  // One call for each of `ranks`, or of all, in a new step, with random inputs. The root is last.
  Calls Make(CollectiveKind kind, const Shape& shape, DType dtype = DType::kFloat32,
             std::vector<int> ranks = {});

  Future<Tensor> Start(int rank, CollectiveCall call) const;
  // Call i is made by the rank at position i of the first call's list.
  Results Run(const Calls& calls) const;
  ::testing::AssertionResult MatchReference(const Calls& calls) const;

  // No pin is left, and a large all-reduce among `ranks`, or all, is right.
  ::testing::AssertionResult StillWork(std::vector<int> ranks = {});

 private:
  const int size_;
  uint64_t step_ = 0;
  // Before the cluster, whose end waits for the callbacks that use them.
  Members members_;
  std::vector<std::shared_ptr<SpyGroup>> groups_;
  TestCluster cluster_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_TEST_RANKS_H_
