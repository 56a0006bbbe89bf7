// Turns a Transport subclass into the C table that a host loads.
//
//   weft::plugin::Status CreatePigeon(weft::plugin::Environment& environment,
//                                     std::unique_ptr<weft::plugin::Transport>* transport);
//   WEFT_EXPORT_TRANSPORT("pigeon", 50, CreatePigeon);
//
// An error from the factory means "unavailable here, because". No exception reaches the host: one
// that escapes a method is reported as a failure of the peer that the call named, and a `done` that
// is destroyed without having been called fires with an error.
//
// Link with exports.lds, or compile with -fvisibility=hidden. Otherwise, in a program that exports
// its own symbols, the plugin would run the host's copy of this SDK, which may be another release.

#ifndef CORE_TRANSPORT_SDK_EXPORT_H_
#define CORE_TRANSPORT_SDK_EXPORT_H_

#include <functional>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/imported_environment.h"
#include "core/transport/sdk/marshal.h"
#include "core/transport/sdk/transport.h"

namespace weft::plugin {

using Factory = std::function<Status(Environment&, std::unique_ptr<Transport>*)>;

namespace abi {

// A Transport, as a table.
class ExportedTransport {
 public:
  static const WeftTransport* Create(const Factory& factory, const WeftEnvironment* host,
                                     WeftCallback reply, void* context) noexcept {
    std::unique_ptr<ExportedTransport> instance;
    Status status;
    const Status thrown = Catch([&] {
      instance.reset(new ExportedTransport(host));
      status = instance->Start(factory);
    });
    if (!thrown.ok()) status = thrown;
    Call(reply, context, status);
    return status.ok() ? &instance.release()->table_ : nullptr;
  }

 private:
  explicit ExportedTransport(const WeftEnvironment* host) : environment_(host) {}

  // Runs body(transport). An exception fails `peer`, or is logged if that is 0.
  template <typename Body>
  static void Enter(void* self, PeerId peer, Body body) noexcept {
    auto& instance = *static_cast<ExportedTransport*>(self);
    const Status thrown = Catch([&] { body(*instance.transport_); });
    if (thrown.ok()) return;
    if (peer != 0) return instance.environment_.ReportFailure(peer, thrown);
    instance.environment_.Log(Environment::Severity::kError, thrown.message());
  }

  Status Start(const Factory& factory) {
    if (!environment_.complete()) {
      return {Code::kFailedPrecondition, "the host lacks functions that this plugin needs"};
    }
    if (Status status = factory(environment_, &transport_); !status.ok()) return status;
    if (transport_ == nullptr) return {Code::kInternal, "the factory made no transport"};
    ExportConnections();
    ExportTransfers();
    if (transport_->bootstrap() != nullptr) ExportBootstrap();
    if (transport_->link() != nullptr) ExportLink();
    if (transport_->allocator() != nullptr) ExportMemory();
    if (transport_->adoption() != nullptr) ExportAdoption();
    if (transport_->polling() != nullptr) ExportPolling();
    if (transport_->collectives() != nullptr) ExportCollectives();
    return {};
  }

  void ExportConnections() {
    table_.struct_size = sizeof table_;
    table_.self = this;
    table_.destroy = [](void* self) { delete static_cast<ExportedTransport*>(self); };
    table_.endpoint = [](void* self, WeftCallback reply, void* context) {
      Done done(reply, context);
      Enter(self, 0, [&](Transport& t) { done({}, t.endpoint()); });
    };
    table_.moves = [](void* self, uint32_t kind) {
      int32_t moves = 0;
      Enter(self, 0, [&](Transport& t) { moves = t.Moves(static_cast<MemoryKind>(kind)); });
      return moves;
    };
    table_.connect = [](void* self, const WeftPeerInfo* theirs, WeftCallback done, void* context) {
      const WeftPeerInfo info = Read(theirs);
      const PeerInfo peer = {info.id,
                             {info.endpoint, info.endpoint_size},
                             {info.secret, info.secret_size},
                             {info.dialled_address, info.dialled_address_size}};
      Enter(self, peer.id, [&](Transport& t) { t.Connect(peer, Done(done, context)); });
    };
    table_.disconnect = [](void* self, PeerId peer, WeftCallback done, void* context) {
      Enter(self, 0, [&](Transport& t) { t.Disconnect(peer, Done(done, context)); });
    };
    table_.on_twin_message = [](void* self, PeerId peer, const char* message, size_t size) {
      Enter(self, peer, [&](Transport& t) { t.OnTwinMessage(peer, {message, size}); });
    };
  }

  void ExportTransfers() {
    table_.transport_options_from_tensor = [](void* self, PeerId peer, TransferId id,
                                              const WeftTensorView* source, WeftCallback done,
                                              void* context) {
      Enter(self, peer, [&](Transport& t) {
        t.TransportOptionsFromTensor(peer, id, FromC(source), Done(done, context));
      });
    };
    table_.tensor_from_transport_options =
        [](void* self, PeerId peer, TransferId id, const WeftTensorView* destination,
           const char* options, size_t options_size, WeftCallback done, void* context) {
          Enter(self, peer, [&](Transport& t) {
            t.TensorFromTransportOptions(peer, id, FromC(destination), {options, options_size},
                                         Done(done, context));
          });
        };
    table_.release = [](void* self, PeerId peer, TransferId id, WeftCallback done, void* context) {
      Enter(self, peer, [&](Transport& t) { t.Release(peer, id, Done(done, context)); });
    };
    table_.on_arena_destroyed = [](void* self, int32_t device, uint64_t arena) {
      Enter(self, 0, [&](Transport& t) { t.OnArenaDestroyed(device, arena); });
    };
  }

  void ExportBootstrap() {
    table_.bootstrap = &bootstrap_;
    bootstrap_.struct_size = sizeof bootstrap_;
    bootstrap_.listen = [](void* self, const char* address, size_t size, WeftCallback reply,
                           void* context) {
      Done done(reply, context);
      Enter(self, 0, [&](Transport& t) {
        std::string bound;
        const Status status = t.bootstrap()->Listen({address, size}, &bound);
        done(status, bound);
      });
    };
    bootstrap_.dial = [](void* self, PeerId peer, const char* address, size_t size,
                         int64_t timeout_ms, WeftCallback done, void* context) {
      Enter(self, peer, [&](Transport& t) {
        t.bootstrap()->Dial(peer, {address, size}, timeout_ms, Done(done, context));
      });
    };
    bootstrap_.send_control = [](void* self, PeerId peer, const char* message, size_t size) {
      Enter(self, peer, [&](Transport& t) { t.bootstrap()->SendControl(peer, {message, size}); });
    };
    bootstrap_.hang_up = [](void* self, PeerId peer) {
      Enter(self, 0, [&](Transport& t) { t.bootstrap()->HangUp(peer); });
    };
  }

  void ExportLink() {
    table_.link = &link_;
    link_.struct_size = sizeof link_;
    link_.send_message = [](void* self, PeerId peer, const char* message, size_t size) {
      Enter(self, peer, [&](Transport& t) { t.link()->SendMessage(peer, {message, size}); });
    };
  }

  void ExportMemory() {
    table_.allocator = &allocator_;
    allocator_.struct_size = sizeof allocator_;
    allocator_.allocate = [](void* self, uint64_t size, WeftTensorView* block) {
      Enter(self, 0, [&](Transport& t) { Write(ToC(t.allocator()->Allocate(size)), block); });
    };
    allocator_.free_block = [](void* self, void* data) {
      Enter(self, 0, [&](Transport& t) { t.allocator()->Free(data); });
    };
    allocator_.trim = [](void* self) {
      Enter(self, 0, [](Transport& t) { t.allocator()->Trim(); });
    };
  }

  void ExportAdoption() {
    table_.adoption = &adoption_;
    adoption_.struct_size = sizeof adoption_;
    adoption_.adopt = [](void* self, PeerId peer, TransferId id, uint64_t size, const char* options,
                         size_t options_size) {
      const void* view = nullptr;
      Enter(self, peer, [&](Transport& t) {
        view = t.adoption()->Adopt(peer, id, size, {options, options_size});
      });
      return view;
    };
    adoption_.end_adoption = [](void* self, PeerId peer, TransferId id) {
      Enter(self, 0, [&](Transport& t) { t.adoption()->EndAdoption(peer, id); });
    };
  }

  void ExportPolling() {
    table_.polling = &polling_;
    polling_.struct_size = sizeof polling_;
    polling_.progress = [](void* self) {
      int32_t worked = 0;
      Enter(self, 0, [&](Transport& t) { worked = t.polling()->Progress(); });
      return worked;
    };
    polling_.arm = [](void* self) {
      int32_t armed = 0;
      Enter(self, 0, [&](Transport& t) { armed = t.polling()->Arm(); });
      return armed;
    };
    polling_.descriptor = [](void* self) {
      int32_t descriptor = -1;
      Enter(self, 0, [&](Transport& t) { descriptor = t.polling()->descriptor(); });
      return descriptor;
    };
  }

  void ExportCollectives() {
    table_.collectives = &collectives_;
    collectives_.struct_size = sizeof collectives_;
    collectives_.join = [](void* self, const WeftTeamInfo* theirs, WeftCallback done,
                           void* context) {
      const WeftTeamInfo team = Read(theirs);
      Enter(self, 0, [&](Transport& t) {
        Done joined(done, context);
        const TeamInfo info = {
            team.id, team.rank, team.device, {team.peers, team.peers + team.peer_count}};
        t.collectives()->Join(info, std::move(joined));
      });
    };
    collectives_.supports = [](void* self, const WeftCollective* collective) {
      int32_t supports = 0;
      Enter(self, 0,
            [&](Transport& t) { supports = t.collectives()->Supports(FromC(collective)); });
      return supports;
    };
    collectives_.run = [](void* self, TeamId team, const WeftCollective* collective,
                          WeftCallback done, void* context) {
      Enter(self, 0, [&](Transport& t) {
        t.collectives()->Run(team, FromC(collective), Done(done, context));
      });
    };
    collectives_.cancel = [](void* self, TeamId team, uint64_t id) {
      Enter(self, 0, [&](Transport& t) { t.collectives()->Cancel(team, id); });
    };
    collectives_.leave = [](void* self, TeamId team, WeftCallback done, void* context) {
      Enter(self, 0, [&](Transport& t) { t.collectives()->Leave(team, Done(done, context)); });
    };
  }

  ImportedEnvironment environment_;
  std::unique_ptr<Transport> transport_;
  WeftTransport table_ = {};
  WeftBootstrap bootstrap_ = {};
  WeftLink link_ = {};
  WeftAllocator allocator_ = {};
  WeftAdoption adoption_ = {};
  WeftPolling polling_ = {};
  WeftCollectives collectives_ = {};
};

}  // namespace abi

// The table for one kind of transport. It must outlive the transports that it makes.
class PluginTable {
 public:
  PluginTable(std::string name, int priority, Factory factory, bool gpu_only = false)
      : name_(std::move(name)),
        factory_(std::move(factory)),
        table_{sizeof table_, WEFT_TRANSPORT_ABI_VERSION, priority, name_.c_str(), this, &Create,
               gpu_only} {}
  PluginTable(const PluginTable&) = delete;
  PluginTable& operator=(const PluginTable&) = delete;

  const WeftPlugin* get() const { return &table_; }

 private:
  static const WeftTransport* Create(void* self, const WeftEnvironment* host, WeftCallback reply,
                                     void* context) noexcept {
    return abi::ExportedTransport::Create(static_cast<PluginTable*>(self)->factory_, host, reply,
                                          context);
  }

  const std::string name_;
  const Factory factory_;
  const WeftPlugin table_;
};

}  // namespace weft::plugin

// Defines the entry function. Use it once in a plugin, outside any anonymous namespace. The table
// is never destroyed, so a program may exit while its transports are at work.
#define WEFT_EXPORT_TRANSPORT(name, priority, factory) \
  WEFT_INTERNAL_EXPORT(name, priority, factory, false)

// The same, for a transport that moves only GPU memory, in teams. A host with no GPU never creates
// it.
#define WEFT_EXPORT_GPU_TRANSPORT(name, priority, factory) \
  WEFT_INTERNAL_EXPORT(name, priority, factory, true)

#define WEFT_INTERNAL_EXPORT(...)                                                                 \
  extern "C" const WeftPlugin* WeftGetTransportPlugin() {                                         \
    static const auto* const kTable = new (std::nothrow)::weft::plugin::PluginTable(__VA_ARGS__); \
    return kTable == nullptr ? nullptr : kTable->get();                                           \
  }                                                                                               \
  static_assert(true)

#endif  // CORE_TRANSPORT_SDK_EXPORT_H_
