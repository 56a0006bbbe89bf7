#ifndef PLUGINS_GDR_ERRORS_H_
#define PLUGINS_GDR_ERRORS_H_

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/transport/sdk/status.h"

#define GDR_RETURN_IF_ERROR(expression)                                         \
  do {                                                                          \
    if (::weft::plugin::Status error = (expression); !error.ok()) return error; \
  } while (false)

namespace weft::plugin::gdr {

template <typename... Parts>
Status Unavailable(const Parts&... parts) {
  return {Code::kUnavailable, absl::StrCat(parts...)};
}

inline Status SystemError(std::string_view action, int error = errno) {
  return Unavailable("cannot ", action, ": ", std::generic_category().message(error));
}

// The error for something that no correct twin would have sent.
inline Status ProtocolError(std::string_view what) {
  return {Code::kDataLoss, absl::StrCat("the peer broke the gdr protocol: ", what)};
}

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_ERRORS_H_
