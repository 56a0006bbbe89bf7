#ifndef CORE_SESSION_DEVICES_H_
#define CORE_SESSION_DEVICES_H_

#include <vector>

#include "core/transport/plugin_info.h"

namespace weft {

// Loads and tries each kind of GPU that this release knows. The capabilities of one that is
// available are the names of its devices, such as "cuda:0". Its path is empty if it has no file.
std::vector<PluginInfo> ListDevicePlugins();

}  // namespace weft

#endif  // CORE_SESSION_DEVICES_H_
