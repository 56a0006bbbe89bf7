#include "plugins/gdr/sender.h"

#include <algorithm>
#include <utility>

#include "plugins/gdr/errors.h"
#include "plugins/gdr/twin.h"

namespace weft::plugin::gdr {

void Sender::Offer(TransferId id, const TensorView& view, OptionsCallback done) {
  const auto source = std::make_shared<Source>(Source{.id = id, .view = view});
  if (!sources_.emplace(id, source).second) {
    return done({Code::kInvalidArgument, absl::StrCat("transfer ", id, " is offered already")}, {});
  }
  source->offered = std::move(done);
  if (view.size == 0) return Describe(*source, std::nullopt);
  ++source->users;
  memory_.Expose(view, errands_, [this, source](Status status, const std::optional<Span>& span) {
    --source->users;
    if (status.ok()) {
      Describe(*source, span);
    } else {
      source->offered(std::move(status), {});
    }
    ReleaseIfUnused(*source);
  });
}

void Sender::Describe(Source& source, const std::optional<Span>& span) {
  protocol::Options options;
  options.mutable_source()->set_length(source.view.size);
  if (span) source.lease = memory_.leases().Grant(source.id, span->remote());
  if (source.lease) {
    Pack(span->remote(), options.mutable_source());
    options.set_lease_slot(source.lease->slot);
    options.set_lease_serial(source.lease->serial);
  }
  source.offered({}, options.SerializeAsString());
}

void Sender::Release(TransferId id, StatusCallback done) {
  const auto found = sources_.find(id);
  if (found == sources_.end() || found->second->released) {
    return done({Code::kInvalidArgument, absl::StrCat("transfer ", id, " is not on offer")});
  }
  const SourceRef source = found->second;
  source->released = std::move(done);
  Stop(*source, "it has released the tensor");
  ReleaseIfUnused(*source);
}

void Sender::ReleaseIfUnused(Source& source) {
  if (!source.released || source.users > 0) return;
  if (source.lease) memory_.leases().Revoke(*source.lease);
  sources_.erase(source.id);
  source.released({});
}

void Sender::OnRequest(TransferId id, uint64_t size) {
  const auto found = sources_.find(id);
  if (found == sources_.end() || found->second->stopped || found->second->requested) {
    return Refuse(id, "the tensor is not on offer");
  }
  if (size == 0 || size != found->second->view.size) return Refuse(id, "the size is wrong");
  found->second->requested = true;
  requested_.push_back(found->second);
  StageNext();
}

void Sender::StageNext() {
  StagingPool& pool = memory_.outgoing();
  while (!requested_.empty() && requested_.front()->stopped) requested_.pop_front();
  // A peer that stops reading must leave room for the others.
  if (acquiring_ || requested_.empty() || bytes_held_ >= pool.capacity() / 2) return;
  acquiring_ = true;
  const SourceRef source = std::move(requested_.front());
  requested_.pop_front();
  const uint64_t size = std::min(source->view.size - source->bytes_started, pool.piece_size());
  pool.Acquire(this, size, [this, source](const Span& buffer) {
    acquiring_ = false;
    bytes_held_ += buffer.size;
    if (source->stopped) return Recycle(buffer);
    Fill(source, buffer);
    StageNext();
  });
}

void Sender::Fill(const SourceRef& source, const Span& buffer) {
  const TensorView part = PartOf(source->view, source->bytes_started, buffer.size);
  source->bytes_started += buffer.size;
  if (source->bytes_started < source->view.size) requested_.push_back(source);
  Piece* piece = &source->pieces.emplace_back(buffer);
  ++source->users;
  memory_.Copy(buffer.host_view(), part, errands_, [this, source, piece](const Status& status) {
    --source->users;
    piece->filled = true;
    if (!status.ok()) Stop(*source, status.message());
    Announce(*source);
    ReleaseIfUnused(*source);
  });
}

// Copies end in any order, but the receiver is told of the pieces in theirs.
void Sender::Announce(Source& source) {
  while (!source.pieces.empty() && source.pieces.front().filled) {
    const Span buffer = source.pieces.front().buffer;
    source.pieces.pop_front();
    if (source.stopped) {
      Recycle(buffer);
      continue;
    }
    source.bytes_announced += buffer.size;
    announced_.emplace(buffer.address(), buffer);
    protocol::Control message;
    message.set_transfer(source.id);
    Pack(buffer.remote(), message.mutable_staged());
    messenger_.Send(Messenger::Kind::kControl, message.SerializeAsString());
  }
}

void Sender::Stop(Source& source, std::string_view reason) {
  if (std::exchange(source.stopped, true)) return;
  if (source.requested && source.bytes_announced < source.view.size) Refuse(source.id, reason);
}

void Sender::Refuse(TransferId id, std::string_view reason) {
  protocol::Control message;
  message.set_transfer(id);
  message.set_refused(reason.substr(0, kKiB));
  messenger_.Refuse(message.SerializeAsString());
}

Status Sender::OnConsumed(uint64_t address) {
  const auto piece = announced_.extract(address);
  if (piece.empty()) return ProtocolError("it gave back a buffer that it was not lent");
  Recycle(piece.mapped());
  return {};
}

void Sender::Recycle(const Span& buffer) {
  bytes_held_ -= buffer.size;
  memory_.outgoing().Return(buffer);
  StageNext();
}

void Sender::Close() {
  for (const auto& [id, source] : sources_) source->stopped = true;
  memory_.outgoing().Cancel(this);
}

void Sender::Finish(const Status& cause) {
  memory_.outgoing().Reclaim(this);
  for (const auto& [id, source] : std::exchange(sources_, {})) {
    if (source->lease) {
      memory_.leases().Revoke(*source->lease);
      memory_.host_arenas().Retire(source->view.data);
    }
    if (source->offered) source->offered(cause, {});
    if (source->released) source->released({});
  }
}

}  // namespace weft::plugin::gdr
