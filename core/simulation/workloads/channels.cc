#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>

#include "core/simulation/network/chaos_transport.h"
#include "core/simulation/workloads/workload.h"

namespace weft::simulation {
namespace {

using GroupPtr = std::shared_ptr<comm::Group>;

// One tensor's trip.
struct Trip {
  int from = 0;
  int to = 0;
  comm::Key key;
  Shape shape;
  Values values;
  Stopped stopped = Stopped::kNo;
};
using TripPtr = std::shared_ptr<const Trip>;

// Hands out `done` callbacks, and counts the calls of each. Thread-safe.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Entry {
    std::string_view what;
    TripPtr trip;
    absl::StatusOr<Tensor> result;  // Null for a send.
  };

  explicit Ledger(Journal& journal) : journal_(journal) {}

  comm::RecvCallback Open(std::string_view what, TripPtr trip) {
    const std::lock_guard lock(mutex_);
    ++open_;
    return [self = shared_from_this(), what, trip = std::move(trip),
            calls = std::make_shared<int>()](absl::StatusOr<Tensor> result) {
      const std::lock_guard lock(self->mutex_);
      if (++*calls > 1) {
        return self->journal_.Violate(Breach::kDoneNotOnce, std::string(what) + " ended twice");
      }
      --self->open_;
      self->ended_.push_back({what, trip, std::move(result)});
      self->changed_.notify_one();
    };
  }

  // Waits for some to end. Empty once all have.
  std::vector<Entry> Next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return open_ == 0 || !ended_.empty(); });
    return std::exchange(ended_, {});
  }

 private:
  Journal& journal_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int open_ = 0;
  std::vector<Entry> ended_;
};

class Channels final : public Workload {
 public:
  explicit Channels(Trial& trial) : trial_(trial), size_(trial.scenario().nodes) {}

  void Play(Dice dice) override {
    if (hosts_.empty() && !trial_.Succeeded("connecting", Form())) return Reset();
    const uint64_t first = last_step_ + 1;
    for (int count = dice.Between(1, 3); count > 0; --count) ScriptStep(dice, ++last_step_);
    for (; !calls_.empty(); calls_.pop_back()) {
      std::swap(calls_[dice.Below(calls_.size())], calls_.back());
      calls_.back()();
    }
    for (auto ended = ledger_->Next(); !ended.empty(); ended = ledger_->Next()) {
      for (const Ledger::Entry& entry : ended) Judge(entry);
      ended.clear();  // A loan does not end while its tensor is adopted.
    }
    for (const GroupPtr& group : groups_) group->RetireStepsBelow(first);
  }

  void Reset() override {
    hosts_.clear();
    groups_.clear();
  }

 private:
  absl::Status Form() {
    const Scenario& scenario = trial_.scenario();
    comm::GroupOptions options{.transports = scenario.transports(),
                               .window = scenario.window,
                               .inline_bytes = scenario.inline_bytes,
                               .connect_timeout = scenario.connect_timeout(),
                               .peer_timeout = scenario.peer_timeout()};
    groups_.resize(size_);
    const comm::HandlerFactory join = [this](const GroupPtr& group) {
      groups_[group->rank()] = group;
      return nullptr;
    };
    for (int node = 0; node < size_; ++node) {
      comm::HostOptions host = HostOn(trial_.network(), trial_.network().AddMachine(node));
      host.on_invited = join;
      hosts_.push_back(comm::Host::Create(std::move(host)).value());
      if (node < size_ - 1) options.addresses.push_back(hosts_.back()->address());
    }
    return hosts_.back()->FormGroup(std::move(options), join).Await().status();
  }

  comm::Group& member(int rank) const { return *groups_[rank]; }

  // Its calls may be made in any order.
  void ScriptStep(Dice& dice, uint64_t step) {
    const bool aborted = dice.OneIn(4);
    for (int rank = 0; aborted && rank < size_; ++rank) {
      calls_.push_back(
          [=, this] { member(rank).AbortStep(step, absl::CancelledError("aborted")); });
    }
    for (int id = dice.Between(2, 10); id > 0; --id) {
      const int from = dice.Below(size_);
      const int64_t count = dice.Pick({0, 4, 100, 100, 1000, 6000});
      const auto trip = std::make_shared<const Trip>(Trip{from,
                                                          dice.Besides(from, size_),
                                                          {step, static_cast<uint64_t>(id)},
                                                          {count},
                                                          RollValues(dice, count),
                                                          Stopped(aborted)});
      calls_.push_back([=, this, lends = dice.OneIn(2), withdraws = dice.OneIn(2)] {
        lends ? Lend(trip) : Send(trip);
        if (lends && withdraws) member(from).Withdraw(trip->to, trip->key);
      });
      calls_.push_back([=, this, adopts = dice.OneIn(2)] {
        member(trip->to).Recv(from, trip->key, {.adopt = adopts},
                              ledger_->Open("keyed receive", trip));
      });
    }
  }

  void Send(const TripPtr& trip) {
    member(trip->from)
        .Send(trip->to, trip->key, trial_.MakeTensor(trip->shape, trip->values),
              [done = ledger_->Open("keyed send", trip)](const absl::Status& status) mutable {
                done(ResultOfSend(status));
              });
  }

  void Lend(const TripPtr& trip) {
    const Tensor tensor = trial_.MakeTensor(trip->shape, trip->values);
    member(trip->from)
        .Lend(trip->to, trip->key, tensor,
              [tensor, done = ledger_->Open("loan", trip)](const absl::Status& status) mutable {
                Spoil(tensor);
                done(ResultOfSend(status));
              });
  }

  static absl::StatusOr<Tensor> ResultOfSend(const absl::Status& status) {
    if (!status.ok()) return status;
    return Tensor();
  }

  void Judge(const Ledger::Entry& entry) {
    const Trip& trip = *entry.trip;
    if (entry.result.status() == comm::Withdrawn()) return Send(entry.trip);
    if (trial_.Succeeded(entry.what, entry.result.status(), trip.stopped)) {
      const Tensor& tensor = *entry.result;
      return trial_.Expect(entry.what, tensor ? Difference(tensor, trip.shape, trip.values) : "");
    }
    // As a client does, since other members may be waiting for what has failed.
    for (const GroupPtr& group : groups_) group->AbortStep(trip.key.step, entry.result.status());
  }

  Trial& trial_;
  const int size_;
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>(trial_.journal());
  std::vector<GroupPtr> groups_;  // By rank.
  std::vector<std::unique_ptr<comm::Host>> hosts_;
  std::vector<std::function<void()>> calls_;
  uint64_t last_step_ = 0;
};

}  // namespace

std::unique_ptr<Workload> MakeChannels(Trial& trial) { return std::make_unique<Channels>(trial); }

}  // namespace weft::simulation
