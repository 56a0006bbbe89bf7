#include "core/comm/test_cluster.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"

namespace weft::comm {
namespace {

// Calls `visit(offset, word, bytes)` for each word of a pattern, until it returns false.
template <typename Visit>
bool VisitPattern(int64_t size, uint64_t seed, Visit visit) {
  for (int64_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = ((offset + 1) * 0x9e3779b97f4a7c15) ^ (seed * 0xff51afd7ed558ccd);
    const bool whole = size - offset >= 8;
    if (!(whole ? visit(offset, word, 8) : visit(offset, word, size - offset))) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> TransportsUnderTest() {
  const char* names = std::getenv("COMM_TEST_TRANSPORTS");
  return absl::StrSplit(names != nullptr ? names : "inproc", ',');
}

Tensor Pattern(int64_t size, uint64_t seed, Allocator& allocator) {
  absl::StatusOr<Tensor> tensor = Tensor::Allocate(DType::kUint8, {size}, allocator);
  CHECK_OK(tensor.status());
  std::byte* data = tensor->mutable_data();
  VisitPattern(size, seed, [data](int64_t offset, uint64_t word, size_t bytes) {
    std::memcpy(data + offset, &word, bytes);
    return true;
  });
  return *std::move(tensor);
}

::testing::AssertionResult IsPattern(const absl::StatusOr<Tensor>& tensor, int64_t size,
                                     uint64_t seed) {
  if (!tensor.ok()) return testing::IsOk(tensor);
  if (tensor->dtype() != DType::kUint8 || tensor->shape() != Shape{size}) {
    return ::testing::AssertionFailure() << "it is " << tensor->type_string();
  }
  const std::byte* data = tensor->data();
  const bool same = VisitPattern(size, seed, [data](int64_t offset, uint64_t word, size_t bytes) {
    return std::memcmp(data + offset, &word, bytes) == 0;
  });
  return same ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << "its bytes differ";
}

Future<> TestMember::Connect(int rank) {
  Promise<> promise;
  Future<> future = promise.future();
  group_->Connect(rank, std::move(promise));
  return future;
}

Future<> TestMember::Send(int to, Key key, Tensor tensor) {
  Promise<> promise;
  Future<> future = promise.future();
  group_->Send(to, key, std::move(tensor), std::move(promise));
  return future;
}

Future<Tensor> TestMember::Recv(int from, Key key, RecvOptions options) {
  Promise<Tensor> promise;
  Future<Tensor> future = promise.future();
  group_->Recv(from, key, std::move(options), std::move(promise));
  return future;
}

PeerStats TestMember::StatsFor(int rank) const {
  for (const PeerStats& stats : group_->stats()) {
    if (stats.rank == rank) return stats;
  }
  return {};
}

uint64_t TestMember::pins() const {
  uint64_t pins = 0;
  for (const PeerStats& stats : group_->stats()) pins += stats.pins;
  return pins;
}

std::vector<TestMember::Message> TestMember::messages() {
  std::lock_guard lock(mutex_);
  return messages_;
}

void TestMember::OnMessage(int from, std::string_view message) {
  std::lock_guard lock(mutex_);
  messages_.emplace_back(from, message);
}

TestCluster::TestCluster(int workers, const HostOptions& options,
                         const std::function<void(int rank, HostOptions&)>& adjust) {
  for (int rank = 0; rank <= workers; ++rank) {
    HostOptions own = options;
    if (adjust) adjust(rank, own);
    if (rank < workers) {
      own.listen = "127.0.0.1:0";
      own.on_invited = [this](std::shared_ptr<Group> group) { return Record(std::move(group)); };
    }
    absl::StatusOr<std::unique_ptr<Host>> host = Host::Create(std::move(own));
    CHECK_OK(host.status());
    hosts_.push_back(*std::move(host));
  }
}

GroupOptions TestCluster::Options(std::vector<std::string> transports) const {
  GroupOptions options{.transports = std::move(transports),
                       .connect_timeout = testing::kPatience,
                       .peer_timeout = testing::kPatience};
  for (size_t rank = 0; rank + 1 < hosts_.size(); ++rank) {
    options.addresses.push_back(hosts_[rank]->address());
  }
  return options;
}

std::shared_ptr<GroupHandler> TestCluster::Record(std::shared_ptr<Group> group) {
  std::lock_guard lock(mutex_);
  return joined_.emplace_back(std::make_shared<TestMember>(std::move(group)));
}

absl::StatusOr<Members> TestCluster::Form(GroupOptions options) {
  absl::Status status =
      Get(hosts_.back()->FormGroup(std::move(options), [this](std::shared_ptr<Group> group) {
        return Record(std::move(group));
      })).status();
  std::lock_guard lock(mutex_);
  Members members = std::exchange(joined_, {});
  if (!status.ok()) return status;
  std::ranges::sort(members, {}, [](const auto& member) { return member->group().rank(); });
  return members;
}

}  // namespace weft::comm
