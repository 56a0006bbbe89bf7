#ifndef CORE_SESSION_CLIENT_GROUP_STEPS_H_
#define CORE_SESSION_CLIENT_GROUP_STEPS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/base/future.h"
#include "core/executor/kernel_registry.h"
#include "core/session/client/epoch.h"
#include "core/session/group/group_state.h"
#include "core/session/group/traffic.h"

namespace weft::internal {

// Runs the collective nodes of a session, whose worker is in this process, on a Group. Thread-safe.
//
// A step takes its place in the Group's order when the program starts it, since its nodes may run
// in any order and overlap those of other steps.
class GroupSteps : public std::enable_shared_from_this<GroupSteps> {
 public:
  explicit GroupSteps(const Group& group) : group_(GroupState::Of(group)) {}

  void RegisterKernels(KernelRegistry& registry);

  // Lets the session's deadlines say which rank a step waits for, and other ranks' deadlines which
  // node this one is running. Call it once.
  void Attach(const std::shared_ptr<Epoch>& epoch);

  uint64_t TakePlace() { return group_->ReserveStep(); }
  // For a step that could not start. The other ranks' steps at that place fail too.
  void Forfeit(uint64_t place, const absl::Status& cause);

  // Call this before the worker hears of `step`, and then Watch.
  void Bind(uint64_t step, uint64_t place);
  void Watch(uint64_t step, uint64_t place, const Future<>& ended);

 private:
  void Run(uint64_t step, comm::CollectiveCall call, comm::RecvCallback done);
  Future<std::string> Explain(uint64_t step);

  const std::shared_ptr<GroupState> group_;
  std::shared_ptr<Traffic::Witness> witness_;
  std::mutex mutex_;
  std::map<uint64_t, uint64_t> places_;  // Of the steps in flight.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_GROUP_STEPS_H_
