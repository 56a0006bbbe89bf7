#include <algorithm>
#include <deque>
#include <functional>
#include <utility>

#include "core/base/status.h"
#include "core/session/group/formation.h"
#include "core/simulation/network/chaos_transport.h"
#include "core/simulation/workloads/workload.h"

namespace weft::simulation {
namespace {

enum class Collective : uint8_t {
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBarrier,
  kCount,
};

int64_t RollCount(Dice& dice) {
  // The largest takes a collective several rounds, and is lent by a Send that blocks.
  return dice.OneIn(64) ? 70'000 : dice.Pick({0, 1, 3, 50, 50, 300, 1500, 5000});
}

// What `rank` must end with, if each rank's input has `count` elements for each rank.
Values Expected(Collective kind, const std::vector<Values>& inputs, int64_t count, int root,
                int rank) {
  if (kind == Collective::kBroadcast) return inputs[root];
  if (kind == Collective::kBarrier || (kind == Collective::kReduce && rank != root)) {
    return inputs[rank];
  }
  const bool whole = kind != Collective::kReduceScatter && kind != Collective::kAllToAll;
  const bool joins = kind == Collective::kAllGather || kind == Collective::kAllToAll;
  Values result;
  for (const Values& input : inputs) {
    const auto part = whole ? std::span(input) : std::span(input).subspan(rank * count, count);
    if (joins || result.empty()) {
      result.insert(result.end(), part.begin(), part.end());
    } else {
      std::ranges::transform(result, part, result.begin(), std::plus());
    }
  }
  return result;
}

// One thread plays every rank, in a random order, with calls that do not wait for the others.
class Ranks final : public Workload {
 public:
  explicit Ranks(Trial& trial) : trial_(trial), size_(trial.scenario().nodes) {}

  void Play(Dice dice) override {
    if (groups_.empty() && !trial_.Succeeded("connecting", Form())) return;
    scripts_.assign(size_, {});
    for (int count = dice.Between(3, 8); count > 0; --count) {
      dice.OneIn(2) ? ScriptTransfer(dice) : ScriptCollective(dice);
    }
    while (!scripts_.empty()) {
      const auto script = scripts_.begin() + dice.Below(scripts_.size());
      if (script->empty()) {
        scripts_.erase(script);
      } else {
        script->front()();
        script->pop_front();
      }
    }
    for (const Started& operation : std::exchange(started_, {})) {
      trial_.Expect(operation.what, operation.result.Await(), operation.shape, operation.expected);
    }
    if (dice.OneIn(4)) SendAndLeave(dice);
  }

  void Reset() override { groups_.clear(); }

 private:
  struct Started {
    std::string_view what;
    Future<Tensor> result;
    Shape shape;
    Values expected;
  };

  // As Group::Local does, but on the trial's network.
  absl::Status Form() {
    const Scenario& scenario = trial_.scenario();
    const GroupOptions options{.transports = scenario.transports(),
                               .connect_timeout = scenario.connect_timeout(),
                               .peer_timeout = scenario.peer_timeout()};
    std::vector<std::shared_ptr<internal::Seat>> seats;
    std::vector<std::unique_ptr<comm::Host>> hosts;
    std::vector<std::string> addresses;
    for (int rank = 0; rank < size_; ++rank) {
      seats.push_back(std::make_shared<internal::Seat>(rank, size_, options));
      comm::HostOptions host = HostOn(trial_.network(), trial_.network().AddMachine(rank));
      host.on_invited = std::bind_front(&internal::Seat::Take, seats.back());
      hosts.push_back(comm::Host::Create(std::move(host)).value());
      addresses.push_back(hosts.back()->address());
    }
    comm::GroupOptions invitation = internal::Invitation(addresses, options);
    invitation.window = scenario.window;
    invitation.inline_bytes = scenario.inline_bytes;
    seats.back()->Form(*hosts.back(), std::move(invitation));
    for (int rank = size_ - 1; rank >= 0; --rank) WEFT_RETURN_IF_ERROR(seats[rank]->Await());
    for (int rank = 0; rank < size_; ++rank) {
      groups_.push_back(seats[rank]->MakeGroup(std::move(hosts[rank])));
    }
    return absl::OkStatus();
  }

  // A copy of `tensor` from the moment that the operation gives it back. It is then overwritten.
  static Future<Tensor> TakeBack(const Future<>& operation, const Tensor& tensor) {
    Promise<Tensor> promise;
    Future<Tensor> copy = promise.future();
    operation.OnReady([tensor, promise = std::move(promise)](const absl::Status& status) mutable {
      absl::StatusOr<Tensor> result = status.ok() ? tensor.Clone() : status;
      Spoil(tensor);
      promise.Set(std::move(result));
    });
    return copy;
  }

  void ScriptTransfer(Dice& dice) {
    const int from = dice.Below(size_);
    const int to = dice.Besides(from, size_);
    const char* key = dice.Pick({"", "other"});
    const Shape shape = {RollCount(dice)};
    const Values values = RollValues(dice, shape[0]);
    scripts_[from].push_back([=, this, blocks = dice.OneIn(2)] {
      const Group& group = groups_[from];
      const Tensor tensor = trial_.MakeTensor(shape, values);
      const Future<> sent =
          blocks ? Future<>(group.Send(tensor, to, key)) : group.SendAsync(tensor, to, key);
      started_.push_back({"send", TakeBack(sent, tensor), shape, values});
    });
    scripts_[to].push_back([=, this, fills = dice.OneIn(2)] {
      Tensor out = fills ? trial_.MakeTensor(shape, Values(values.size(), 0.5F)) : Tensor();
      started_.push_back({"receive", groups_[to].RecvAsync(from, key, out), shape, values});
    });
  }

  void ScriptCollective(Dice& dice) {
    const auto kind = static_cast<Collective>(dice.Below(static_cast<int>(Collective::kCount)));
    const int root = dice.Below(size_);
    const int64_t count = RollCount(dice) / (dice.OneIn(4) ? 1 : size_);
    std::vector<Values> inputs(size_);
    for (Values& input : inputs) input = RollValues(dice, count * size_);
    Shape shape = {kind == Collective::kReduceScatter ? count : count * size_};
    if (kind == Collective::kAllGather) shape.insert(shape.begin(), size_);
    for (int rank = 0; rank < size_; ++rank) {
      scripts_[rank].push_back([this, kind, root, rank, shape,
                                input = trial_.MakeTensor({count * size_}, inputs[rank]),
                                expected = Expected(kind, inputs, count, root, rank)]() mutable {
        started_.push_back(
            {"collective", Start(groups_[rank], kind, root, input), shape, std::move(expected)});
      });
    }
  }

  static Future<Tensor> Start(const Group& group, Collective kind, int root, const Tensor& input) {
    const auto spoiling = [&](Future<Tensor> result) {
      result.OnReady([input](const absl::StatusOr<Tensor>&) { Spoil(input); });
      return result;
    };
    switch (kind) {
      case Collective::kBroadcast:
        return TakeBack(group.Broadcast(input, root), input);
      case Collective::kAllReduce:
        return TakeBack(group.AllReduce(input), input);
      case Collective::kReduce:
        return TakeBack(group.Reduce(input, root), input);
      case Collective::kAllGather:
        return spoiling(group.AllGather(input));
      case Collective::kReduceScatter:
        return spoiling(group.ReduceScatter(input));
      case Collective::kAllToAll:
        return spoiling(group.AllToAll(input));
      default:
        return TakeBack(group.Barrier(), input);
    }
  }

  // What a rank has sent may be received after it has gone.
  void SendAndLeave(Dice& dice) {
    const int from = dice.Below(size_);
    const int to = dice.Besides(from, size_);
    const Shape shape = {RollCount(dice)};
    const Values values = RollValues(dice, shape[0]);
    const absl::Status sent = groups_[from].Send(trial_.MakeTensor(shape, values), to, "last");
    groups_[from].Close();
    if (trial_.Succeeded("send", sent)) {
      trial_.Expect("receive", groups_[to].Recv(from, "last"), shape, values);
    }
    Reset();
  }

  Trial& trial_;
  const int size_;
  std::vector<Group> groups_;
  std::vector<std::deque<std::function<void()>>> scripts_;  // Each rank's calls, in its own order.
  std::vector<Started> started_;
};

}  // namespace

std::unique_ptr<Workload> MakeRanks(Trial& trial) { return std::make_unique<Ranks>(trial); }

}  // namespace weft::simulation
