// An End's life, and its messages.

#include "core/simulation/network/end.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::simulation {
namespace {

using plugin::Code;
using plugin::Status;
using plugin::StatusCallback;
using Event = Network::Event;

}  // namespace

End::End(const Place& place, int remote, plugin::PeerId peer, std::shared_ptr<plugin::Drain> drain)
    : place_(place), remote_(remote), peer_(peer), drain_(std::move(drain)) {}

std::shared_ptr<End> End::Open(const Place& place, int remote, plugin::PeerId peer,
                               plugin::PeerTable<End>& table) {
  const auto drain = std::make_shared<plugin::Drain>();
  std::shared_ptr<End> end(new End(place, remote, peer, drain));
  const Lock lock = place.network.Acquire();
  if (!table.Add(peer, end, drain)) return nullptr;
  place.network.open_ends().push_back(end.get());
  if (place.machine.state != Machine::State::kUp) end->Sever(absl::ZeroDuration());
  return end;
}

std::string End::Describe() const {
  constexpr std::string_view kWires[] = {"control", kFastTransport, kSlowTransport};
  return absl::StrCat(node(), ">", remote_, " ", kWires[static_cast<int>(wire())]);
}

void End::Connect(std::string ours, std::string_view theirs, StatusCallback done) {
  Lock lock = place_.network.Acquire();
  if (Decide(Event::kConnect).fails || !is_usable()) {
    return Finish(std::move(lock), std::move(done), {Code::kUnavailable, "no route to the peer"});
  }
  connecting_ = Keep(std::move(done));
  const std::vector<End*>& ends = place_.network.open_ends();
  const auto other = std::ranges::find_if(
      ends, [&](const End* end) { return end->name_ == theirs && end->is_usable(); });
  if (other == ends.end()) {
    name_ = std::move(ours);
    return;
  }
  Join(**other);
  for (End* end : {this, twin_}) {
    end->name_.clear();
    end->Cross(absl::ZeroDuration(), [](End& self, Lock lock) {
      self.Finish(std::move(lock), self.Take(self.connecting_), {});
    });
  }
}

void End::Dial(std::string address, StatusCallback done) {
  Lock lock = place_.network.Acquire();
  if (drain_ == nullptr)
    return Finish(std::move(lock), std::move(done), plugin::NotConnected(peer_));
  const Network::Fate fate = Decide(Event::kConnect);
  Cross(fate.delay,
        [address = std::move(address), fails = fate.fails, ticket = Keep(std::move(done))](
            End& self, Lock lock) { self.Knock(std::move(lock), address, fails, ticket); });
}

// `done` fires on the thread that delivers messages, and so before the listener's first.
void End::Knock(Lock lock, const std::string& address, bool fails, Ticket ticket) {
  const std::shared_ptr<plugin::Drain> drain = drain_;
  StatusCallback done = Take(ticket);
  Network::Listener listener;
  for (const Network::Listener& candidate : place_.network.listeners()) {
    const bool answers = candidate.machine->state == Machine::State::kUp;
    if (candidate.address == address && answers && !fails && !broken_) listener = candidate;
  }
  lock.unlock();
  const bool accepted = listener.accept && listener.accept(*this);
  listener = {};
  done(accepted ? Status() : Status(Code::kUnavailable, address + " refused the connection"));
}

void End::Accept(End& dialler) {
  const Lock lock = place_.network.Acquire();
  if (is_usable() && dialler.is_usable()) return Join(dialler);
  Sever(absl::ZeroDuration());
  dialler.Sever(absl::ZeroDuration());
}

void End::Join(End& other) {
  twin_ = &other;
  other.twin_ = this;
}

void End::Send(std::string_view message) {
  const Lock lock = place_.network.Acquire();
  if (twin_ == nullptr) return;
  // The clock decides how many heartbeats there are, so they must not number the other events.
  const bool is_heartbeat = wire() == Wire::kControl && message.size() == 1;
  const absl::Duration delay =
      is_heartbeat ? absl::ZeroDuration() : Decide(Event::kMessage, message.size()).delay;
  if (!broken_) twin_->Queue(std::string(message), delay);
}

void End::Queue(std::optional<std::string> message, absl::Duration delay) {
  const auto now = std::chrono::steady_clock::now();
  last_due_ = std::max(last_due_, now + absl::ToChronoNanoseconds(delay));
  inbound_.push_back(std::move(message));
  Cross(absl::FromChrono(last_due_ - now), &End::Deliver);
}

void End::Deliver(Lock lock) {
  if (inbound_.empty() || reported_) return;
  const std::shared_ptr<plugin::Drain> drain = drain_;
  const std::optional<std::string> message = std::move(inbound_.front());
  inbound_.pop_front();
  reported_ = !message.has_value();
  lock.unlock();
  if (!message) {
    place_.network.journal().Note(Describe() + " reports its end");
    place_.environment.ReportFailure(peer_, {Code::kUnavailable, "the connection was reset"});
  } else if (wire() == Wire::kControl) {
    place_.environment.OnControlMessage(peer_, *message);
  } else {
    place_.environment.OnLinkMessage(peer_, *message);
  }
}

void End::Close() {
  std::shared_ptr<plugin::Drain> drain;
  Lock lock = place_.network.Acquire();
  const absl::Duration delay = Decide(Event::kClose).delay;
  drain = std::move(drain_);
  std::erase(place_.network.open_ends(), this);
  if (End* other = std::exchange(twin_, nullptr)) {
    other->twin_ = nullptr;
    if (!std::exchange(other->broken_, true)) other->Queue(std::nullopt, delay);
  }
  sources_.clear();
  auto kept = std::exchange(kept_, {});
  lock.unlock();
  // Disconnect's `done` waits for these.
  place_.machine.thread.After(delay, [drain = std::move(drain), kept = std::move(kept)]() mutable {
    for (auto& [ticket, done] : kept) done({Code::kUnavailable, "the connection was closed"});
  });
}

void End::Sever(absl::Duration notice) {
  if (std::exchange(broken_, true)) return;
  inbound_.resize(inbound_.size() / 2);
  Queue(std::nullopt, notice);
}

void End::Resume() {
  for (Arrival& arrival : std::exchange(held_up_, {})) {
    Cross(absl::ZeroDuration(), std::move(arrival));
  }
}

Network::Fate End::Decide(Event event, uint64_t bytes) {
  return place_.network.Decide(*this, event, bytes);
}

void End::Cross(absl::Duration delay, Arrival arrival) {
  place_.machine.thread.After(delay,
                              [self = shared_from_this(), arrival = std::move(arrival)]() mutable {
                                Lock lock = self->place_.network.Acquire();
                                if (self->drain_ == nullptr) return;
                                if (self->place_.network.IsCut(*self))
                                  return self->held_up_.push_back(std::move(arrival));
                                arrival(*self, std::move(lock));
                              });
}

End::Ticket End::Keep(StatusCallback done) {
  kept_[++last_ticket_] = std::move(done);
  return last_ticket_;
}

StatusCallback End::Take(Ticket ticket) { return std::move(kept_.extract(ticket).mapped()); }

void End::Finish(Lock lock, StatusCallback done, Status status) {
  std::shared_ptr<plugin::Drain> drain = drain_;
  const Network::Fate fate = Decide(Event::kDone);
  lock.unlock();
  if (fate.at_once || drain == nullptr) return done(std::move(status));
  place_.machine.thread.After(fate.delay,
                              [drain = std::move(drain), done = std::move(done),
                               status = std::move(status)]() mutable { done(std::move(status)); });
}

}  // namespace weft::simulation
