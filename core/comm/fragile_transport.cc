#include "core/comm/fragile_transport.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/log/check.h"

namespace weft::comm {
namespace {

using plugin::PeerId;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;

plugin::Status Broken() { return {plugin::Code::kUnavailable, FragileTransport::kReason}; }

}  // namespace

// Stands between a host and the real transport, in both directions.
class FragileTransport::Instance final : public plugin::Transport,
                                         plugin::Bootstrap,
                                         plugin::Link,
                                         plugin::Environment {
 public:
  Instance(FragileTransport& all, Environment& host, const TransportRegistry& registry,
           const std::string& inner, bool has_link)
      : all_(all), host_(host), has_link_(has_link), inner_(registry.Create(inner, *this).value()) {
    const std::lock_guard lock(all_.mutex_);
    all_.instances_.insert(this);
  }
  ~Instance() override {
    std::unique_lock lock(all_.mutex_);
    all_.instances_.erase(this);
    lock.unlock();
    inner_.reset();
  }

  // Needs the lock.
  void Report(Way way) {
    for (const auto& [id, peer] : peers_) {
      const Way ours = peer.is_caller ? Way::kReportedByCaller : Way::kReportedByListener;
      if (way == ours || way == Way::kReportedByBoth) host_.ReportFailure(id, Broken());
    }
  }

  plugin::Endpoint endpoint() const override { return inner_->endpoint(); }

  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    Note(peer.id, !peer.dialled_address.empty());
    if (all_.is_broken()) return done(Broken());
    inner_->Connect(peer, [this, done = std::move(done)](plugin::Status status) mutable {
      done(std::move(status));
      all_.Tick();
    });
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  plugin::OptionsCallback done) override {
    if (all_.Tick() && all_.way_ != Way::kSilent) return done(Broken(), {});
    inner_->TransportOptionsFromTensor(peer, id, source, std::move(done));
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  plugin::TransportOptions options, StatusCallback done) override {
    if (!all_.Tick()) {
      return inner_->TensorFromTransportOptions(peer, id, destination, options, std::move(done));
    }
    std::unique_lock lock(all_.mutex_);
    if (const auto entry = peers_.find(peer); entry != peers_.end() && all_.way_ == Way::kSilent) {
      return entry->second.stuck.push_back(std::move(done));
    }
    lock.unlock();
    done(Broken());
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    inner_->Release(peer, id, [this, done = std::move(done)](plugin::Status status) mutable {
      done(all_.Tick() && all_.way_ != Way::kSilent ? Broken() : std::move(status));
    });
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    std::unique_lock lock(all_.mutex_);
    auto entry = peers_.extract(peer);
    lock.unlock();
    if (entry) {
      for (StatusCallback& stuck : entry.mapped().stuck) stuck(Broken());
    }
    inner_->Disconnect(peer, std::move(done));
  }

  void OnTwinMessage(PeerId peer, std::string_view message) override {
    inner_->OnTwinMessage(peer, message);
  }

  Bootstrap* bootstrap() override { return inner_->bootstrap() != nullptr ? this : nullptr; }
  Link* link() override { return has_link_ ? this : nullptr; }
  plugin::ExportAllocator* allocator() override { return inner_->allocator(); }
  plugin::Adoption* adoption() override { return inner_->adoption(); }
  plugin::Polling* polling() override { return inner_->polling(); }

 private:
  struct Peer {
    bool is_caller = false;  // This end, that is.
    std::vector<StatusCallback> stuck;
  };

  void Note(PeerId peer, bool is_caller) {
    const std::lock_guard lock(all_.mutex_);
    peers_[peer].is_caller = is_caller;
  }

  void SendMessage(PeerId peer, std::string_view message) override {
    all_.Tick();
    if (!all_.loses_messages()) inner_->link()->SendMessage(peer, message);
  }

  plugin::Status Listen(std::string_view address, std::string* bound) override {
    return inner_->bootstrap()->Listen(address, bound);
  }
  void Dial(PeerId peer, std::string_view address, int64_t timeout_ms,
            StatusCallback done) override {
    Note(peer, /*is_caller=*/true);
    std::unique_lock lock(all_.mutex_);
    const auto entry = all_.redirections_.find(address);
    const std::string listener(entry == all_.redirections_.end() ? address : entry->second);
    lock.unlock();
    inner_->bootstrap()->Dial(peer, listener, timeout_ms, std::move(done));
  }
  void SendControl(PeerId peer, std::string_view message) override {
    if (!all_.loses_messages()) inner_->bootstrap()->SendControl(peer, message);
  }
  void HangUp(PeerId peer) override { inner_->bootstrap()->HangUp(peer); }

  std::optional<std::string> Setting(std::string_view name) override { return host_.Setting(name); }
  void Log(Severity severity, std::string_view message) override { host_.Log(severity, message); }
  void Defer(plugin::Callback<> work) override { host_.Defer(std::move(work)); }
  void SendToTwin(PeerId peer, std::string_view message) override {
    host_.SendToTwin(peer, message);
  }
  void ReportFailure(PeerId peer, const plugin::Status& cause) override {
    host_.ReportFailure(peer, cause);
  }
  void OnLinkMessage(PeerId peer, std::string_view message) override {
    if (!all_.loses_messages()) host_.OnLinkMessage(peer, message);
  }
  PeerId OnAccept(std::string_view address) override { return host_.OnAccept(address); }
  void OnControlMessage(PeerId peer, std::string_view message) override {
    host_.OnControlMessage(peer, message);
  }

  FragileTransport& all_;
  Environment& host_;
  const bool has_link_;
  std::map<PeerId, Peer> peers_;
  std::unique_ptr<plugin::Transport> inner_;
};

FragileTransport::FragileTransport(TransportRegistry& registry, std::string name,
                                   const std::string& inner, bool has_link) {
  const auto source =
      inner == "inproc" ? std::make_shared<TransportRegistry>() : TransportRegistry::Default();
  CHECK_OK(registry.Add(std::move(name), /*priority=*/0,
                        [this, source, inner, has_link](plugin::Environment& host,
                                                        std::unique_ptr<plugin::Transport>* made) {
                          *made = std::make_unique<Instance>(*this, host, *source, inner, has_link);
                          return plugin::Status();
                        }));
}

void FragileTransport::Break(Way way) {
  const std::lock_guard lock(mutex_);
  way_ = way;
  is_broken_ = true;
  for (Instance* instance : instances_) instance->Report(way);
}

void FragileTransport::BreakAt(int count, Way way) {
  way_ = way;
  countdown_ = count;
}

void FragileTransport::Mend() {
  countdown_ = 0;
  is_broken_ = false;
}

void FragileTransport::Redirect(const std::string& address, std::string listener) {
  const std::lock_guard lock(mutex_);
  redirections_[address] = std::move(listener);
}

bool FragileTransport::Tick() {
  if (--countdown_ == 0) Break(way_);
  return is_broken_;
}

}  // namespace weft::comm
