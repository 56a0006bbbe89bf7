#include "core/transport/loader.h"

#include <dlfcn.h>

#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "core/base/status.h"
#include "core/transport/exported_environment.h"
#include "core/transport/sdk/marshal.h"
#include "core/transport/shared_object.h"

namespace weft {
namespace {

namespace abi = plugin::abi;
using plugin::Environment;
using plugin::PeerId;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;
using plugin::TransportOptions;

absl::StatusOr<WeftPlugin> Load(const std::string& path) {
  WEFT_RETURN_IF_ERROR(CheckSharedObject(path));
  // Given a bare name, dlopen would search the system's folders for it.
  const std::string file = path.starts_with('/') ? path : "./" + path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return absl::FailedPreconditionError(dlerror());
  void* entry = dlsym(library, WEFT_TRANSPORT_ENTRY_SYMBOL);
  if (entry == nullptr) {
    return InvalidArgument("it does not export " WEFT_TRANSPORT_ENTRY_SYMBOL
                           ", so it is not a transport plugin");
  }
  return ReadPluginTable(reinterpret_cast<decltype(&WeftGetTransportPlugin)>(entry)());
}

// A `done` crosses the ABI as FireStatus or FireOptions, with Box(done) as the context.
template <typename Callback>
void* Box(Callback done) {
  return new Callback(std::move(done));
}

void FireStatus(void* context, const WeftStatus* error, const char*, size_t) noexcept {
  const std::unique_ptr<StatusCallback> done(static_cast<StatusCallback*>(context));
  (*done)(abi::FromC(error));
}

void FireOptions(void* context, const WeftStatus* error, const char* data, size_t size) noexcept {
  const std::unique_ptr<plugin::OptionsCallback> done(
      static_cast<plugin::OptionsCallback*>(context));
  (*done)(abi::FromC(error), {data, size});
}

// A plugin's table, as a Transport.
class ImportedTransport final : public plugin::Transport,
                                plugin::Bootstrap,
                                plugin::Link,
                                plugin::ExportAllocator,
                                plugin::Adoption,
                                plugin::Polling,
                                plugin::Collectives {
 public:
  ImportedTransport(std::shared_ptr<const void> owner, Environment& environment)
      : owner_(std::move(owner)), environment_(environment) {}

  ~ImportedTransport() override {
    if (table_.destroy != nullptr) table_.destroy(table_.self);
  }

  absl::Status Start(const WeftPlugin& plugin) {
    abi::Reply reply;
    table_ =
        abi::Read(plugin.create(plugin.self, environment_.table(), &abi::Reply::Store, &reply));
    if (!reply.status.ok()) {
      return {static_cast<absl::StatusCode>(reply.status.code()), reply.status.message()};
    }
    bootstrap_ = abi::Read(table_.bootstrap);
    link_ = abi::Read(table_.link);
    allocator_ = abi::Read(table_.allocator);
    adoption_ = abi::Read(table_.adoption);
    polling_ = abi::Read(table_.polling);
    collectives_ = abi::Read(table_.collectives);
    if (const char* part = IncompleteTable()) {
      return absl::FailedPreconditionError(
          absl::StrCat("the plugin's ", part, " table lacks a required function"));
    }
    return absl::OkStatus();
  }

  plugin::Endpoint endpoint() const override {
    abi::Reply reply;
    table_.endpoint(table_.self, &abi::Reply::Store, &reply);
    return std::move(reply.data);
  }
  bool Moves(plugin::MemoryKind kind) const override {
    if (table_.moves == nullptr) return Transport::Moves(kind);
    return table_.moves(table_.self, static_cast<uint32_t>(kind)) != 0;
  }
  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    const WeftPeerInfo info = {sizeof info,
                               peer.id,
                               peer.endpoint.data(),
                               peer.endpoint.size(),
                               peer.secret.data(),
                               peer.secret.size(),
                               peer.dialled_address.data(),
                               peer.dialled_address.size()};
    table_.connect(table_.self, &info, &FireStatus, Box(std::move(done)));
  }
  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  plugin::OptionsCallback done) override {
    const WeftTensorView view = abi::ToC(source);
    table_.transport_options_from_tensor(table_.self, peer, id, &view, &FireOptions,
                                         Box(std::move(done)));
  }
  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    const WeftTensorView view = abi::ToC(destination);
    table_.tensor_from_transport_options(table_.self, peer, id, &view, options.data(),
                                         options.size(), &FireStatus, Box(std::move(done)));
  }
  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    table_.release(table_.self, peer, id, &FireStatus, Box(std::move(done)));
  }
  void Disconnect(PeerId peer, StatusCallback done) override {
    table_.disconnect(table_.self, peer, &FireStatus, Box(std::move(done)));
  }
  void OnTwinMessage(PeerId peer, std::string_view message) override {
    if (table_.on_twin_message == nullptr) return;
    table_.on_twin_message(table_.self, peer, message.data(), message.size());
  }
  void OnArenaDestroyed(int32_t device, uint64_t arena) override {
    if (table_.on_arena_destroyed != nullptr) table_.on_arena_destroyed(table_.self, device, arena);
  }

  Bootstrap* bootstrap() override { return table_.bootstrap ? this : nullptr; }
  Link* link() override { return table_.link ? this : nullptr; }
  ExportAllocator* allocator() override { return table_.allocator ? this : nullptr; }
  Adoption* adoption() override { return table_.adoption ? this : nullptr; }
  Polling* polling() override { return table_.polling ? this : nullptr; }
  Collectives* collectives() override { return table_.collectives ? this : nullptr; }

 private:
  const char* IncompleteTable() const {
    if (!(table_.destroy && table_.endpoint && table_.connect &&
          table_.transport_options_from_tensor && table_.tensor_from_transport_options &&
          table_.release && table_.disconnect)) {
      return "transport";
    }
    if (table_.bootstrap &&
        !(bootstrap_.listen && bootstrap_.dial && bootstrap_.send_control && bootstrap_.hang_up)) {
      return "bootstrap";
    }
    if (table_.link && !link_.send_message) return "link";
    if (table_.allocator && !(allocator_.allocate && allocator_.free_block && allocator_.trim)) {
      return "allocator";
    }
    if (table_.adoption && !(adoption_.adopt && adoption_.end_adoption)) return "adoption";
    if (table_.polling && !(polling_.progress && polling_.arm && polling_.descriptor)) {
      return "polling";
    }
    if (table_.collectives && !(collectives_.join && collectives_.supports && collectives_.run &&
                                collectives_.cancel && collectives_.leave)) {
      return "collectives";
    }
    return nullptr;
  }

  plugin::Status Listen(std::string_view address, std::string* bound) override {
    abi::Reply reply;
    bootstrap_.listen(table_.self, address.data(), address.size(), &abi::Reply::Store, &reply);
    *bound = std::move(reply.data);
    return std::move(reply.status);
  }
  void Dial(PeerId peer, std::string_view address, int64_t timeout_ms,
            StatusCallback done) override {
    bootstrap_.dial(table_.self, peer, address.data(), address.size(), timeout_ms, &FireStatus,
                    Box(std::move(done)));
  }
  void SendControl(PeerId peer, std::string_view message) override {
    bootstrap_.send_control(table_.self, peer, message.data(), message.size());
  }
  void HangUp(PeerId peer) override { bootstrap_.hang_up(table_.self, peer); }

  void SendMessage(PeerId peer, std::string_view message) override {
    link_.send_message(table_.self, peer, message.data(), message.size());
  }

  TensorView Allocate(uint64_t size) override {
    auto block = abi::Blank<WeftTensorView>();
    allocator_.allocate(table_.self, size, &block);
    return abi::FromC(&block);
  }
  void Free(void* data) override { allocator_.free_block(table_.self, data); }
  void Trim() override { allocator_.trim(table_.self); }

  const void* Adopt(PeerId peer, TransferId id, uint64_t size, TransportOptions options) override {
    return adoption_.adopt(table_.self, peer, id, size, options.data(), options.size());
  }
  void EndAdoption(PeerId peer, TransferId id) override {
    adoption_.end_adoption(table_.self, peer, id);
  }

  bool Progress() override { return polling_.progress(table_.self) != 0; }
  bool Arm() override { return polling_.arm(table_.self) != 0; }
  int descriptor() override { return polling_.descriptor(table_.self); }

  void Join(const plugin::TeamInfo& team, StatusCallback done) override {
    const WeftTeamInfo info = {sizeof info, team.id,           team.rank,
                               team.device, team.peers.data(), team.peers.size()};
    collectives_.join(table_.self, &info, &FireStatus, Box(std::move(done)));
  }
  bool Supports(const plugin::Collective& collective) override {
    return abi::WithC(collective, [&](const WeftCollective* ours) {
      return collectives_.supports(table_.self, ours) != 0;
    });
  }
  void Run(plugin::TeamId team, const plugin::Collective& collective,
           StatusCallback done) override {
    abi::WithC(collective, [&](const WeftCollective* ours) {
      collectives_.run(table_.self, team, ours, &FireStatus, Box(std::move(done)));
    });
  }
  void Cancel(plugin::TeamId team, uint64_t id) override {
    collectives_.cancel(table_.self, team, id);
  }
  void Leave(plugin::TeamId team, StatusCallback done) override {
    collectives_.leave(table_.self, team, &FireStatus, Box(std::move(done)));
  }

  const std::shared_ptr<const void> owner_;
  const ExportedEnvironment environment_;
  WeftTransport table_ = {};
  WeftBootstrap bootstrap_ = {};
  WeftLink link_ = {};
  WeftAllocator allocator_ = {};
  WeftAdoption adoption_ = {};
  WeftPolling polling_ = {};
  WeftCollectives collectives_ = {};
};

}  // namespace

absl::StatusOr<WeftPlugin> ReadPluginTable(const WeftPlugin* table) {
  if (table == nullptr) return InvalidArgument("the plugin returned no table");
  const WeftPlugin plugin = abi::Read(table);
  if (plugin.abi_version != WEFT_TRANSPORT_ABI_VERSION) {
    return absl::FailedPreconditionError(
        absl::StrCat("the plugin was built for version ", plugin.abi_version,
                     " of the transport ABI, but this release has version ",
                     WEFT_TRANSPORT_ABI_VERSION, "; rebuild it with this release's SDK"));
  }
  if (plugin.name == nullptr || plugin.create == nullptr) {
    return InvalidArgument("the plugin's table lacks a name or a create function");
  }
  const std::string_view name = plugin.name;
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    return InvalidArgument("the plugin's name, \"", absl::CHexEscape(name),
                           "\", must be lower-case letters, digits and underscores");
  }
  return plugin;
}

absl::StatusOr<WeftPlugin> LoadPluginFile(const std::string& path) {
  absl::StatusOr<WeftPlugin> plugin = Load(path);
  if (!plugin.ok()) return Annotate(plugin.status(), absl::StrCat("cannot load ", path));
  return plugin;
}

absl::StatusOr<std::unique_ptr<plugin::Transport>> ImportTransport(
    const WeftPlugin& table, std::shared_ptr<const void> owner, Environment& environment) {
  auto transport = std::make_unique<ImportedTransport>(std::move(owner), environment);
  WEFT_RETURN_IF_ERROR(transport->Start(table));
  return transport;
}

}  // namespace weft
