#include "core/comm/loaded_transport.h"

#include <cstdlib>
#include <typeinfo>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/comm/connection.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

class ArenaBlock final : public Storage {
 public:
  ArenaBlock(std::shared_ptr<LoadedTransport> owner, const plugin::TensorView& view, size_t size)
      : Storage(view.data, size, Access::kWritable, view.arena), owner_(std::move(owner)) {}
  ~ArenaBlock() override { owner_->api().allocator()->Free(data()); }

  const LoadedTransport* owner() const { return owner_.get(); }

 private:
  std::shared_ptr<LoadedTransport> owner_;
};

class ArenaAllocator final : public Allocator {
 public:
  ArenaAllocator(std::shared_ptr<LoadedTransport> owner, size_t small,
                 std::shared_ptr<Allocator> fallback)
      : owner_(std::move(owner)), small_(small), fallback_(std::move(fallback)) {}

  absl::StatusOr<StorageRef> Allocate(size_t size) override {
    if (size > small_) {
      const plugin::TensorView view = owner_->api().allocator()->Allocate(size);
      if (view.data != nullptr) return StorageRef(new ArenaBlock(owner_, view, size));
    }
    return (fallback_ ? *fallback_ : SystemAllocator()).Allocate(size);
  }

 private:
  std::shared_ptr<LoadedTransport> owner_;
  size_t small_;
  std::shared_ptr<Allocator> fallback_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<LoadedTransport>> LoadedTransport::Create(
    std::string name, const HostOptions& options, std::weak_ptr<Runtime> runtime) {
  std::shared_ptr<LoadedTransport> loaded(new LoadedTransport);
  loaded->name_ = std::move(name);
  loaded->registry_ = options.registry;
  loaded->settings_ = options.settings;
  loaded->listen_ = options.listen;
  if (options.device != nullptr) loaded->devices_.emplace(options.device);
  loaded->runtime_ = std::move(runtime);
  WEFT_ASSIGN_OR_RETURN(loaded->transport_, loaded->registry_->Create(loaded->name_, *loaded));
  if (loaded->devices_) loaded->arena_watch_ = loaded->devices_->Inform(*loaded->transport_);
  return loaded;
}

absl::Status LoadedTransport::CheckSetting(const std::string& key) const {
  std::lock_guard lock(mutex_);
  if (known_settings_.contains(key)) return absl::OkStatus();
  return InvalidArgument(name_, " has no such setting; it has ",
                         known_settings_.empty() ? "none" : absl::StrJoin(known_settings_, ", "));
}

std::shared_ptr<Allocator> LoadedTransport::MakeAllocator(size_t small,
                                                          std::shared_ptr<Allocator> fallback) {
  if (transport_->allocator() == nullptr) return nullptr;
  return std::make_shared<ArenaAllocator>(shared_from_this(), small, std::move(fallback));
}

absl::StatusOr<LentView> LoadedTransport::ViewOf(const Tensor& tensor) const {
  const Storage& storage = tensor.storage()->underlying();
  const bool ours = storage.arena() != 0 && typeid(storage) == typeid(ArenaBlock) &&
                    static_cast<const ArenaBlock&>(storage).owner() == this;
  absl::StatusOr<LentView> lent = LentView::Of(tensor);
  if (lent.ok() && ours) lent->view.arena = storage.arena();
  return lent;
}

StorageRef LoadedTransport::Adopt(plugin::PeerId peer, plugin::TransferId id, uint64_t size,
                                  plugin::TransportOptions options,
                                  absl::AnyInvocable<void()> on_release) {
  plugin::Adoption* adoption = transport_->adoption();
  const void* data = adoption != nullptr ? adoption->Adopt(peer, id, size, options) : nullptr;
  if (data == nullptr) return {};
  return WrapStorage(
      data, size, Storage::Access::kAdopted,
      [self = shared_from_this(), peer, id, on_release = std::move(on_release)]() mutable {
        self->api().adoption()->EndAdoption(peer, id);
        on_release();
      });
}

std::shared_ptr<Connection> LoadedTransport::Find(plugin::PeerId peer) const {
  const std::shared_ptr<Runtime> runtime = runtime_.lock();
  return runtime ? runtime->Find(peer) : nullptr;
}

std::optional<std::string> LoadedTransport::Setting(std::string_view name) {
  if (name == "host.listen") return listen_;
  const std::string key = absl::StrCat(name_, ".", name);
  {
    std::lock_guard lock(mutex_);
    known_settings_.insert(key);
  }
  if (const auto entry = settings_.find(key); entry != settings_.end()) return entry->second;
  const std::string variable =
      "WEFT_" + absl::AsciiStrToUpper(absl::StrReplaceAll(key, {{".", "_"}, {"-", "_"}}));
  if (const char* value = std::getenv(variable.c_str())) return value;
  return std::nullopt;
}

void LoadedTransport::Log(Severity severity, std::string_view message) {
  if (severity == Severity::kError) {
    LOG(ERROR) << name_ << ": " << message;
  } else if (severity == Severity::kWarning) {
    LOG(WARNING) << name_ << ": " << message;
  } else {
    VLOG(severity == Severity::kInfo ? 1 : 2) << name_ << ": " << message;
  }
}

void LoadedTransport::Defer(plugin::Callback<> work) {
  if (const std::shared_ptr<Runtime> runtime = runtime_.lock()) {
    runtime->Defer(std::move(work));
  } else {
    work();
  }
}

void LoadedTransport::SendToTwin(plugin::PeerId peer, std::string_view message) {
  if (const auto connection = Find(peer)) connection->SendToTwin(*this, message);
}

void LoadedTransport::ReportFailure(plugin::PeerId peer, const plugin::Status& cause) {
  if (const auto connection = Find(peer)) connection->OnFailure(*this, ToAbslStatus(cause));
}

void LoadedTransport::OnLinkMessage(plugin::PeerId peer, std::string_view message) {
  if (const auto connection = Find(peer)) connection->OnFrames(this, message);
}

plugin::PeerId LoadedTransport::OnAccept(std::string_view remote_address) {
  const std::shared_ptr<Runtime> runtime = runtime_.lock();
  return runtime ? runtime->Accept(remote_address) : 0;
}

void LoadedTransport::OnControlMessage(plugin::PeerId peer, std::string_view message) {
  if (const auto connection = Find(peer)) connection->OnControlMessage(message);
}

}  // namespace weft::comm
