#include "tools/weft/metrics/serve.h"

#include <dlfcn.h>

#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/session/server/worker_control.h"
#include "core/transport/install_paths.h"
#include "core/transport/shared_object.h"
#include "tools/weft/metrics/families.h"

namespace weft::cli {
namespace {

using Entry = decltype(&WeftStartExporter1);

constexpr char kModule[] = "libweft-metrics.so";

absl::StatusOr<Entry> LoadFile(const std::string& path) {
  WEFT_RETURN_IF_ERROR(CheckSharedObject(path));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return absl::FailedPreconditionError(dlerror());
  if (void* entry = dlsym(library, metrics::kEntryName)) return reinterpret_cast<Entry>(entry);
  return absl::FailedPreconditionError(
      "it was built with another release of Tensorweft; install the one from this release");
}

absl::StatusOr<Entry> LoadModule() {
  const std::optional<std::string> path =
      FindInstalledFile(kModule, absl::StrCat("plugins/metrics/", kModule));
  if (!path) {
    return absl::FailedPreconditionError(absl::StrCat(
        kModule, " is not installed; put it with the other plugins, or on WEFT_PLUGIN_PATH"));
  }
  absl::StatusOr<Entry> entry = LoadFile(*path);
  if (!entry.ok()) return Annotate(entry.status(), absl::StrCat("cannot load ", *path));
  return entry;
}

absl::StatusOr<std::unique_ptr<metrics::Exporter>> Start(const std::string& address,
                                                         const Worker& worker) {
  WEFT_ASSIGN_OR_RETURN(const Entry entry, LoadModule());
  // Worked out once, as a change in it means a restart.
  const absl::Time started = absl::Now() - internal::SnapshotOf(worker).uptime;
  const auto collect = [&worker, started] {
    return FamiliesOf(internal::SnapshotOf(worker), started);
  };
  plugin::Status error;
  std::unique_ptr<metrics::Exporter> exporter(entry(address, collect, &error));
  if (exporter != nullptr) return exporter;
  return absl::Status(static_cast<absl::StatusCode>(error.code()), error.message());
}

}  // namespace

absl::StatusOr<std::unique_ptr<metrics::Exporter>> ServeMetrics(const std::string& address,
                                                                const Worker& worker) {
  absl::StatusOr<std::unique_ptr<metrics::Exporter>> exporter = Start(address, worker);
  if (exporter.ok()) return exporter;
  return Annotate(exporter.status(), absl::StrCat("cannot serve metrics on ", address));
}

}  // namespace weft::cli
