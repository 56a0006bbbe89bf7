#ifndef CORE_TRANSPORT_CONFORMANCE_CHILD_H_
#define CORE_TRANSPORT_CONFORMANCE_CHILD_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/file.h"

namespace weft::conformance {

// The process of one side, in a process group of its own. Not thread-safe.
class Child {
 public:
  // `variables` are "NAME=VALUE", and override this process's. The child's standard output goes to
  // standard error. It is killed if the calling thread ends.
  static absl::StatusOr<std::unique_ptr<Child>> Spawn(const std::vector<std::string>& command,
                                                      const std::vector<std::string>& variables,
                                                      int other_side_socket);
  // Kills whatever is left of the group.
  ~Child();

  int socket() const { return socket_.get(); }

  // Closes the socket, which asks the child to exit, and waits. Returns how it ended, as in
  // "exited with status 3", unless that was with status 0.
  std::optional<std::string> Finish(absl::Duration limit);

 private:
  Child(pid_t pid, UniqueFd socket) : pid_(pid), socket_(std::move(socket)) {}

  const pid_t pid_;
  UniqueFd socket_;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_CHILD_H_
