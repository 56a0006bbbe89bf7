#include "plugins/gdr/settings.h"

#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft::plugin::gdr {

Status Settings::Read(Environment& environment, Settings* settings) {
  Status status;
  const auto text = [&](std::string_view name) { return environment.Setting(name).value_or(""); };
  const auto number = [&](std::string_view name, uint64_t least, uint64_t most, auto* target) {
    const std::optional<std::string> given = environment.Setting(name);
    if (!given) return;
    if (uint64_t value = 0; absl::SimpleAtoi(*given, &value) && value >= least && value <= most) {
      *target = value;
    } else {
      status = {Code::kInvalidArgument,
                absl::StrCat("the setting gdr.", name, " is \"", *given,
                             "\", but must be a number from ", least, " to ", most)};
    }
  };
  settings->card = text("card");
  number("port", 1, 255, &settings->port);
  number("gid_index", 0, 65535, &settings->gid_index);
  number("queue_depth", kMinQueueDepth, kMaxQueueDepth, &settings->queue_depth);
  number("staging_bytes", kMinStagingBytes, uint64_t{1} << 36, &settings->staging_bytes);
  number("arena_limit_bytes", 0, uint64_t{1} << 50, &settings->arena_limit_bytes);
  number("timeout_ms", 500, 3'600'000, &settings->timeout_ms);
  number("keep_polling", 0, 1, &settings->keep_polling);
  number("gpu_direct", 0, 1, &settings->gpu_direct);
  settings->verbs_library = text("verbs_library");
  settings->cm_library = text("cm_library");
  return status;
}

}  // namespace weft::plugin::gdr
