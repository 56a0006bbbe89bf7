#include "plugins/nccl/communicator.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plugins/nccl/api.h"
#include "plugins/nccl/group.h"

namespace weft::plugin::nccl {
namespace {

// A launch blocks once the driver's queue is full, and a blocked thread can keep no deadline.
constexpr size_t kMaxRunningGroups = 16;

}  // namespace

Status Communicator::MakeId(std::string* id) {
  ncclUniqueId made = {};
  const ncclResult_t result = libraries_.nccl->ncclGetUniqueId(&made);
  id->assign(made.internal, sizeof made.internal);
  return Check(result, "ncclGetUniqueId");
}

Status Communicator::Start(std::string_view id, int rank, int ranks) {
  ncclUniqueId unique_id;
  if (id.size() != sizeof unique_id.internal) {
    return {Code::kDataLoss, absl::StrCat("rank 0 sent an NCCL id of ", id.size(), " bytes")};
  }
  std::memcpy(unique_id.internal, id.data(), id.size());
  rank_ = rank;
  ranks_ = ranks;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  pending_ = Pending::kStart;
  return Check(libraries_.nccl->ncclCommInitRankConfig(&handle_, ranks, unique_id, rank, &config),
               "ncclCommInitRankConfig");
}

Status Communicator::Poll(int* finished) {
  *finished = 0;
  int reached = 0;
  if (Status status = stream_.Poll(&reached); !status.ok()) return status;
  reached_ += reached;
  // After the stream, so that a kernel which gave up because of an error is not counted. A group in
  // progress proves nothing: if it fails, NCCL stops the earlier kernels before it tells us.
  if (Status status = Settle(); !status.ok()) return status;
  if (pending_ == Pending::kNothing) *finished = std::exchange(reached_, 0);

  while (pending_ == Pending::kNothing && !queued_.empty() &&
         stream_.marks_ahead() < kMaxRunningGroups) {
    if (Status status = Issue(queued_.front()); !status.ok()) return status;
    queued_.pop_front();
    if (Status status = Settle(); !status.ok()) return status;
  }
  return {};
}

Status Communicator::Settle() {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = libraries_.nccl->ncclCommGetAsyncError(handle_, &state);
  if (result != ncclSuccess) state = result;
  if (state != ncclSuccess) {
    return Check(state, pending_ == Pending::kStart ? "starting NCCL" : "NCCL's communicator");
  }
  // Only now is the group on the stream, where a mark can follow it.
  return std::exchange(pending_, Pending::kNothing) == Pending::kGroup ? stream_.Mark() : Status();
}

Status Communicator::Issue(const Work& work) {
  pending_ = Pending::kGroup;
  return Check(IssueGroup(*libraries_.nccl, {handle_, stream_.handle(), rank_, ranks_}, work),
               "issuing an NCCL group");
}

void Communicator::Abort() {
  // Even a healthy communicator is aborted, since destroying one waits for its peers.
  if (handle_ != nullptr) libraries_.nccl->ncclCommAbort(std::exchange(handle_, nullptr));
  stream_.Close();
}

Status Communicator::Check(int result, std::string_view what) const {
  if (result == ncclSuccess || result == ncclInProgress) return {};
  const NcclApi& nccl = *libraries_.nccl;
  std::string message =
      absl::StrCat(what, " failed: ", nccl.ncclGetErrorString(static_cast<ncclResult_t>(result)));
  if (const char* detail = nccl.ncclGetLastError(handle_); detail != nullptr && *detail != '\0') {
    absl::StrAppend(&message, "; NCCL's last warning was: ", detail);
  }
  const bool outside = result == ncclRemoteError || result == ncclSystemError;
  return {outside ? Code::kUnavailable : Code::kInternal, std::move(message)};
}

}  // namespace weft::plugin::nccl
