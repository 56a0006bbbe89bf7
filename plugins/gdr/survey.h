// Finds out what the machine has, and where. `sysfs` is where that is mounted.

#ifndef PLUGINS_GDR_SURVEY_H_
#define PLUGINS_GDR_SURVEY_H_

#include <sched.h>

#include <filesystem>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/choice.h"
#include "plugins/gdr/library.h"

namespace weft::plugin::gdr {

// A port that cannot be queried is left out.
CardInfo SurveyCard(const Library& library, ibv_context* context);

Place PlaceOfCard(const std::string& name, const std::filesystem::path& sysfs = "/sys");
Place PlaceOfGpu(const DeviceInfo& gpu, const std::filesystem::path& sysfs = "/sys");
// Where threads that run on `cpus` get their memory.
Place PlaceOfCpus(const cpu_set_t& cpus, const std::filesystem::path& sysfs = "/sys");

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SURVEY_H_
