// How ranks in separate processes find each other.

#ifndef CORE_SESSION_GROUP_JOIN_H_
#define CORE_SESSION_GROUP_JOIN_H_

#include <string>

#include "absl/status/statusor.h"
#include "core/session/group.h"
#include "core/session/launcher/placement.h"

namespace weft::internal {

// See Group::Join and Group::FromEnv.
absl::StatusOr<Group> JoinGroup(int rank, int size, const std::string& master,
                                const GroupOptions& options);
absl::StatusOr<Group> JoinGroupFromEnv(const GroupOptions& options);

// The same, for a Placement that has been read already.
absl::StatusOr<Group> JoinLaunchedGroup(const Placement& place, const GroupOptions& options);

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_JOIN_H_
