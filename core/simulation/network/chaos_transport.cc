#include "core/simulation/network/chaos_transport.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/simulation/network/chaos_bootstrap.h"
#include "core/transport/registry.h"

namespace weft::simulation {
namespace {

using plugin::Code;
using plugin::NotConnected;
using plugin::PeerId;
using plugin::Status;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;
using plugin::TransportOptions;

constexpr uint64_t kLargestBlock = uint64_t{1} << 30;

std::string OptionsFor(TransferId id, uint64_t size) { return absl::StrCat(id, ":", size); }

// Counts for as long as it lives.
class Counted {
 public:
  explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
  ~Counted() { --count_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

 private:
  std::atomic<int>& count_;
};

// Hands out each block once, and spoils it when it is freed, so that a late read shows.
class Arena final : public plugin::ExportAllocator {
 public:
  explicit Arena(std::atomic<int>& in_use) : in_use_(in_use) {}

  TensorView Allocate(uint64_t size) override {
    if (size > kLargestBlock) return {};
    absl::StatusOr<StorageRef> block = SystemAllocator().Allocate(size);
    if (!block.ok()) return {};
    void* const data = (*block)->data();
    ++in_use_;
    const std::lock_guard lock(mutex_);
    blocks_.emplace(data, *std::move(block));
    return {.data = data, .size = size, .arena = 1};
  }

  void Free(void* data) override {
    const std::lock_guard lock(mutex_);
    std::fill_n(static_cast<char*>(data), blocks_.at(data)->size(), '\x7f');
    --in_use_;
  }

  void Trim() override {}

 private:
  std::atomic<int>& in_use_;
  std::mutex mutex_;
  std::map<void*, StorageRef> blocks_;
};

class ChaosTransport final : public plugin::Transport, plugin::Link, plugin::Adoption {
 public:
  explicit ChaosTransport(const End::Place& place)
      : counted_(place.network.census().transports),
        place_(place),
        scenario_(place.network.scenario()),
        arena_(place.network.census().blocks),
        bootstrap_({place.network, place.machine, place.environment, Wire::kControl}) {}

  plugin::Endpoint endpoint() const override { return absl::StrCat(place_.machine.node); }

  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    int remote = 0;
    if (!absl::SimpleAtoi(peer.endpoint, &remote)) {
      return done({Code::kInvalidArgument, "the peer's endpoint is malformed"});
    }
    const std::shared_ptr<End> end = End::Open(place_, remote, peer.id, ends_);
    if (end == nullptr) return done({Code::kFailedPrecondition, "the peer is already connected"});
    const auto name = [&](int from, int to) {
      return absl::StrCat(from, ">", to, is_fast() ? "+" : "-", peer.secret);
    };
    end->Connect(name(end->node(), remote), name(remote, end->node()), std::move(done));
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  plugin::OptionsCallback done) override {
    const std::shared_ptr<End> end = ends_.Find(peer);
    if (end == nullptr) return done(NotConnected(peer), "");
    end->Offer(id, source,
               [options = OptionsFor(id, source.size), done = std::move(done)](
                   Status status) mutable { done(std::move(status), options); });
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    const std::shared_ptr<End> end = ends_.Find(peer);
    if (end == nullptr) return done(NotConnected(peer));
    if (options != OptionsFor(id, destination.size)) {
      return done({Code::kInvalidArgument, "the options describe another transfer"});
    }
    end->Fetch(id, destination, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    if (const std::shared_ptr<End> end = ends_.Find(peer)) done = end->Release(id, std::move(done));
    if (done) ends_.FailWhenDrained(peer, std::move(done));
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    ends_.Disconnect(peer, std::move(done));
  }

  plugin::Bootstrap* bootstrap() override { return is_fast() ? nullptr : &bootstrap_; }
  Link* link() override {
    return (is_fast() ? scenario_.fast_has_link : scenario_.slow_has_link) ? this : nullptr;
  }
  plugin::ExportAllocator* allocator() override {
    return is_fast() && scenario_.fast_allocates ? &arena_ : nullptr;
  }
  Adoption* adoption() override { return is_fast() && scenario_.fast_adopts ? this : nullptr; }

 private:
  bool is_fast() const { return place_.wire == Wire::kFast; }

  void SendMessage(PeerId peer, std::string_view message) override {
    if (const std::shared_ptr<End> end = ends_.Find(peer)) end->Send(message);
  }

  const void* Adopt(PeerId peer, TransferId id, uint64_t size, TransportOptions options) override {
    const std::shared_ptr<End> end = ends_.Find(peer);
    if (end == nullptr || options != OptionsFor(id, size)) return nullptr;
    Tensor view = end->Adopt(id, size);
    if (!view) return nullptr;
    ++place_.network.census().adoptions;
    const std::lock_guard lock(mutex_);
    return (views_[{peer, id}] = std::move(view)).data();
  }

  void EndAdoption(PeerId peer, TransferId id) override {
    std::unique_lock lock(mutex_);
    const auto view = views_.extract({peer, id});
    lock.unlock();
    CHECK(view) << "the host ended an adoption that it did not have";
    if (const std::shared_ptr<End> end = ends_.Find(peer)) end->EndAdoption(id, view.mapped());
    --place_.network.census().adoptions;
  }

  const Counted counted_;  // First: the Network may go once this has.
  const End::Place place_;
  const Scenario& scenario_;
  Arena arena_;

  std::mutex mutex_;
  std::map<std::pair<PeerId, TransferId>, Tensor> views_;

  ChaosBootstrap bootstrap_;
  plugin::PeerTable<End> ends_;
};

}  // namespace

std::unique_ptr<plugin::Transport> MakeChaosTransport(const End::Place& place) {
  return std::make_unique<ChaosTransport>(place);
}

comm::HostOptions HostOn(Network& network, Machine& machine) {
  const auto factory = [&](Wire wire) -> TransportRegistry::Factory {
    return [&network, &machine, wire](plugin::Environment& environment,
                                      std::unique_ptr<plugin::Transport>* transport) {
      *transport = MakeChaosTransport({network, machine, environment, wire});
      return Status();
    };
  };
  auto registry = std::make_shared<TransportRegistry>();
  CHECK_OK(registry->Add(kFastTransport, 2, factory(Wire::kFast)));
  CHECK_OK(registry->Add(kSlowTransport, 1, factory(Wire::kSlow)));
  return {.registry = std::move(registry),
          .bootstrap = kSlowTransport,
          .listen = "node",
          .greeting_timeout = absl::Hours(1)};
}

}  // namespace weft::simulation
