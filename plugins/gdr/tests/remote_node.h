#ifndef PLUGINS_GDR_TESTS_REMOTE_NODE_H_
#define PLUGINS_GDR_TESTS_REMOTE_NODE_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "plugins/gdr/tests/node.h"

namespace weft::plugin::gdr {

// A Node on rxe1 in a process of its own, which is killed when this goes.
class RemoteNode {
 public:
  RemoteNode();
  ~RemoteNode();

  absl::Status Connect(Node& node);
  // Offers one buffer, filled with the seed `first`, under `count` ids. Returns their options.
  std::vector<std::string> Offer(TransferId first, int count, uint64_t size, bool in_arena);
  void Signal(int signal);

  // The other process's side, on its standard input.
  static void Serve();

 private:
  int socket_ = -1;
  pid_t pid_ = -1;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_TESTS_REMOTE_NODE_H_
