// Every tensor of a session passes through its Group, so this one place sees them all: edges,
// inputs, outputs, weights, and the pieces of collectives.

#include <utility>

#include "core/session/tracing/recorder.h"

namespace weft::tracing {
namespace {

using comm::DoneCallback;
using comm::Key;

Recorder::Crossing CrossingNow(bool is_arrival, int peer, Key key, const Tensor& tensor) {
  return {.is_arrival = is_arrival,
          .peer = peer,
          .key = key,
          .bytes = tensor ? tensor.byte_size() : 0,
          .on_device = tensor && tensor.device() != nullptr,
          .time = Now()};
}

// A send is timed before it starts, and an arrival after it has ended, so the two are in order.
class RecordedGroup final : public comm::Group {
 public:
  RecordedGroup(std::shared_ptr<Group> group, std::shared_ptr<Recorder> recorder)
      : group_(std::move(group)), recorder_(std::move(recorder)) {}

  void Send(int to, Key key, Tensor tensor, DoneCallback done) override {
    if (recorder_->is_on()) recorder_->Add(CrossingNow(/*is_arrival=*/false, to, key, tensor));
    group_->Send(to, key, std::move(tensor), std::move(done));
  }

  void Lend(int to, Key key, Tensor tensor, DoneCallback done) override {
    if (recorder_->is_on()) recorder_->Add(CrossingNow(/*is_arrival=*/false, to, key, tensor));
    group_->Lend(to, key, std::move(tensor), std::move(done));
  }

  // The caller falls back on Send.
  bool TrySendInline(int to, Key key, const Tensor& tensor) override {
    return !recorder_->is_on() && group_->TrySendInline(to, key, tensor);
  }

  void Recv(int from, Key key, comm::RecvOptions options, comm::RecvCallback done) override {
    if (recorder_->is_on()) {
      done = [recorder = recorder_, from, key,
              next = std::move(done)](absl::StatusOr<Tensor> value) mutable {
        if (value.ok()) recorder->Add(CrossingNow(/*is_arrival=*/true, from, key, *value));
        next(std::move(value));
      };
    }
    group_->Recv(from, key, std::move(options), std::move(done));
  }

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }
  const comm::GroupOptions& options() const override { return group_->options(); }
  std::string Describe(int rank) const override { return group_->Describe(rank); }
  void Connect(int rank, DoneCallback done) override { group_->Connect(rank, std::move(done)); }
  void Post(int rank, std::string message) override { group_->Post(rank, std::move(message)); }
  void Withdraw(int to, Key key) override { group_->Withdraw(to, key); }
  bool CancelRecv(int from, Key key, absl::Status cause) override {
    return group_->CancelRecv(from, key, std::move(cause));
  }
  std::shared_ptr<Allocator> ExportAllocator(int rank,
                                             std::shared_ptr<Allocator> fallback) override {
    return group_->ExportAllocator(rank, std::move(fallback));
  }
  void Defer(absl::AnyInvocable<void()> work) override { group_->Defer(std::move(work)); }
  std::weak_ptr<internal::Driver> driver() const override { return group_->driver(); }
  const std::shared_ptr<Device>& device() const override { return group_->device(); }
  void FormDeviceTeam(std::vector<int> ranks, DoneCallback done) override {
    group_->FormDeviceTeam(std::move(ranks), std::move(done));
  }
  std::shared_ptr<comm::DeviceTeam> device_team() const override { return group_->device_team(); }
  void AbortStep(uint64_t step, absl::Status cause) override {
    group_->AbortStep(step, std::move(cause));
  }
  void RetireStepsBelow(uint64_t step) override { group_->RetireStepsBelow(step); }
  void Close(absl::Status cause) override { group_->Close(std::move(cause)); }
  void Leave() override { group_->Leave(); }
  absl::Status status() const override { return group_->status(); }
  std::vector<comm::PeerStats> stats() const override { return group_->stats(); }
  std::vector<comm::Wait> Waits() const override { return group_->Waits(); }

 private:
  const std::shared_ptr<Group> group_;
  const std::shared_ptr<Recorder> recorder_;
};

}  // namespace

std::shared_ptr<comm::Group> Recorded(std::shared_ptr<comm::Group> group,
                                      std::shared_ptr<Recorder> recorder) {
  return std::make_shared<RecordedGroup>(std::move(group), std::move(recorder));
}

}  // namespace weft::tracing
