#include "plugins/nccl/tests/test_ranks.h"

#include <cstring>
#include <future>
#include <random>

#include "absl/log/check.h"
#include "core/base/testing.h"
#include "core/transport/registry.h"
#include "plugins/cuda/device/cuda_device.h"
#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"

namespace weft::plugin::nccl {
namespace {

PeerId PeerOf(int rank) { return rank + 1; }

template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

}  // namespace

std::vector<int32_t> Contents(const TensorView& view) {
  std::vector<int32_t> values(view.size / sizeof(int32_t));
  if (view.size != 0)
    std::memcpy(values.data(), cuda_double::Reveal(view.data, view.size), view.size);
  return values;
}

TestRank::TestRank(TestRanks& all, int rank, int device)
    : all_(all), rank_(rank), device_(Must(cuda::CudaDevice::Open(device, 0))), table_(device_) {
  transport_ = Must(TransportRegistry::Default()->Create("nccl", *this));
}

Device& TestRank::device() { return *device_; }

TensorView TestRank::Buffer(std::vector<int32_t> values) {
  if (values.empty()) return {};
  const auto count = static_cast<int64_t>(values.size());
  Tensor tensor = Must(Tensor::Allocate(DType::kInt32, {count}, *device_));
  cuda_double::Enqueue(
      device_->compute().stream().handle(),
      [data = tensor.data(), size = tensor.byte_size(), values = std::move(values)] {
        std::memcpy(cuda_double::Reveal(data, size), values.data(), size);
      });
  LentView lent = Must(LentView::Of(tensor));
  const std::lock_guard lock(mutex_);
  return buffers_.emplace_back(std::move(tensor), std::move(lent)).second.view;
}

std::shared_ptr<void> TestRank::BlockStream() {
  auto gate = std::make_shared<std::promise<void>>();
  cuda_double::Enqueue(device_->compute().stream().handle(),
                       [broken = gate->get_future().share()] { broken.wait(); });
  return gate;
}

Outcome TestRank::Join(TeamId team) {
  TeamInfo info = {.id = team, .rank = rank_, .device = device_->info().index};
  for (int rank = 0; rank < all_.size(); ++rank)
    info.peers.push_back(rank == rank_ ? 0 : PeerOf(rank));
  teams_.insert(team);
  const Outcome outcome;
  transport_->collectives()->Join(info, outcome.Done());
  return outcome;
}

Outcome TestRank::Offer(int to, TransferId id, TensorView source) {
  const Outcome outcome;
  transport_->TransportOptionsFromTensor(PeerOf(to), id, source, outcome.DoneWithOptions());
  return outcome;
}

Outcome TestRank::Fetch(int from, TransferId id, TensorView destination, std::string_view options) {
  const Outcome outcome;
  transport_->TensorFromTransportOptions(PeerOf(from), id, destination, options, outcome.Done());
  return outcome;
}

Outcome TestRank::Release(int to, TransferId id) {
  const Outcome outcome;
  transport_->Release(PeerOf(to), id, outcome.Done());
  return outcome;
}

Outcome TestRank::Run(const Collective& collective, TeamId team) {
  const Outcome outcome;
  transport_->collectives()->Run(team, collective, outcome.Done());
  return outcome;
}

Outcome TestRank::Leave(TeamId team) {
  const Outcome outcome;
  transport_->collectives()->Leave(team, outcome.Done());
  return outcome;
}

Outcome TestRank::Disconnect(int rank) {
  const Outcome outcome;
  transport_->Disconnect(PeerOf(rank), outcome.Done());
  return outcome;
}

void TestRank::Forge(int from, Message message) {
  transport_->OnTwinMessage(PeerOf(from), Encode({1, std::move(message)}));
}

std::vector<std::pair<int, absl::Status>> TestRank::failures() const {
  const std::lock_guard lock(mutex_);
  return failures_;
}

absl::Status TestRank::AwaitFailure() const {
  const bool failed = testing::Eventually([this] { return !failures().empty(); });
  return failed ? failures().front().second : absl::OkStatus();
}

std::optional<std::string> TestRank::Setting(std::string_view name) {
  return name == "timeout_ms" ? std::optional(all_.options_.timeout_ms) : std::nullopt;
}

void TestRank::Defer(Callback<> work) {
  const std::lock_guard lock(mutex_);
  deferred_.emplace_back(std::move(work));
}

void TestRank::SendToTwin(PeerId peer, std::string_view message) {
  const std::lock_guard lock(all_.mutex_);
  all_.mail_[{rank_, peer - 1}].emplace_back(message);
  all_.changed_.notify_one();
}

void TestRank::ReportFailure(PeerId peer, const Status& cause) {
  const std::lock_guard lock(mutex_);
  failures_.emplace_back(peer - 1, ToAbslStatus(cause));
}

TestRanks::TestRanks(Options options) : options_(std::move(options)) {
  for (const int device : options_.devices) {
    ranks_.push_back(std::make_unique<TestRank>(*this, size(), device));
  }
  std::vector<Outcome> connections;
  for (const auto& rank : ranks_) {
    for (const auto& twin : ranks_) {
      if (twin == rank) continue;
      const Endpoint endpoint = twin->transport().endpoint();
      rank->transport().Connect({PeerOf(twin->rank_), endpoint, "secret"},
                                connections.emplace_back().Done());
    }
  }
  carrier_ = std::thread([this] { Carry(); });
  for (const Outcome& connection : connections) EXPECT_OK(connection.Wait());
}

TestRanks::~TestRanks() {
  for (const auto& rank : ranks_) {
    for (const TeamId team : rank->teams_) EXPECT_OK(rank->Leave(team).Wait());
    for (int peer = 0; peer < size(); ++peer) EXPECT_OK(rank->Disconnect(peer).Wait());
  }
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  carrier_.join();
  ranks_.clear();
}

std::vector<absl::Status> TestRanks::JoinAll(TeamId team) {
  std::vector<Outcome> outcomes;
  for (const auto& rank : ranks_) outcomes.push_back(rank->Join(team));
  std::vector<absl::Status> results;
  for (const Outcome& outcome : outcomes) results.push_back(outcome.Wait());
  return results;
}

::testing::AssertionResult TestRanks::Join(TeamId team) {
  for (const absl::Status& status : JoinAll(team)) {
    if (!status.ok()) return testing::IsOk(status);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult TestRanks::Moves(int from, int to) {
  const TransferId id = ++last_transfer_;
  const TensorView source = ranks_[from]->Buffer(100, id);
  const TensorView destination = ranks_[to]->Buffer(100, 0);
  const std::string options = ranks_[from]->Offer(to, id, source).options();
  absl::Status status = ranks_[to]->Fetch(from, id, destination, options).Wait();
  status.Update(ranks_[from]->Release(to, id).Wait());
  if (status.ok() && Contents(destination) != std::vector<int32_t>(100, id)) {
    return ::testing::AssertionFailure() << "the wrong bytes arrived";
  }
  return testing::IsOk(status);
}

void TestRanks::Hold(int from, int to, bool held) {
  const std::lock_guard lock(mutex_);
  if (held) {
    held_.insert({from, to});
  } else {
    held_.erase({from, to});
  }
  changed_.notify_one();
}

size_t TestRanks::waiting(int from, int to) {
  const std::lock_guard lock(mutex_);
  return mail_[{from, to}].size();
}

void TestRanks::Carry() {
  std::mt19937 random(options_.seed);
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    std::vector<Link> ready;
    for (const auto& [link, messages] : mail_) {
      if (!messages.empty() && !held_.contains(link)) ready.push_back(link);
    }
    if (ready.empty()) {
      changed_.wait(lock);
      continue;
    }
    const Link link = ready[random() % ready.size()];
    const std::string message = std::move(mail_[link].front());
    mail_[link].pop_front();
    lock.unlock();
    ranks_[link.second]->transport().OnTwinMessage(PeerOf(link.first), message);
    lock.lock();
  }
}

void OnDoubles::TearDown() {
  for (int device = 0; device < 8; ++device) {
    nccl_double::Controls& controls = nccl_double::ControlsOf(device);
    controls.start_error = controls.async_error = ncclSuccess;
    controls.launch_fails = controls.stalled = controls.corrupts = false;
    EXPECT_EQ(controls.communicators, 0);
    EXPECT_EQ(controls.kernels, 0);
  }
}

Collective Sum(uint64_t id, const TensorView& data) {
  return {.id = id,
          .kind = Collective::Kind::kAllReduce,
          .element_type = static_cast<int32_t>(DType::kInt32),
          .input = data,
          .output = data};
}

}  // namespace weft::plugin::nccl
