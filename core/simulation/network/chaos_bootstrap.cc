#include "core/simulation/network/chaos_bootstrap.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"

namespace weft::simulation {

using plugin::PeerId;

ChaosBootstrap::~ChaosBootstrap() {
  {
    const Network::Lock lock = place_.network.Acquire();
    std::erase_if(place_.network.listeners(),
                  [this](const Network::Listener& listener) { return listener.alive == alive_; });
  }
  plugin::Drain::Await(std::move(alive_));
}

plugin::Status ChaosBootstrap::Listen(std::string_view address, std::string* bound) {
  *bound = absl::StrCat(address, place_.machine.node);  // The same for each life of the node.
  const Network::Lock lock = place_.network.Acquire();
  place_.network.listeners().push_back(
      {*bound, &place_.machine, std::bind_front(&ChaosBootstrap::Accept, this), alive_});
  return {};
}

void ChaosBootstrap::Dial(PeerId peer, std::string_view address, int64_t /*timeout_ms*/,
                          plugin::StatusCallback done) {
  Network::Lock lock = place_.network.Acquire();
  const auto& listeners = place_.network.listeners();
  const auto listener = std::ranges::find(listeners, address, &Network::Listener::address);
  const int remote = listener == listeners.end() ? -1 : listener->machine->node;
  lock.unlock();
  const std::shared_ptr<End> end = End::Open(place_, remote, peer, channels_);
  if (end == nullptr) return done({plugin::Code::kFailedPrecondition, "the peer's id is in use"});
  end->Dial(std::string(address), std::move(done));
}

bool ChaosBootstrap::Accept(End& dialler) {
  std::unique_lock lock(mutex_);
  ++accepting_;
  lock.unlock();
  const PeerId peer = place_.environment.OnAccept(absl::StrCat("node", dialler.node(), ":1"));
  lock.lock();
  const auto end = peer == 0 ? nullptr : End::Open(place_, dialler.node(), peer, channels_);
  if (end != nullptr) end->Accept(dialler);
  bool hung_up = false;
  for (const auto& [named, message] : early_) {
    if (named != peer || end == nullptr || hung_up) continue;
    hung_up = !message.has_value();
    if (message) end->Send(*message);
  }
  if (--accepting_ == 0) early_.clear();
  lock.unlock();
  if (hung_up) HangUp(peer);
  return end != nullptr;
}

void ChaosBootstrap::SendControl(PeerId peer, std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (const auto end = channels_.Find(peer)) return end->Send(message);
  if (accepting_ > 0) early_.emplace_back(peer, message);
}

void ChaosBootstrap::HangUp(PeerId peer) {
  {
    const std::lock_guard lock(mutex_);
    if (accepting_ > 0) early_.emplace_back(peer, std::nullopt);
  }
  channels_.Disconnect(peer, [](const plugin::Status&) {});
}

}  // namespace weft::simulation
