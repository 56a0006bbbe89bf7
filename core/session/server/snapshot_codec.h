// How a WorkerSnapshot travels to an *observer*: a Host that forms a Group with one worker, is sent
// one snapshot, and leaves. It is not a client, so a worker that drains still answers it.

#ifndef CORE_SESSION_SERVER_SNAPSHOT_CODEC_H_
#define CORE_SESSION_SERVER_SNAPSHOT_CODEC_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/session/server/snapshot.h"

namespace weft::internal {

// What an observer calls itself in GroupOptions::names.
inline constexpr char kObserverName[] = "the observer";

std::string EncodeSnapshot(const WorkerSnapshot& snapshot);

// Every rank in the result is one of its client's members.
absl::StatusOr<WorkerSnapshot> DecodeSnapshot(std::string_view message);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_SNAPSHOT_CODEC_H_
