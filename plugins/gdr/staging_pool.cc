#include "plugins/gdr/staging_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace weft::plugin::gdr {

uint64_t StagingPool::piece_size() const { return std::min(capacity() / 8, 512 * kKiB); }

void StagingPool::Acquire(const void* owner, uint64_t size, Callback<Span> granted) {
  requests_.push_back({owner, size, std::move(granted)});
  if (requests_.size() == 1) Grant();
}

void StagingPool::Return(const Span& buffer) {
  owners_.erase(buffer.data);
  free_.Return(buffer.data);
  Grant();
}

void StagingPool::Cancel(const void* owner) {
  std::erase_if(requests_, [&](const Request& request) { return request.owner == owner; });
  Grant();
}

void StagingPool::Reclaim(const void* owner) {
  absl::erase_if(owners_, [&](const auto& loan) {
    if (loan.second == owner) free_.Return(loan.first);
    return loan.second == owner;
  });
  Cancel(owner);
}

void StagingPool::Grant() {
  if (std::exchange(granting_, true)) return;
  while (!requests_.empty()) {
    const std::optional<Span> buffer = free_.Take(requests_.front().size);
    if (!buffer) break;
    Request request = std::move(requests_.front());
    requests_.pop_front();
    owners_.emplace(buffer->data, request.owner);
    request.granted(*buffer);
  }
  granting_ = false;
}

}  // namespace weft::plugin::gdr
