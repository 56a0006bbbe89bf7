#include "plugins/nccl/double/fabric.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <set>

#include "plugins/nccl/double/misuse.h"

namespace weft::nccl_double {
namespace {

// How often a wait looks for an abort.
constexpr int kPatienceMs = 5;

// A receiver writes its Signature, and the sender answers with one of these.
constexpr std::byte kBytesFollow{1};
constexpr std::byte kSenderAborted{2};

struct Greeting {
  uint64_t gpu;
  int32_t rank;
  int32_t ranks;
  int64_t lane;
};

// In the abstract namespace, which leaves no file behind.
sockaddr_un AddressOf(const std::string& id, int rank) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  (id + "/" + std::to_string(rank)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

int NewSocket() {
  const int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  Require(made >= 0, "no socket could be made");
  return made;
}

// Only for a few bytes on a socket that has room. A peer that has gone is noticed when reading.
void Post(int socket, const void* data, size_t size) {
  send(socket, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

// One direction of one pair's transfers in a group.
class Flow {
 public:
  Flow(int socket, bool sending, int peer, const std::vector<Parcel>& parcels)
      : socket_(socket), sending_(sending) {
    for (const Parcel& parcel : parcels) {
      if (parcel.peer == peer) parcels_.push_back(parcel);
    }
  }

  bool done() const { return parcels_.empty(); }
  bool broken() const { return broken_; }
  pollfd interest() const {
    const short events = sending_ && step_ != Step::kSignature ? POLLOUT : POLLIN;
    return {.fd = done() || broken_ ? -1 : socket_, .events = events};
  }

  // Does all that it can without waiting.
  void Advance() {
    while (!done() && !broken_ && (sending_ ? StepSend() : StepReceive())) {
    }
  }

  void Abandon() const {
    if (!sending_ || step_ == Step::kBytes) return;
    for (size_t i = 0; i < parcels_.size(); ++i) Post(socket_, &kSenderAborted, 1);
  }

 private:
  enum class Step : uint8_t { kSignature, kAnswer, kBytes };

  bool StepSend() {
    const Parcel& parcel = parcels_.front();
    if (step_ == Step::kSignature) {
      if (!Move(std::as_writable_bytes(std::span(&posted_, 1)), /*out=*/false)) return false;
      Require(posted_ == parcel.signature, "two ranks' next operations differ in kind or size");
      step_ = Step::kAnswer;
    } else if (step_ == Step::kAnswer) {
      answer_ = kBytesFollow;
      if (!Move({&answer_, 1}, /*out=*/true)) return false;
      step_ = Step::kBytes;
    } else {
      if (!Move(parcel.bytes, /*out=*/true)) return false;
      Next();
    }
    return true;
  }

  bool StepReceive() {
    const Parcel& parcel = parcels_.front();
    if (step_ == Step::kSignature) {
      Post(socket_, &parcel.signature, sizeof parcel.signature);
      step_ = Step::kAnswer;
    } else if (step_ == Step::kAnswer) {
      if (!Move({&answer_, 1}, /*out=*/false)) return false;
      step_ = Step::kBytes;
    } else if (answer_ == kSenderAborted) {
      Scribble(parcel.bytes);
      Next();
    } else {
      if (!Move(parcel.bytes, /*out=*/false)) return false;
      Next();
    }
    return true;
  }

  void Next() {
    parcels_.pop_front();
    step_ = Step::kSignature;
  }

  // Whether the last of `bytes` has crossed. If not, the next call resumes.
  bool Move(std::span<std::byte> bytes, bool out) {
    while (offset_ < bytes.size()) {
      const std::span rest = bytes.subspan(offset_);
      const ssize_t moved = out ? send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL)
                                : recv(socket_, rest.data(), rest.size(), 0);
      if (moved <= 0) {
        broken_ = moved == 0 || (errno != EAGAIN && errno != EINTR);
        return false;
      }
      offset_ += moved;
    }
    offset_ = 0;
    return true;
  }

  const int socket_;
  const bool sending_;
  std::deque<Parcel> parcels_;
  Step step_ = Step::kSignature;
  size_t offset_ = 0;
  Signature posted_;
  std::byte answer_{};
  bool broken_ = false;
};

void SendToSelf(int rank, const std::vector<Parcel>& sends, const std::vector<Parcel>& receives) {
  const auto own = [rank](std::vector<Parcel> parcels) {
    std::erase_if(parcels, [rank](const Parcel& parcel) { return parcel.peer != rank; });
    return parcels;
  };
  const std::vector<Parcel> from = own(sends);
  const std::vector<Parcel> to = own(receives);
  Require(std::ranges::equal(from, to, {}, &Parcel::signature, &Parcel::signature),
          "a rank's sends to itself do not match its receives in the same group");
  for (size_t i = 0; i < from.size(); ++i) std::ranges::copy(from[i].bytes, to[i].bytes.begin());
}

}  // namespace

void Scribble(std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0xbd}); }

Fabric::~Fabric() {
  for (const Peer& peer : peers_) {
    for (const int socket : {peer.out[0], peer.out[1], peer.in[0], peer.in[1]}) {
      if (socket >= 0) close(socket);
    }
  }
}

ncclResult_t Fabric::Connect(const std::string& id, uint64_t gpu) {
  const int listener = NewSocket();
  const sockaddr_un address = AddressOf(id, rank_);
  Require(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
              listen(listener, SOMAXCONN) == 0,
          "two communicators have the same id and rank");

  for (int rank = 0; rank < ranks(); ++rank) {
    for (const Lane lane : {kTransfers, kCollectives}) {
      if (rank == rank_) continue;
      const Greeting greeting = {gpu, rank_, ranks(), lane};
      peers_[rank].out[lane] = Dial(id, rank);
      Post(peers_[rank].out[lane], &greeting, sizeof greeting);
    }
  }

  std::set<uint64_t> gpus = {gpu};
  int awaited = 2 * (ranks() - 1);
  for (; awaited > 0 && Await(listener); --awaited) {
    const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    Require(socket >= 0, "no socket could be accepted");
    Greeting greeting = {};
    if (!Await(socket) || recv(socket, &greeting, sizeof greeting, 0) != sizeof greeting) {
      close(socket);
      break;
    }
    Require(greeting.ranks == ranks(), "ranks disagree on their number");
    peers_[greeting.rank].in[greeting.lane] = socket;
    gpus.insert(greeting.gpu);
  }
  close(listener);
  if (awaited > 0 || aborted_) return ncclRemoteError;
  return gpus.size() == peers_.size() ? ncclSuccess : ncclInvalidUsage;
}

int Fabric::Dial(const std::string& id, int rank) const {
  const int socket = NewSocket();
  const sockaddr_un address = AddressOf(id, rank);
  while (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         !aborted_) {
    poll(nullptr, 0, 1);
  }
  return socket;
}

bool Fabric::Await(int socket) const {
  pollfd readable = {.fd = socket, .events = POLLIN};
  while (!aborted_ && poll(&readable, 1, kPatienceMs) <= 0) {
  }
  return !aborted_;
}

bool Fabric::Exchange(Lane lane, const std::vector<Parcel>& sends,
                      const std::vector<Parcel>& receives) {
  if (!aborted_) SendToSelf(rank_, sends, receives);
  for (int distance = 1; distance < ranks(); ++distance) {
    const int to = (rank_ + distance) % ranks();
    const int from = (rank_ + ranks() - distance) % ranks();
    Flow out(peers_[to].out[lane], /*sending=*/true, to, sends);
    Flow in(peers_[from].in[lane], /*sending=*/false, from, receives);
    while (!aborted_) {
      out.Advance();
      in.Advance();
      if (out.done() && in.done()) break;
      if (out.broken() || in.broken()) error_ = ncclRemoteError;
      pollfd interests[] = {out.interest(), in.interest()};
      poll(interests, 2, kPatienceMs);
    }
    out.Abandon();
  }
  return !aborted_;
}

}  // namespace weft::nccl_double
