#ifndef CORE_COMM_FORWARDING_TRANSPORT_H_
#define CORE_COMM_FORWARDING_TRANSPORT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/transport.h"

namespace weft::comm {

// For tests: passes a transport's and a bootstrap's calls to `inner`, less those overridden.
class ForwardingTransport : public plugin::Transport, protected plugin::Bootstrap {
 public:
  explicit ForwardingTransport(std::unique_ptr<plugin::Transport> inner)
      : inner_(std::move(inner)) {}

  plugin::Endpoint endpoint() const override { return inner_->endpoint(); }
  void Connect(const plugin::PeerInfo& peer, plugin::StatusCallback done) override {
    inner_->Connect(peer, std::move(done));
  }
  void TransportOptionsFromTensor(plugin::PeerId peer, plugin::TransferId id,
                                  plugin::TensorView source,
                                  plugin::OptionsCallback done) override {
    inner_->TransportOptionsFromTensor(peer, id, source, std::move(done));
  }
  void TensorFromTransportOptions(plugin::PeerId peer, plugin::TransferId id,
                                  plugin::TensorView destination, plugin::TransportOptions options,
                                  plugin::StatusCallback done) override {
    inner_->TensorFromTransportOptions(peer, id, destination, options, std::move(done));
  }
  void Release(plugin::PeerId peer, plugin::TransferId id, plugin::StatusCallback done) override {
    inner_->Release(peer, id, std::move(done));
  }
  void Disconnect(plugin::PeerId peer, plugin::StatusCallback done) override {
    inner_->Disconnect(peer, std::move(done));
  }
  Bootstrap* bootstrap() override { return this; }

 protected:
  plugin::Status Listen(std::string_view address, std::string* bound) override {
    return inner_->bootstrap()->Listen(address, bound);
  }
  void Dial(plugin::PeerId peer, std::string_view address, int64_t timeout_ms,
            plugin::StatusCallback done) override {
    inner_->bootstrap()->Dial(peer, address, timeout_ms, std::move(done));
  }
  void SendControl(plugin::PeerId peer, std::string_view message) override {
    inner_->bootstrap()->SendControl(peer, message);
  }
  void HangUp(plugin::PeerId peer) override { inner_->bootstrap()->HangUp(peer); }

  plugin::Transport& inner() { return *inner_; }
  // Its threads may call back into a subclass, whose destructor then calls this first.
  void DestroyInner() { inner_.reset(); }

 private:
  std::unique_ptr<plugin::Transport> inner_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_FORWARDING_TRANSPORT_H_
