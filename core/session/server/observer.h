// A worker's side of an observer's Group. See snapshot_codec.h.

#ifndef CORE_SESSION_SERVER_OBSERVER_H_
#define CORE_SESSION_SERVER_OBSERVER_H_

#include <functional>
#include <memory>

#include "core/comm/group.h"
#include "core/session/server/snapshot.h"

namespace weft::internal {

bool IsObserver(const comm::Group& group);

// Sends a snapshot, which `take` makes on one of the Host's threads. Returns the Group's handler.
std::shared_ptr<comm::GroupHandler> ServeObserver(std::shared_ptr<comm::Group> group,
                                                  std::function<WorkerSnapshot()> take);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_OBSERVER_H_
