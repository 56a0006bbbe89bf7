#include "core/simulation/workloads/cluster_workload.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/session/client/cluster_state.h"
#include "core/session/server/start_worker.h"
#include "core/simulation/network/chaos_transport.h"

namespace weft::simulation {

using internal::ClusterState;

ClusterWorkload::ClusterWorkload(Trial& trial) : trial_(trial) {
  Network& network = trial.network();
  for (int node = 0; node < workers(); ++node) {
    // A successor is started now, so that it can take over in the middle of any event.
    for (int life = 0; life <= trial.scenario().deaths(node); ++life) {
      const auto state = life == 0 ? Machine::State::kUp : Machine::State::kSpare;
      const comm::HostOptions host = HostOn(network, network.AddMachine(node, state));
      const WorkerOptions options{.listen = host.listen, .threads = trial.scenario().threads};
      workers_.push_back(internal::StartWorker(options, host).value());
    }
    addresses_.push_back(workers_.back()->address());
  }
}

void ClusterWorkload::Connect() {
  const Scenario& scenario = trial_.scenario();
  client_ = &trial_.network().AddMachine(workers());
  const auto state = ClusterState::Create({.transports = scenario.transports(),
                                           .connect_timeout = scenario.connect_timeout(),
                                           .peer_timeout = scenario.peer_timeout(),
                                           .max_steps_in_flight = scenario.max_steps_in_flight,
                                           .window = scenario.window},
                                          HostOn(trial_.network(), *client_),
                                          {.addresses = addresses_}, scenario.inline_bytes);
  if (!trial_.Succeeded("connecting", state.status())) return;
  fetched_ = (*state)->memory();
  cluster_ = ClusterState::Handle(*state);
}

void ClusterWorkload::Play(Dice dice) {
  if (!cluster_) Connect();
  if (cluster_) PlayOn(*cluster_, dice);
}

void ClusterWorkload::Reset() {
  Drop();
  if (client_->state == Machine::State::kDead) cluster_.reset();
}

std::string ClusterWorkload::Leftovers() {
  const absl::StatusOr<std::vector<WorkerStats>> all = cluster_->Stats();
  if (!all.ok()) return all.status().ToString();
  std::vector<std::string> held;
  const auto note = [&](std::string_view holder, uint64_t count, std::string_view what) {
    if (count > 0) held.push_back(absl::StrCat(holder, " holds ", count, " ", what));
  };
  for (const WorkerStats& stats : *all) {
    for (const PeerStats& peer : stats.peers) note(stats.address, peer.pins, "pins");
    note(stats.address, stats.contexts, "contexts");
    note(stats.address, stats.resident_buffers, "Buffers");
    note(stats.address, stats.bytes_in_use, "pooled bytes");
  }
  note("the client", fetched_->stats().bytes_in_use, "pooled bytes");
  return absl::StrJoin(held, ", ");
}

int ClusterWorkload::RollReplicas(Dice& dice) const {
  const int replicas = dice.Pick({1, 1, 1, 2, 2, workers()});
  return workers() % replicas == 0 ? replicas : 1;
}

RunOptions RollRunOptions(Dice& dice) {
  switch (dice.Below(10)) {
    case 0:
      return {.cancellation = Cancellation()};
    case 1:
      return {.timeout = absl::Microseconds(dice.Between(20, 3000))};
    default:
      return {};
  }
}

Stopped MayStop(const RunOptions& options) {
  return Stopped(options.cancellation || options.timeout != absl::InfiniteDuration());
}

}  // namespace weft::simulation
