#include "plugins/gdr/send_queue.h"

#include <arpa/inet.h>

#include <algorithm>

#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {

void SendQueue::Open(ibv_qp* pair) {
  pair_ = pair;
  Post();
}

void SendQueue::Read(const Span& to, const RemoteSpan& from, Callback<> done) {
  for (uint64_t offset = 0; offset < to.size; offset += max_message_bytes_) {
    const uint64_t size = std::min<uint64_t>(to.size - offset, max_message_bytes_);
    work_.push_back({IBV_WR_RDMA_READ, to.Part(offset, size), from.Part(offset, size)});
  }
  work_.back().done = std::move(done);
  Post();
}

void SendQueue::Send(const Span& bytes, uint32_t immediate, Callback<> done) {
  work_.push_back({IBV_WR_SEND_WITH_IMM, bytes, {}, immediate, std::move(done)});
  Post();
}

void SendQueue::OnCompletion() {
  Callback<> done = std::move(work_.front().done);
  work_.pop_front();
  --posted_;
  Post();
  if (done) done();
}

void SendQueue::Post() {
  for (; pair_ != nullptr && posted_ < depth_ && posted_ < work_.size(); ++posted_) {
    const Work& work = work_[posted_];
    ibv_sge piece = {work.local.address(), static_cast<uint32_t>(work.local.size),
                     work.local.local_key};
    // A slot is freed only by a completion, so each request has one.
    ibv_send_wr request = {.wr_id = tag_,
                           .sg_list = &piece,
                           .num_sge = piece.length == 0 ? 0 : 1,
                           .opcode = work.opcode,
                           .send_flags = IBV_SEND_SIGNALED};
    request.imm_data = htonl(work.immediate);
    request.wr.rdma = {work.remote.address, work.remote.key};
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(pair_, &request, &refused)) {
      Close();
      return fail_(SystemError("post work to the card", error));
    }
  }
}

}  // namespace weft::plugin::gdr
