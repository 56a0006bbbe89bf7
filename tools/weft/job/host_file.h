// Workers' addresses as people type them. See docs/command.md.

#ifndef TOOLS_WEFT_JOB_HOST_FILE_H_
#define TOOLS_WEFT_JOB_HOST_FILE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::cli {

// "HOST:7070" for a name or an IP address with no port. Anything else is returned as it is.
std::string WithDefaultPort(std::string_view address);

// The "HOST:PORT" of each worker that a host file lists, in order. `path` is for errors.
absl::StatusOr<std::vector<std::string>> ParseHostFile(std::string_view contents,
                                                       std::string_view path);

// Takes each item of --cluster that is not HOST:PORT for a host file, and puts its workers in its
// place. Every error is InvalidArgument.
absl::StatusOr<std::vector<std::string>> ExpandHostFiles(const std::vector<std::string>& items);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_JOB_HOST_FILE_H_
