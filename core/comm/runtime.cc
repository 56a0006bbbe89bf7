#include "core/comm/runtime.h"

#include <cstdlib>
#include <utility>

#include "absl/log/log.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/comm/liveness.h"
#include "core/comm/wire.h"

namespace weft::comm {
namespace {

// One long copy then leaves a thread for the rest.
constexpr int kPoolThreads = 2;
// Unmapping a smaller block costs less than waking a thread to do it.
constexpr size_t kSlowToFree = kMiB;

constexpr char kTlsSetting[] = "grpc.tls_cert";

bool AsksForTls(const HostOptions& options) {
  if (options.bootstrap != "grpc") return false;
  const auto entry = options.settings.find(kTlsSetting);
  if (entry != options.settings.end()) return !entry->second.empty();
  const char* variable = std::getenv("WEFT_GRPC_TLS_CERT");
  return variable != nullptr && *variable != '\0';
}

// The plugin ABI cannot say what a transport puts on the wire, so we assume the worst of others.
bool StaysOffTheNetwork(std::string_view transport) {
  return transport == "shm" || transport == "inproc";
}

}  // namespace

Runtime::Runtime(HostOptions options, Greeter greeter)
    : options_(std::move(options)),
      greeter_(std::move(greeter)),
      incarnation_(Reader(RandomBytes(sizeof(uint64_t))).Get<uint64_t>() | 1),
      pool_(kPoolThreads, "weft-comm"),
      poller_({options_.spin, options_.patience}, pool_) {
  auto ended = std::make_shared<Promise<>>();
  leases_ended_ = ended->future();
  own_lease_.reset(this, [ended](Runtime*) { ended->Set(absl::OkStatus()); });
  leases_ = own_lease_;
}

Runtime::~Runtime() {
  std::vector<std::shared_ptr<Connection>> strangers;
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
    for (const plugin::PeerId peer : strangers_) strangers.push_back(connections_.at(peer));
  }
  for (const auto& connection : strangers) connection->Drop();
  strangers.clear();
  own_lease_.reset();
  leases_ended_.WaitFor(absl::InfiniteDuration());
}

absl::Status Runtime::Start() {
  // Otherwise one of its settings would get the blame.
  if (!options_.registry->Contains(options_.bootstrap)) return Load(options_.bootstrap).status();
  for (const auto& [key, value] : options_.settings) {
    const std::string name = key.substr(0, key.find('.'));
    if (LacksGpuFor(name)) continue;
    const absl::StatusOr<LoadedTransport*> owner = Load(name);
    const absl::Status usable = owner.ok() ? (*owner)->CheckSetting(key) : owner.status();
    if (!usable.ok()) return InvalidArgument("setting \"", key, "\": ", usable.message());
  }
  WEFT_ASSIGN_OR_RETURN(bootstrap_, Load(options_.bootstrap));
  plugin::Bootstrap* bootstrap = bootstrap_->api().bootstrap();
  if (bootstrap == nullptr) {
    return InvalidArgument("the transport \"", options_.bootstrap, "\" cannot listen or dial");
  }
  uses_tls_ = AsksForTls(options_);
  // A plugin that has never heard of the setting would listen in the clear.
  if (uses_tls_) WEFT_RETURN_IF_ERROR(Annotate(bootstrap_->CheckSetting(kTlsSetting), kTlsSetting));
  if (options_.bootstrap == "inproc") {
    if (options_.device != nullptr) {
      default_transports_ = options_.registry->Names();
      std::erase_if(default_transports_,
                    [&](auto& name) { return !options_.registry->IsGpuOnly(name); });
    }
    default_transports_.emplace_back("inproc");
  } else {
    default_transports_ = options_.registry->Names();
    std::erase(default_transports_, "inproc");
    // Now, so that serving a first Group adds no thread. Handshakes report those that fail.
    for (const std::string& name : default_transports_) LoadUnnamed(name).IgnoreError();
  }
  if (options_.listen.empty()) return absl::OkStatus();
  return ToAbslStatus(bootstrap->Listen(options_.listen, &address_));
}

void Runtime::Discard(Tensor tensor) {
  const StorageRef& storage = tensor.storage();
  if (!storage || !storage.is_unique()) return;
  // Read-only memory is someone else's, and so is its deleter.
  if (storage->access() == Storage::Access::kReadOnly ||
      (tensor.is_exclusive() && storage->arena() == 0 && storage->size() >= kSlowToFree)) {
    Defer([tensor = std::move(tensor)] {});
  }
}

bool Runtime::LacksGpuFor(std::string_view name) const {
  return options_.device == nullptr && options_.registry->IsGpuOnly(name);
}

absl::StatusOr<LoadedTransport*> Runtime::Load(const std::string& name) {
  if (LacksGpuFor(name)) return absl::UnavailableError(kNoGpu);
  {
    std::lock_guard lock(transports_mutex_);
    if (const auto entry = transports_.find(name); entry != transports_.end()) {
      return entry->second.get();
    }
  }
  // If two threads get here, the later one's instance goes unused.
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<LoadedTransport> loaded,
                        LoadedTransport::Create(name, options_, leases_));
  plugin::Polling* polling = loaded->api().polling();
  std::lock_guard lock(transports_mutex_);
  if (polling != nullptr && !transports_.contains(name)) WEFT_RETURN_IF_ERROR(poller_.Add(polling));
  return transports_.try_emplace(name, loaded).first->second.get();
}

absl::StatusOr<LoadedTransport*> Runtime::LoadUnnamed(const std::string& name) {
  if (uses_tls_ && name != options_.bootstrap && !StaysOffTheNetwork(name) && !LacksGpuFor(name)) {
    return absl::FailedPreconditionError(
        "TLS is on, and this transport does not encrypt; name it to use it anyway");
  }
  return Load(name);
}

void Runtime::Trim() {
  staging_->Trim();
  std::vector<LoadedTransport*> transports;
  {
    std::lock_guard lock(transports_mutex_);
    for (const auto& [name, transport] : transports_) transports.push_back(transport.get());
  }
  for (LoadedTransport* transport : transports) {
    if (plugin::ExportAllocator* allocator = transport->api().allocator()) allocator->Trim();
  }
}

std::shared_ptr<Connection> Runtime::AddLocked() {
  const plugin::PeerId peer = ++last_peer_;
  return connections_[peer] = std::make_shared<Connection>(lease(), peer);
}

std::shared_ptr<Connection> Runtime::Add() {
  std::lock_guard lock(mutex_);
  return AddLocked();
}

plugin::PeerId Runtime::Accept(std::string_view remote_address) {
  std::lock_guard lock(mutex_);
  if (stopping_) return 0;
  const std::shared_ptr<Connection> connection = AddLocked();
  strangers_.insert(connection->id());
  connection->AwaitHello(options_.greeting_timeout);
  if (const auto evicted = lobby_.Enter(connection->id(), remote_address)) {
    connections_.at(*evicted)->AwaitHello(absl::ZeroDuration());
  }
  return connection->id();
}

std::shared_ptr<Connection> Runtime::Find(plugin::PeerId peer) {
  std::lock_guard lock(mutex_);
  const auto entry = connections_.find(peer);
  return entry == connections_.end() ? nullptr : entry->second;
}

void Runtime::Remove(plugin::PeerId peer) {
  decltype(connections_)::node_type removed;  // Destroyed after the lock is released.
  std::lock_guard lock(mutex_);
  removed = connections_.extract(peer);
  strangers_.erase(peer);
  lobby_.Leave(peer);
}

absl::StatusOr<Connection::Admission> Runtime::Greet(const std::shared_ptr<Connection>& connection,
                                                     const Hello& hello) {
  absl::StatusOr<Connection::Admission> admission = greeter_(connection, hello);
  std::lock_guard lock(mutex_);
  lobby_.Leave(connection->id());
  if (admission.ok() && admission->owner != nullptr) strangers_.erase(connection->id());
  return admission;
}

void Runtime::NoteRefusal(plugin::PeerId peer, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const std::string line = lobby_.NoteRefusal(peer, reason, MonotonicTime());
  lock.unlock();
  if (!line.empty()) LOG(WARNING) << line;
}

}  // namespace weft::comm
