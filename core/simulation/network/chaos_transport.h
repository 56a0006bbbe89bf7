#ifndef CORE_SIMULATION_NETWORK_CHAOS_TRANSPORT_H_
#define CORE_SIMULATION_NETWORK_CHAOS_TRANSPORT_H_

#include <memory>

#include "core/comm/host.h"
#include "core/simulation/network/end.h"

namespace weft::simulation {

// Makes the fast or the slow transport of a machine, with the capabilities that the scenario gives
// it. They keep the Transport contract, whatever the Network does to them.
std::unique_ptr<plugin::Transport> MakeChaosTransport(const End::Place& place);

// For a Host that has those two. It listens at "node" and the node's number.
comm::HostOptions HostOn(Network& network, Machine& machine);

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_NETWORK_CHAOS_TRANSPORT_H_
