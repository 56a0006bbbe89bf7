#include "core/transport/registry.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/transport/inproc.h"
#include "core/transport/install_paths.h"
#include "core/transport/loader.h"
#include "core/transport/sdk/export.h"

namespace weft {
namespace {

// The surroundings of a transport that is made only to see whether it can be. It has no peers.
class TrialEnvironment final : public plugin::Environment {
 public:
  explicit TrialEnvironment(std::string_view transport) : transport_(transport) {}

  std::optional<std::string> Setting(std::string_view name) override {
    const std::string variable =
        absl::AsciiStrToUpper(absl::StrCat("WEFT_", transport_, "_", name));
    if (const char* value = std::getenv(variable.c_str())) return value;
    return std::nullopt;
  }
  void Log(Severity, std::string_view) override {}
  void Defer(plugin::Callback<> work) override { work(); }
  void SendToTwin(plugin::PeerId, std::string_view) override {}
  void ReportFailure(plugin::PeerId, const plugin::Status&) override {}
  void OnLinkMessage(plugin::PeerId, std::string_view) override {}
  plugin::PeerId OnAccept(std::string_view) override { return 0; }
  void OnControlMessage(plugin::PeerId, std::string_view) override {}

 private:
  const std::string transport_;
};

std::vector<std::string> Capabilities(plugin::Transport& transport) {
  std::vector<std::string> names;
  if (transport.bootstrap() != nullptr) names.emplace_back("bootstrap");
  if (transport.link() != nullptr) names.emplace_back("link");
  if (transport.allocator() != nullptr) names.emplace_back("allocator");
  if (transport.adoption() != nullptr) names.emplace_back("adoption");
  if (transport.polling() != nullptr) names.emplace_back("polling");
  if (transport.collectives() != nullptr) names.emplace_back("collectives");
  if (transport.Moves(plugin::MemoryKind::kGpu)) names.emplace_back("gpu");
  return names;
}

}  // namespace

absl::Status ToAbslStatus(const plugin::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

plugin::Status ToPluginStatus(const absl::Status& status) {
  return {static_cast<plugin::Code>(status.code()), std::string(status.message())};
}

class TransportRegistry::Entry {
 public:
  explicit Entry(PluginFile file) : name_(std::move(file.name)), path_(std::move(file.path)) {}
  Entry(const WeftPlugin& table, std::string path, std::shared_ptr<const void> owner = nullptr)
      : name_(table.name), path_(std::move(path)), owner_(std::move(owner)), table_(table) {}

  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }

  // Loads the file at the first call.
  const absl::StatusOr<WeftPlugin>& table() {
    std::call_once(loaded_, [this] {
      if (table_.ok()) return;
      table_ = LoadPluginFile(path_);
      if (table_.ok() && table_->name != name_) {
        table_ = InvalidArgument(path_, " holds the transport \"", table_->name,
                                 "\"; rename it to libweft_", table_->name, ".so");
      }
    });
    return table_;
  }

 private:
  const std::string name_;
  const std::string path_;
  const std::shared_ptr<const void> owner_;  // Of what the table points to.
  std::once_flag loaded_;
  absl::StatusOr<WeftPlugin> table_;
};

std::shared_ptr<TransportRegistry> TransportRegistry::Default() {
  // Never destroyed, since other threads may still be using it while the program exits.
  static const auto* const kRegistry = [] {
    auto* registry = new std::shared_ptr(std::make_shared<TransportRegistry>());
    (*registry)->AddInstalledPlugins();
    return registry;
  }();
  return *kRegistry;
}

TransportRegistry::TransportRegistry() {
  Add("inproc", kInprocPriority, MakeInprocFactory()).IgnoreError();  // The name is free.
}

TransportRegistry::~TransportRegistry() = default;

void TransportRegistry::AddInstalledPlugins() {
  for (PluginFile& file : FindPluginFiles()) {
    Insert(std::make_shared<Entry>(std::move(file))).IgnoreError();
  }
}

absl::Status TransportRegistry::AddFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const WeftPlugin table, LoadPluginFile(path));
  return Insert(std::make_shared<Entry>(table, path));
}

absl::Status TransportRegistry::AddTable(const WeftPlugin* table) {
  WEFT_ASSIGN_OR_RETURN(const WeftPlugin checked, ReadPluginTable(table));
  return Insert(std::make_shared<Entry>(checked, ""));
}

absl::Status TransportRegistry::Add(std::string name, int priority, Factory factory) {
  auto owner = std::make_shared<plugin::PluginTable>(std::move(name), priority, std::move(factory));
  WEFT_ASSIGN_OR_RETURN(const WeftPlugin table, ReadPluginTable(owner->get()));
  return Insert(std::make_shared<Entry>(table, "", std::move(owner)));
}

bool TransportRegistry::Contains(std::string_view name) const { return Find(name) != nullptr; }

bool TransportRegistry::IsGpuOnly(std::string_view name) const {
  const std::shared_ptr<Entry> entry = Find(name);
  return entry != nullptr && entry->table().ok() && entry->table()->gpu_only != 0;
}

std::vector<std::string> TransportRegistry::Names() const {
  std::vector<std::string> names;
  for (const auto& entry : LoadBestFirst()) {
    if (entry->table().ok()) names.push_back(entry->name());
  }
  return names;
}

std::vector<PluginInfo> TransportRegistry::List() const {
  std::vector<PluginInfo> plugins;
  for (const auto& entry : LoadBestFirst()) {
    TrialEnvironment environment(entry->name());
    const auto transport = Create(entry->name(), environment);
    plugins.push_back({
        .name = entry->name(),
        .path = entry->path(),
        .priority = entry->table().ok() ? entry->table()->priority : 0,
        .availability = transport.status(),
    });
    if (transport.ok()) plugins.back().capabilities = Capabilities(**transport);
  }
  return plugins;
}

absl::StatusOr<std::unique_ptr<plugin::Transport>> TransportRegistry::Create(
    std::string_view name, plugin::Environment& environment) const {
  const std::shared_ptr<Entry> entry = Find(name);
  if (entry == nullptr) {
    std::vector<std::string> known;
    for (const auto& other : Snapshot()) known.push_back(other->name());
    return absl::NotFoundError(absl::StrCat(
        "there is no transport called \"", name, "\" (found: ", absl::StrJoin(known, ", "),
        "); if it is a plugin, put the folder of libweft_", name, ".so on WEFT_PLUGIN_PATH"));
  }
  WEFT_RETURN_IF_ERROR(entry->table().status());
  return ImportTransport(*entry->table(), entry, environment);
}

absl::Status TransportRegistry::Insert(std::shared_ptr<Entry> entry) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(entries_, entry->name(), &Entry::name) != entries_.end()) {
    return absl::AlreadyExistsError(
        absl::StrCat("there is already a transport called \"", entry->name(), "\""));
  }
  entries_.push_back(std::move(entry));
  return absl::OkStatus();
}

std::shared_ptr<TransportRegistry::Entry> TransportRegistry::Find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  return entry == entries_.end() ? nullptr : *entry;
}

std::vector<std::shared_ptr<TransportRegistry::Entry>> TransportRegistry::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

std::vector<std::shared_ptr<TransportRegistry::Entry>> TransportRegistry::LoadBestFirst() const {
  std::vector<std::shared_ptr<Entry>> entries = Snapshot();
  std::ranges::sort(entries, {}, [](const std::shared_ptr<Entry>& entry) {
    const auto& table = entry->table();
    return std::tuple(!table.ok(), table.ok() ? -int64_t{table->priority} : 0,
                      std::string_view(entry->name()));
  });
  return entries;
}

std::vector<PluginInfo> ListPlugins() { return TransportRegistry::Default()->List(); }

}  // namespace weft
