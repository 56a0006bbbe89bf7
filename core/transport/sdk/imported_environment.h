// The plugin's side of the host's table. Plugins include export.h instead.

#ifndef CORE_TRANSPORT_SDK_IMPORTED_ENVIRONMENT_H_
#define CORE_TRANSPORT_SDK_IMPORTED_ENVIRONMENT_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/marshal.h"
#include "core/transport/sdk/transport.h"

namespace weft::plugin::abi {

// The host's table, as an Environment.
class ImportedEnvironment final : public Environment, private Devices {
 public:
  explicit ImportedEnvironment(const WeftEnvironment* host)
      : host_(Read(host)), devices_(Read(host_.devices)) {}

  bool complete() const {
    return host_.setting && host_.log && host_.defer && host_.send_to_twin &&
           host_.report_failure && host_.on_link_message && host_.on_accept &&
           host_.on_control_message;
  }

  std::optional<std::string> Setting(std::string_view name) override {
    Reply reply;
    host_.setting(host_.self, name.data(), name.size(), &Reply::Store, &reply);
    if (!reply.status.ok()) return std::nullopt;
    return std::move(reply.data);
  }
  void Log(Severity severity, std::string_view message) override {
    host_.log(host_.self, static_cast<uint32_t>(severity), message.data(), message.size());
  }
  void Defer(Callback<> work) override {
    host_.defer(host_.self, &RunDeferred, new Deferred{this, std::move(work)});
  }
  void SendToTwin(PeerId peer, std::string_view message) override {
    host_.send_to_twin(host_.self, peer, message.data(), message.size());
  }
  void ReportFailure(PeerId peer, const Status& cause) override {
    const WeftStatus error = ToC(cause);
    host_.report_failure(host_.self, peer, &error);
  }
  void OnLinkMessage(PeerId peer, std::string_view message) override {
    host_.on_link_message(host_.self, peer, message.data(), message.size());
  }
  PeerId OnAccept(std::string_view remote_address) override {
    return host_.on_accept(host_.self, remote_address.data(), remote_address.size());
  }
  void OnControlMessage(PeerId peer, std::string_view message) override {
    host_.on_control_message(host_.self, peer, message.data(), message.size());
  }
  Devices* devices() override {
    const bool complete = devices_.describe && devices_.when_ready && devices_.copy &&
                          devices_.allocate && devices_.free_block && devices_.find_arena &&
                          devices_.export_dma_buf && devices_.flush_writes;
    return complete ? this : nullptr;
  }

 private:
  std::vector<DeviceInfo> List() override {
    std::vector<DeviceInfo> list;
    for (uint32_t position = 0;; ++position) {
      auto info = Blank<WeftDeviceInfo>();
      if (devices_.describe(host_.self, position, &info) == 0) return list;
      list.push_back({info.device, info.numa_node,
                      std::string(std::string_view(info.pci_address, info.pci_address_size))});
    }
  }
  void WhenReady(const TensorView& view, StatusCallback done) override {
    const WeftTensorView ours = ToC(view);
    devices_.when_ready(host_.self, &ours, &Resume, new Pending{this, std::move(done)});
  }
  void Copy(const TensorView& to, const TensorView& from, StatusCallback done) override {
    const WeftTensorView target = ToC(to);
    const WeftTensorView source = ToC(from);
    devices_.copy(host_.self, &target, &source, &Resume, new Pending{this, std::move(done)});
  }
  TensorView Allocate(int32_t device, MemoryKind kind, uint64_t size) override {
    auto block = Blank<WeftTensorView>();
    devices_.allocate(host_.self, device, static_cast<uint32_t>(kind), size, &block);
    return FromC(&block);
  }
  void Free(void* data) override { devices_.free_block(host_.self, data); }
  TensorView FindArena(const TensorView& view) override {
    const WeftTensorView ours = ToC(view);
    auto arena = Blank<WeftTensorView>();
    devices_.find_arena(host_.self, &ours, &arena);
    return FromC(&arena);
  }
  int ExportDmaBuf(const TensorView& arena) override {
    const WeftTensorView ours = ToC(arena);
    return devices_.export_dma_buf(host_.self, &ours);
  }
  Status FlushWrites(int32_t device) override {
    Reply reply;
    devices_.flush_writes(host_.self, device, &Reply::Store, &reply);
    return std::move(reply.status);
  }

  struct Pending {
    Environment* environment;
    StatusCallback done;
  };
  static void Resume(void* context, const WeftStatus* error, const char* /*data*/,
                     size_t /*size*/) noexcept {
    const std::unique_ptr<Pending> pending(static_cast<Pending*>(context));
    const Status thrown = Catch([&] { pending->done(FromC(error)); });
    if (!thrown.ok()) pending->environment->Log(Severity::kError, thrown.message());
  }

  struct Deferred {
    Environment* environment;
    Callback<> work;
  };
  static void RunDeferred(void* context) noexcept {
    const std::unique_ptr<Deferred> deferred(static_cast<Deferred*>(context));
    const Status thrown = Catch([&] { deferred->work(); });
    if (!thrown.ok()) deferred->environment->Log(Severity::kError, thrown.message());
  }

  const WeftEnvironment host_;
  const WeftDevices devices_;
};

}  // namespace weft::plugin::abi

#endif  // CORE_TRANSPORT_SDK_IMPORTED_ENVIRONMENT_H_
