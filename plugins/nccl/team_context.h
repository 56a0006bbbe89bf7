#ifndef PLUGINS_NCCL_TEAM_CONTEXT_H_
#define PLUGINS_NCCL_TEAM_CONTEXT_H_

#include "core/transport/sdk/transport.h"
#include "plugins/nccl/protocol.h"

namespace weft::plugin::nccl {

// What a team offers its parts. They all run on the team's thread, and so need no locks.
class TeamContext {
 public:
  virtual int rank() const = 0;
  virtual int ranks() const = 0;
  virtual int device() const = 0;
  virtual Devices& devices() = 0;

  // To any rank, this one included. It never calls back.
  virtual void Send(int rank, Message message) = 0;

  // A `done` for Devices, which runs `then` later on the team's thread, unless the team has ended.
  // The team lets go of no memory while Devices holds one.
  virtual StatusCallback Resume(StatusCallback then) = 0;

  // Runs `work` on another thread. It must hold a result of Resume while it uses the team.
  virtual void Defer(Callback<> work) = 0;

  // Ends the team, through this rank's own fault, once the caller has returned.
  virtual void Fail(const Status& cause) = 0;

  void SendToAll(const Message& message) {
    for (int to = 0; to < ranks(); ++to) Send(to, message);
  }

 protected:
  ~TeamContext() = default;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_TEAM_CONTEXT_H_
