#include "core/session/server/quota.h"

#include "core/base/status.h"

namespace weft::internal {
namespace {

using protocol::Request;

// One thread does these for all of the worker's clients, so far fewer may wait.
bool IsForLoader(Request::KindCase kind) {
  return kind == Request::kPrepare || kind == Request::kVote || kind == Request::kCompile ||
         kind == Request::kReport || kind == Request::kUnloadProgram;
}

uint64_t BuffersMadeBy(const Request& request) {
  if (request.has_run()) return request.run().output_buffers_size();
  return request.has_store() || request.has_slice() ? 1 : 0;
}

}  // namespace

absl::Status CheckClientLimit(uint64_t count, uint64_t limit, std::string_view things) {
  if (count <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("this client would have ", count, " ", things,
                                                   " here, and the limit is ", limit));
}

absl::Status Quota::Add(const Request& request, size_t bytes, size_t buffers) {
  absl::Status status = CheckClientLimit(++requests_, limits_.requests, "unfinished requests");
  status.Update(
      CheckClientLimit(bytes_ += bytes, limits_.request_bytes, "bytes of unfinished requests"));
  if (IsForLoader(request.kind_case())) {
    status.Update(CheckClientLimit(++loader_requests_, limits_.loader_requests,
                                   "unfinished loads, unloads and requests for statistics"));
  }
  if (const uint64_t made = BuffersMadeBy(request); made > 0) {
    status.Update(CheckClientLimit(buffers + made, limits_.buffers, "Buffers"));
  }
  return status;
}

void Quota::Remove(Request::KindCase kind, size_t bytes) {
  --requests_;
  bytes_ -= bytes;
  if (IsForLoader(kind)) --loader_requests_;
}

}  // namespace weft::internal
