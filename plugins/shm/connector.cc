#include "plugins/shm/connector.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <utility>

#include "plugins/support/proof.h"

namespace weft::plugin::shm {
namespace {

constexpr size_t kMaxUnclaimedCalls = 128;

// The names are random, and so serve as nonces.
std::string ProofFor(std::string_view secret, const Address& speaker, const Address& hearer) {
  return Prove(secret, {"shm", BytesOf(speaker.name), BytesOf(hearer.name)});
}

bool Shows(const Socket::Packet& hello, std::string_view proof) {
  return IsSameProof(std::string_view(hello.bytes).substr(sizeof(Hello)), proof);
}

}  // namespace

Status Connector::Listen() {
  if (Status status = Address::ForThisProcess(&address_); !status.ok()) return status;
  if (Status status = Socket::Listen(address_.socket_name(), &listener_); !status.ok()) {
    return status;
  }
  timer_ = Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!timer_.is_open()) return SystemError("create a timer");
  if (Status status = poller_.Watch(timer_.get(), kTag); !status.ok()) return status;
  // By edge, or a call that cannot be accepted for lack of descriptors would keep the host awake.
  return poller_.Watch(listener_.fd(), kTag, Poller::Trigger::kEdge);
}

Status Connector::Start(const PeerInfo& peer, StatusCallback& done) {
  const std::optional<Address> twin = Address::Parse(peer.endpoint);
  if (!twin) return {Code::kInvalidArgument, "the peer's shared-memory endpoint is malformed"};
  if (Status status = address_.CheckReach(*twin); !status.ok()) return status;
  if (peer.secret.empty()) return {Code::kInvalidArgument, "the pair's secret is empty"};

  Attempt attempt{.peer = peer.id,
                  .our_proof = ProofFor(peer.secret, address_, *twin),
                  .twins_proof = ProofFor(peer.secret, *twin, address_)};
  attempt.dials = address_.name < twin->name;
  Status status =
      SharedMemory::Create("weft-rings", SegmentSize(tensor_ring_size_), &attempt.segment);
  if (status.ok() && attempt.dials) {
    status = Socket::Dial(twin->socket_name(), &attempt.call.socket);
    if (status.ok()) status = SendHello(attempt);
    if (status.ok()) status = poller_.Watch(attempt.call.socket.fd(), kTag);
  }
  if (!status.ok()) return status;
  attempt.done = std::move(done);
  attempts_.push_back(std::move(attempt));
  poller_.Kick();  // The twin's call may have come already.
  return {};
}

std::vector<Connector::Outcome> Connector::Advance() {
  const Status accepting = AcceptCalls();
  std::erase_if(unclaimed_, [this](Call& call) { return !Hear(call); });

  std::vector<Outcome> outcomes;
  std::erase_if(attempts_, [&](Attempt& attempt) {
    Outcome outcome{.peer = attempt.peer};
    if (attempt.dials && !Hear(attempt.call)) {
      outcome.status = {Code::kUnavailable, "the peer hung up before it had shared its memory"};
    } else if (attempt.dials ? attempt.call.hello.has_value() : Claim(attempt)) {
      outcome.status = Complete(attempt, &outcome.channel);
    } else if (!attempt.dials && !accepting.ok()) {
      outcome.status = accepting;
    } else {
      return false;
    }
    Drop(attempt.call);
    outcome.done = std::move(attempt.done);
    outcomes.push_back(std::move(outcome));
    return true;
  });
  DropOverdueCalls();
  return outcomes;
}

StatusCallback Connector::Abandon(PeerId peer) {
  const auto attempt = std::ranges::find(attempts_, peer, &Attempt::peer);
  if (attempt == attempts_.end()) return {};
  StatusCallback done = std::move(attempt->done);
  Drop(attempt->call);
  attempts_.erase(attempt);
  return done;
}

Status Connector::AcceptCalls() {
  // A batch at a time, so that a call can be claimed before newer ones push it out. They may do
  // that, since calls that nobody ever claims must not block the rest.
  for (size_t accepted = 0; accepted < kMaxUnclaimedCalls / 2; ++accepted) {
    Call call{.arrival = Clock::now()};
    if (Status status = listener_.Accept(&call.socket); !status.ok() || !call.socket.is_open()) {
      return status;
    }
    if (Status status = poller_.Watch(call.socket.fd(), kTag); !status.ok()) return status;
    if (unclaimed_.size() == kMaxUnclaimedCalls) {
      // A twin speaks as soon as it has dialled, so the silent go first.
      const auto victim = std::ranges::min_element(unclaimed_, {}, [](const Call& old) {
        return std::pair(old.hello.has_value(), old.arrival);
      });
      Drop(*victim);
      unclaimed_.erase(victim);
    }
    unclaimed_.push_back(std::move(call));
  }
  poller_.Kick();  // There may be more.
  return {};
}

void Connector::DropOverdueCalls() {
  const Clock::time_point overdue = Clock::now() - patience_;
  for (; !unclaimed_.empty() && unclaimed_.front().arrival <= overdue; unclaimed_.pop_front()) {
    Drop(unclaimed_.front());
  }
  itimerspec timer = {};  // Setting it also ends its being readable.
  if (!unclaimed_.empty()) {
    const int64_t left = std::chrono::nanoseconds(unclaimed_.front().arrival - overdue).count();
    timer.it_value = {left / std::nano::den, left % std::nano::den};
  }
  timerfd_settime(timer_.get(), 0, &timer, nullptr);
}

// Reads a call's Hello. Drops the call and returns false if it hung up, or said anything else.
bool Connector::Hear(Call& call) {
  Socket::Packet packet;
  const Socket::Arrival arrival = call.socket.Receive(&packet);
  if (arrival == Socket::Arrival::kNothing) return true;
  if (arrival == Socket::Arrival::kPacket && !call.hello &&
      packet.bytes.size() == sizeof(Hello) + kProofSize) {
    call.hello = std::move(packet);
    return true;
  }
  Drop(call);
  return false;
}

void Connector::Drop(Call& call) {
  if (!call.socket.is_open()) return;
  poller_.Forget(call.socket.fd());
  call.socket.HangUp();
  call = {};
}

bool Connector::Claim(Attempt& attempt) {
  const auto call = std::ranges::find_if(unclaimed_, [&](const Call& candidate) {
    return candidate.hello && Shows(*candidate.hello, attempt.twins_proof);
  });
  if (call == unclaimed_.end()) return false;
  attempt.call = std::move(*call);
  unclaimed_.erase(call);
  return true;
}

Status Connector::SendHello(Attempt& attempt) const {
  const Hello hello{kProtocolVersion, tensor_ring_size_};
  Status status = attempt.call.socket.Send(std::string(BytesOf(hello)) + attempt.our_proof,
                                           attempt.segment.file());
  attempt.segment.CloseFile();
  return status;
}

Status Connector::Complete(Attempt& attempt, std::unique_ptr<Channel>* channel) {
  const Socket::Packet& packet = *attempt.call.hello;
  if (!Shows(packet, attempt.twins_proof)) {
    return {Code::kPermissionDenied, "the process at the peer's socket lacks the pair's secret"};
  }
  Hello hello{};
  std::memcpy(&hello, packet.bytes.data(), sizeof(hello));
  if (hello.version != kProtocolVersion || !IsTensorRingSize(hello.tensor_ring_size)) {
    return ProtocolError("its greeting is malformed");
  }
  SharedMemory segment;
  Status status = SharedMemory::Import(packet.file, SegmentSize(hello.tensor_ring_size), &segment);
  if (status.ok() && !attempt.dials) status = SendHello(attempt);
  if (!status.ok()) return status;
  poller_.Forget(attempt.call.socket.fd());
  *channel = std::make_unique<Channel>(std::move(attempt.call.socket), std::move(attempt.segment),
                                       std::move(segment));
  return {};
}

}  // namespace weft::plugin::shm
