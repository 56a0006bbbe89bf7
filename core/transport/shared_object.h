#ifndef CORE_TRANSPORT_SHARED_OBJECT_H_
#define CORE_TRANSPORT_SHARED_OBJECT_H_

#include <string>

#include "absl/status/status.h"

namespace weft {

// Call this before dlopen, which maps a file without checking its length: a truncated one would end
// the process.
absl::Status CheckSharedObject(const std::string& path);

}  // namespace weft

#endif  // CORE_TRANSPORT_SHARED_OBJECT_H_
