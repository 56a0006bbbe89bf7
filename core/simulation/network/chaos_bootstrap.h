#ifndef CORE_SIMULATION_NETWORK_CHAOS_BOOTSTRAP_H_
#define CORE_SIMULATION_NETWORK_CHAOS_BOOTSTRAP_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/simulation/network/end.h"

namespace weft::simulation {

// Listens and dials on a Network. A dial to an address where no machine is up fails at once.
class ChaosBootstrap final : public plugin::Bootstrap {
 public:
  explicit ChaosBootstrap(const End::Place& place) : place_(place) {}
  ~ChaosBootstrap() override;

  plugin::Status Listen(std::string_view address, std::string* bound) override;
  void Dial(plugin::PeerId peer, std::string_view address, int64_t timeout_ms,
            plugin::StatusCallback done) override;
  void SendControl(plugin::PeerId peer, std::string_view message) override;
  void HangUp(plugin::PeerId peer) override;

 private:
  bool Accept(End& dialler);

  const End::Place place_;
  std::shared_ptr<plugin::Drain> alive_ = std::make_shared<plugin::Drain>();

  std::mutex mutex_;  // Comes before the Network's.
  int accepting_ = 0;
  // The host may use an id before OnAccept has returned it. Null is its hanging up.
  std::vector<std::pair<plugin::PeerId, std::optional<std::string>>> early_;

  plugin::PeerTable<End> channels_;
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_NETWORK_CHAOS_BOOTSTRAP_H_
