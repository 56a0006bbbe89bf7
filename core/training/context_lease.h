#ifndef CORE_TRAINING_CONTEXT_LEASE_H_
#define CORE_TRAINING_CONTEXT_LEASE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/session/client/dispatch.h"
#include "core/training/context_message.h"

namespace weft::internal {

// An id that no other client has, though none was asked.
uint64_t NewContextId();

// A client's hold on a context, which a worker creates when a run first names it. Destroying this
// releases the context on each worker that it reached; runs that were dispatched before still have
// it. Thread-safe.
class ContextLease {
 public:
  using Role = PassRole;

  explicit ContextLease(uint64_t id = NewContextId()) : id_(id) {}
  ~ContextLease();

  uint64_t id() const { return id_; }

  // Puts a run that is about to be dispatched to `worker` in the context. A `pass` is a number of
  // the caller's choice that a forward run shares with its backward one, such as a micro-batch's.
  void Attach(RunSpec& spec, const std::shared_ptr<Deployment>& deployment, int worker, Role role,
              uint64_t pass = 0);

  // As Dispatch::Run, with each stage attached.
  NamedBuffers Run(Dispatch& dispatch, const std::shared_ptr<Deployment>& deployment,
                   const LoadedProgram& program, int replica, const Feeds& feeds, RunSpec spec,
                   Role role, uint64_t pass = 0);

 private:
  const uint64_t id_;
  std::mutex mutex_;
  std::map<std::pair<const Epoch*, int>, std::shared_ptr<Deployment>> reached_;  // By worker.
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_CONTEXT_LEASE_H_
