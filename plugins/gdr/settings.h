#ifndef PLUGINS_GDR_SETTINGS_H_
#define PLUGINS_GDR_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// docs/rdma.md says what each one means.
struct Settings {
  // Asks for every setting, even after a bad one.
  static Status Read(Environment& environment, Settings* settings);

  std::string card;
  std::optional<uint64_t> port;
  std::optional<uint64_t> gid_index;
  uint64_t queue_depth = 1024;
  uint64_t staging_bytes = 16 * kMiB;
  std::optional<uint64_t> arena_limit_bytes;
  uint64_t timeout_ms = 4000;
  bool keep_polling = false;
  bool gpu_direct = true;
  std::string verbs_library;
  std::string cm_library;
};

inline constexpr uint64_t kMinQueueDepth = 4;
inline constexpr uint64_t kMaxQueueDepth = 65536;
inline constexpr uint64_t kMinStagingBytes = 128 * kKiB;

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SETTINGS_H_
