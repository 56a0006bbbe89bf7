#ifndef CORE_SESSION_CLIENT_SESSION_DELEGATE_H_
#define CORE_SESSION_CLIENT_SESSION_DELEGATE_H_

#include <memory>
#include <vector>

#include "core/session/client/dispatch.h"

namespace weft::internal {

// Lets a higher layer choose what a Session's steps run. Must be thread-safe.
class SessionDelegate {
 public:
  // The session's plan is that of `program`.
  static Session MakeSession(const Model& model, std::shared_ptr<Deployment> deployment,
                             ProgramPtr program, std::shared_ptr<SessionDelegate> delegate);
  // Null for an ordinary session.
  static SessionDelegate* Of(const Session& session);

  virtual ~SessionDelegate() = default;

  // Adds runs that make each of the model's outputs. The feeds have been checked.
  virtual absl::StatusOr<NamedBuffers> Run(Dispatch& step, int replica, const Feeds& feeds) = 0;

  // All that it has loaded, for the session's statistics.
  virtual std::vector<ProgramPtr> programs() const = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_SESSION_DELEGATE_H_
