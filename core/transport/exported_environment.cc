#include "core/transport/exported_environment.h"

#include <algorithm>
#include <optional>
#include <string>

#include "core/transport/sdk/marshal.h"

namespace weft {

namespace abi = plugin::abi;
using plugin::Environment;
using plugin::PeerId;

ExportedEnvironment::ExportedEnvironment(Environment& environment) : environment_(environment) {
  if (plugin::Devices* devices = environment.devices()) {
    gpus_ = devices->List();
    table_.devices = &devices_;
  }
}

Environment& ExportedEnvironment::Host(void* self) {
  return static_cast<ExportedEnvironment*>(self)->environment_;
}

plugin::Devices& ExportedEnvironment::Gpus(void* self) { return *Host(self).devices(); }

WeftEnvironment ExportedEnvironment::HostTable() {
  return {
      .struct_size = sizeof(WeftEnvironment),
      .self = this,
      .setting =
          [](void* self, const char* name, size_t size, WeftCallback reply,
             void* context) noexcept {
            const std::optional<std::string> value = Host(self).Setting({name, size});
            if (value) return abi::Call(reply, context, {}, *value);
            abi::Call(reply, context, {plugin::Code::kUnavailable, "not set"});
          },
      .log =
          [](void* self, uint32_t severity, const char* message, size_t size) noexcept {
            constexpr auto kHighest = static_cast<uint32_t>(Environment::Severity::kError);
            Host(self).Log(static_cast<Environment::Severity>(std::min(severity, kHighest)),
                           {message, size});
          },
      .defer = [](void* self, void (*work)(void*),
                  void* context) noexcept { Host(self).Defer([work, context] { work(context); }); },
      .send_to_twin = [](void* self, PeerId peer, const char* message,
                         size_t size) noexcept { Host(self).SendToTwin(peer, {message, size}); },
      .report_failure =
          [](void* self, PeerId peer, const WeftStatus* cause) noexcept {
            plugin::Status status = abi::FromC(cause);
            if (status.ok()) status = {plugin::Code::kUnavailable, "the connection broke"};
            Host(self).ReportFailure(peer, status);
          },
      .on_link_message =
          [](void* self, PeerId peer, const char* message, size_t size) noexcept {
            Host(self).OnLinkMessage(peer, {message, size});
          },
      .on_accept = [](void* self, const char* address,
                      size_t size) noexcept { return Host(self).OnAccept({address, size}); },
      .on_control_message =
          [](void* self, PeerId peer, const char* message, size_t size) noexcept {
            Host(self).OnControlMessage(peer, {message, size});
          },
  };
}

WeftDevices ExportedEnvironment::DevicesTable() {
  return {
      .struct_size = sizeof(WeftDevices),
      .describe = [](void* self, uint32_t position, WeftDeviceInfo* info) noexcept -> int32_t {
        const std::vector<plugin::DeviceInfo>& gpus =
            static_cast<ExportedEnvironment*>(self)->gpus_;
        if (position >= gpus.size()) return 0;
        const plugin::DeviceInfo& gpu = gpus[position];
        abi::Write({sizeof *info, gpu.device, gpu.numa_node, gpu.pci_address.data(),
                    gpu.pci_address.size()},
                   info);
        return 1;
      },
      .when_ready =
          [](void* self, const WeftTensorView* view, WeftCallback done, void* context) noexcept {
            Gpus(self).WhenReady(abi::FromC(view), abi::Done(done, context));
          },
      .copy =
          [](void* self, const WeftTensorView* to, const WeftTensorView* from, WeftCallback done,
             void* context) noexcept {
            Gpus(self).Copy(abi::FromC(to), abi::FromC(from), abi::Done(done, context));
          },
      .allocate =
          [](void* self, int32_t device, uint32_t kind, uint64_t size,
             WeftTensorView* block) noexcept {
            abi::Write(
                abi::ToC(Gpus(self).Allocate(device, static_cast<plugin::MemoryKind>(kind), size)),
                block);
          },
      .free_block = [](void* self, void* data) noexcept { Gpus(self).Free(data); },
      .find_arena =
          [](void* self, const WeftTensorView* view, WeftTensorView* arena) noexcept {
            abi::Write(abi::ToC(Gpus(self).FindArena(abi::FromC(view))), arena);
          },
      .export_dma_buf = [](void* self, const WeftTensorView* arena) noexcept -> int32_t {
        return Gpus(self).ExportDmaBuf(abi::FromC(arena));
      },
      .flush_writes =
          [](void* self, int32_t device, WeftCallback reply, void* context) noexcept {
            abi::Call(reply, context, Gpus(self).FlushWrites(device));
          },
  };
}

}  // namespace weft
