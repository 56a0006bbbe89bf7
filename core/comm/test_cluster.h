// Hosts in one process, and Groups over them, for tests.

#ifndef CORE_COMM_TEST_CLUSTER_H_
#define CORE_COMM_TEST_CLUSTER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/base/future.h"
#include "core/base/testing.h"
#include "core/comm/host.h"

namespace weft::comm {

template <typename T>
Future<T>::Result Get(const Future<T>& future) {
  if (!future.WaitFor(testing::kPatience))
    return absl::UnknownError("the test ran out of patience");
  return future.Await();
}

// Those that the variable COMM_TEST_TRANSPORTS lists, or inproc.
std::vector<std::string> TransportsUnderTest();

// `size` bytes that depend on `seed`.
Tensor Pattern(int64_t size, uint64_t seed, Allocator& allocator = SystemAllocator());
::testing::AssertionResult IsPattern(const absl::StatusOr<Tensor>& tensor, int64_t size,
                                     uint64_t seed);

// One member of a Group, which records its events.
class TestMember final : public GroupHandler {
 public:
  using Message = std::pair<int, std::string>;

  explicit TestMember(std::shared_ptr<Group> group) : group_(std::move(group)) {}

  Group& group() const { return *group_; }
  Future<> Connect(int rank);
  Future<> Send(int to, Key key, Tensor tensor);
  Future<Tensor> Recv(int from, Key key, RecvOptions options = {});

  PeerStats StatsFor(int rank) const;
  uint64_t pins() const;
  std::vector<Message> messages();
  // Waits for OnEnd.
  absl::Status AwaitEnd() const { return Get(ended_); }

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override { end_.Set(cause); }

 private:
  const std::shared_ptr<Group> group_;
  Promise<> end_;
  const Future<> ended_ = end_.future();
  std::mutex mutex_;
  std::vector<Message> messages_;
};

// By rank, so the client is last.
using Members = std::vector<std::shared_ptr<TestMember>>;

// Workers and a client. Form one Group at a time.
class TestCluster {
 public:
  // `options` are every Host's, less the listener and the handler.
  TestCluster(int workers, const HostOptions& options,
              const std::function<void(int rank, HostOptions&)>& adjust = nullptr);

  // Options that name every worker, and whose timeouts suit a loaded machine.
  GroupOptions Options(std::vector<std::string> transports = {}) const;
  absl::StatusOr<Members> Form(GroupOptions options);

  // By rank. Reset one to shut it down.
  std::unique_ptr<Host>& host(int rank) { return hosts_[rank]; }

 private:
  std::shared_ptr<GroupHandler> Record(std::shared_ptr<Group> group);

  std::mutex mutex_;
  Members joined_;
  std::vector<std::unique_ptr<Host>> hosts_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_TEST_CLUSTER_H_
