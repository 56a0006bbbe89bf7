#include "plugins/gdr/gdr_transport.h"

#include <sched.h>
#include <sys/random.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "core/transport/sdk/drain.h"
#include "plugins/gdr/connection.h"
#include "plugins/gdr/errors.h"
#include "plugins/gdr/survey.h"
#include "plugins/support/front_door.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin::gdr {
namespace {

// A host has at most one GPU, and the host memory that the card touches is placed by us. So one
// card is the nearest for all of a host's transfers.
Place PlaceOfTensors(Environment& environment) {
  if (const std::optional<DeviceInfo> gpu = FirstGpu(environment)) return PlaceOfGpu(*gpu);
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? PlaceOfCpus(cpus) : Place();
}

bool ShareAMachine(const Twin& self, const Twin& twin) {
  return std::ranges::any_of(twin.listeners, [&](const Address& address) {
    // A link-local address cannot be bound without its interface.
    return address.is_link_local()
               ? std::ranges::count(self.listeners, address.ip, &Address::ip) > 0
               : SocketAddress{address.ToSocket()}.IsOfThisMachine();
  });
}

Status NoGpu() { return {Code::kUnimplemented, "this host has no GPU"}; }

// Hands each call to the loop, which owns the connections.
class GdrTransport final : public Transport, Link, Loop::Driver {
 public:
  explicit GdrTransport(Environment& environment) : environment_(environment) {}
  ~GdrTransport() override { loop_.Stop(); }

  Status Open() {
    GDR_RETURN_IF_ERROR(Settings::Read(environment_, &settings_));
    GDR_RETURN_IF_ERROR(Library::Load(settings_.verbs_library, settings_.cm_library, &library_));
    GDR_RETURN_IF_ERROR(Card::Open(library_, settings_, PlaceOfTensors(environment_), &card_));
    if (getrandom(&self_.instance, sizeof self_.instance, 0) < 0) return SystemError("pick an id");
    GDR_RETURN_IF_ERROR(
        memory_.emplace(environment_, *card_, settings_).MakeLeases(self_.instance));
    front_door_ = FrontDoor::Of(environment_);
    GDR_RETURN_IF_ERROR(switchboard_.emplace(*card_).Open());
    self_.listeners = switchboard_->addresses();
    self_.queue_depth = card_->limits().queue_depth;
    self_.max_message_bytes = card_->limits().max_message_bytes;
    self_.max_reads_served = card_->limits().max_reads_served;
    self_.mtu = card_->limits().mtu;
    self_.leases = memory_->lease_table();
    services_.emplace(environment_, settings_, *card_, *switchboard_, self_, *memory_, loop_);
    environment_.Log(Environment::Severity::kInfo,
                     absl::StrCat("using ", card_->name(), " at ", self_.listeners[0].ToString(),
                                  ", with queues of ", self_.queue_depth));
    return loop_.Start(*this, switchboard_->descriptors(), settings_.keep_polling);
  }

  Endpoint endpoint() const override { return self_.Serialize(); }

  bool Moves(MemoryKind kind) const override {
    return kind == MemoryKind::kHost ||
           (kind == MemoryKind::kGpu && environment_.devices() != nullptr);
  }

  void Connect(const PeerInfo& peer, StatusCallback done) override {
    Twin twin;
    if (Status status = Twin::Parse(peer.endpoint, &twin); !status.ok()) return done(status);
    if (twin.instance == self_.instance) return done(Unavailable("the peer is this very host"));
    if (front_door_.is_loopback() && !ShareAMachine(self_, twin)) {
      return done(Unavailable(
          "the peer's card is on another machine, and this host listens only on loopback"));
    }
    loop_.Run([this, id = peer.id, secret = std::string(peer.secret), twin = std::move(twin),
               done = std::move(done)]() mutable {
      if (Find(id) != nullptr) return done({Code::kInvalidArgument, "it is connected already"});
      connections_
          .try_emplace(id, *services_, id, std::move(secret), std::move(twin), std::move(done))
          .first->second.Start();
    });
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  OptionsCallback done) override {
    if (!Moves(source.kind)) return done(NoGpu(), {});
    loop_.Run([=, this, done = std::move(done)]() mutable {
      if (Connection* connection = Find(peer))
        return connection->Offer(id, source, std::move(done));
      done(NotConnected(peer), {});
    });
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    if (!Moves(destination.kind)) return done(NoGpu());
    loop_.Run([=, this, copy = std::string(options), done = std::move(done)]() mutable {
      Connection* connection = Find(peer);
      if (connection == nullptr) return done(NotConnected(peer));
      connection->Fetch(id, destination, copy, std::move(done));
    });
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    loop_.Run([=, this, done = std::move(done)]() mutable {
      if (Connection* connection = Find(peer)) return connection->Release(id, std::move(done));
      done(NotConnected(peer));
    });
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    loop_.Run([this, peer, done = std::move(done)]() mutable {
      Connection* connection = Find(peer);
      if (connection == nullptr) return done({});
      connection->Disconnect([this, peer, done = std::move(done)]() mutable {
        connections_.erase(peer);
        done({});
      });
    });
  }

  void OnTwinMessage(PeerId peer, std::string_view message) override {
    loop_.Run([this, peer, copy = std::string(message)] {
      if (Connection* connection = Find(peer)) connection->OnTwinMessage(copy);
    });
  }

  void OnArenaDestroyed(int32_t device, uint64_t arena) override {
    memory_->gpu_arenas().Forget(device, arena);
  }

  Link* link() override { return this; }
  ExportAllocator* allocator() override { return &memory_->host_arenas(); }

 private:
  void SendMessage(PeerId peer, std::string_view message) override {
    loop_.Run([this, peer, copy = std::string(message)]() mutable {
      if (Connection* connection = Find(peer)) connection->SendMessage(std::move(copy));
    });
  }

  bool Poll() override {
    bool worked = false;
    for (auto& [peer, connection] : connections_) worked = connection.Poll() || worked;
    return worked;
  }

  void Arm() override {
    for (auto& [peer, connection] : connections_) connection.Arm();
  }

  void Tick() override {
    for (auto& [peer, connection] : connections_) connection.Tick();
  }

  void ReadDescriptors() override {
    switchboard_->ClearCompletionEvents();
    while (std::optional<Switchboard::Event> event = switchboard_->NextEvent()) {
      // A request's id inherits the peer of the listener that took it.
      Connection* connection = Find(event->peer);
      if (connection != nullptr && (!event->caller || connection->Admits(*event))) {
        connection->OnEvent(*std::move(event));
      } else if (event->caller) {
        library_.cm.reject(event->id, nullptr, 0);
      }
    }
  }

  Connection* Find(PeerId peer) {
    const auto found = connections_.find(peer);
    return found == connections_.end() ? nullptr : &found->second;
  }

  Environment& environment_;
  Settings settings_;
  FrontDoor front_door_;
  Library library_;
  std::unique_ptr<Card> card_;
  std::optional<Memory> memory_;
  std::optional<Switchboard> switchboard_;
  Twin self_;
  Loop loop_;
  std::optional<Services> services_;
  std::map<PeerId, Connection> connections_;
};

}  // namespace

Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport) {
  auto made = std::make_unique<GdrTransport>(environment);
  GDR_RETURN_IF_ERROR(made->Open());
  *transport = std::move(made);
  return {};
}

}  // namespace weft::plugin::gdr
