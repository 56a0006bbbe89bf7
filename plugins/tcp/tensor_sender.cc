#include "plugins/tcp/tensor_sender.h"

#include <algorithm>
#include <utility>

namespace weft::plugin::tcp {
namespace {

// Bounds the queue against a peer that keeps asking for what does not exist, and never reads.
constexpr size_t kMaxRefusals = 64 * 1024;
// Tensors that take turns. If all did, all would end together, and every mapped source would be
// resident until then.
constexpr ptrdiff_t kMostAtOnce = 4;

}  // namespace

Status TensorSender::Export(TransferId id, const TensorView& source) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  const std::string_view bytes(static_cast<const char*>(source.data), source.size);
  if (sources_.emplace(id, Source{bytes}).second) return {};
  return {Code::kInvalidArgument, "a transfer's id is in use already"};
}

void TensorSender::Release(TransferId id) {
  const std::lock_guard lock(mutex_);
  sources_.erase(id);
  // A chunk that has been announced must be finished, and with the right bytes.
  if (header_.transfer == id && !bytes_left_.empty()) {
    rescued_ = std::string(bytes_left_);
    bytes_left_ = rescued_;
  }
}

void TensorSender::Close(const Status& cause) {
  const std::lock_guard lock(mutex_);
  if (closed_.ok()) closed_ = cause;
  sources_.clear();
  turns_.clear();
  header_left_ = bytes_left_ = {};
}

Status TensorSender::OnRequest(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return {};
  if (turns_.size() >= sources_.size() + kMaxRefusals) {
    return ProtocolError("it keeps requesting tensors that were not offered");
  }
  const auto source = sources_.find(ticket.transfer);
  const bool is_refused = source == sources_.end() || source->second.unsent.size() != ticket.size ||
                          std::exchange(source->second.is_requested, true);
  turns_.push_back({ticket.transfer, is_refused});
  return {};
}

void TensorSender::StartChunk() {
  const Turn turn = turns_.front();
  turns_.pop_front();
  if (const auto found = sources_.find(turn.id); !turn.is_refused && found != sources_.end()) {
    std::string_view& unsent = found->second.unsent;
    bytes_left_ = unsent.substr(0, kChunkSize);
    unsent.remove_prefix(bytes_left_.size());
    if (!unsent.empty()) {
      turns_.insert(turns_.begin() + std::min(std::ssize(turns_), kMostAtOnce - 1), turn);
    }
  }
  header_ = {turn.id, bytes_left_.size()};
  header_left_ = BytesOf(header_);
}

Status TensorSender::Pump() {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return {};
  const auto is_writing = [this] { return !header_left_.empty() || !bytes_left_.empty(); };
  for (size_t total = 0; total < kChunkSize && (is_writing() || !turns_.empty());) {
    if (!is_writing()) StartChunk();
    size_t written = 0;
    if (Status status = wire_.Write(header_left_, bytes_left_, &written); !status.ok())
      return status;
    const size_t of_header = std::min(written, header_left_.size());
    header_left_.remove_prefix(of_header);
    bytes_left_.remove_prefix(written - of_header);
    if (is_writing()) break;  // The socket is full.
    total += std::max(written, kSmallestShare);
  }
  return wire_.AwaitRoom(is_writing() || !turns_.empty());
}

}  // namespace weft::plugin::tcp
