#ifndef TOOLS_WEFT_LAUNCH_RANKS_H_
#define TOOLS_WEFT_LAUNCH_RANKS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace weft::cli {

// The ranks' processes, each leading a process group, and whatever they start. For a process that
// has one thread, and no other children.
class Ranks {
 public:
  Ranks();
  ~Ranks() { KillAll(); }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  // Starts the next rank, with RANK and LOCAL_RANK set. Only rank 0 gets standard input.
  absl::Status Start(const std::vector<std::string>& command);

  // Notes which have ended, without waiting.
  void Reap();
  int running() const;
  // Such as "rank 1 exited with status 3", in the order that they were seen.
  const std::vector<std::string>& failures() const { return failures_; }

  // Signals the groups of the ranks that are running.
  void Signal(int signal) const;
  // Returns when this process has no descendant.
  void KillAll();

 private:
  std::vector<pid_t> pids_;  // By rank. 0 once it has been reaped.
  std::vector<std::string> failures_;
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_LAUNCH_RANKS_H_
