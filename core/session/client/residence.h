// Keeps a decoder's caches where they are, from one step to the next.

#ifndef CORE_SESSION_CLIENT_RESIDENCE_H_
#define CORE_SESSION_CLIENT_RESIDENCE_H_

#include <optional>

#include "core/session/client/deployment.h"

namespace weft::internal {

// The replica that holds the most of the Buffers in `feeds`, if there are any. A cache that steps
// replace counts before any number of caches that they do not, and those before other inputs.
std::optional<int> ReplicaHolding(const LoadedProgram& program, const Feeds& feeds);

// If some cache is a Buffer on another worker than the replica reads it on: `feeds`, with a copy on
// that worker in its place. The Buffer keeps the copy, so it crosses once however often it is fed.
absl::StatusOr<std::optional<Feeds>> BringCachesTo(const Deployment& deployment,
                                                   const LoadedProgram& program, int replica,
                                                   const Feeds& feeds);

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_RESIDENCE_H_
