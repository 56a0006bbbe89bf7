#include "plugins/nccl/nccl_transport.h"

#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/transport/sdk/drain.h"
#include "plugins/nccl/gpu_claim.h"
#include "plugins/nccl/team.h"
#include "plugins/support/proof.h"

namespace weft::plugin::nccl {
namespace {

constexpr int64_t kDefaultTimeoutMs = 120'000;
constexpr int64_t kLongestTimeoutMs = 86'400'000;
// A peer sends at most a vote and an end for each Join that we have yet to make.
constexpr size_t kMaxEarlyMessages = 256;
constexpr uint64_t kNoJoin = UINT64_MAX;

// The host has authenticated the channel, so this need only tell pairs apart, and keep the secret.
uint64_t Digest(std::string_view secret) {
  uint64_t digest = 0;
  std::memcpy(&digest, Prove(secret, {"nccl"}).data(), sizeof digest);
  return digest;
}

// A receiver needs nothing but the id, so the options only confirm what it knows.
std::string OptionsFor(TransferId id, uint64_t size) { return Encode({0, Want{id, size}}); }

class NcclTransport final : public Transport, Collectives {
 public:
  NcclTransport(Environment& environment, Libraries libraries, std::chrono::milliseconds timeout)
      : environment_(environment), libraries_(std::move(libraries)), timeout_(timeout) {}

  Endpoint endpoint() const override {
    return absl::StrCat("NCCL ", libraries_.version, ", protocol ", kProtocolVersion);
  }
  bool Moves(MemoryKind kind) const override { return kind == MemoryKind::kGpu; }
  Collectives* collectives() override { return this; }

  void Connect(const PeerInfo& info, StatusCallback done) override {
    if (info.endpoint != endpoint()) {
      return done({Code::kFailedPrecondition,
                   absl::StrCat("this host has ", endpoint(), ", but its peer has ",
                                absl::CHexEscape(info.endpoint.substr(0, 64)),
                                "; install the same on both")});
    }
    const uint64_t digest = Digest(info.secret);
    std::unique_lock lock(mutex_);
    const auto [peer, added] = peers_.try_emplace(info.id, Peer{.secret_digest = digest});
    if (!added) {
      lock.unlock();
      return done({Code::kFailedPrecondition, "the peer is connected already"});
    }
    peer->second.connecting = std::move(done);
    lock.unlock();
    environment_.SendToTwin(info.id, Encode({0, Hello{digest}}));
  }

  void Disconnect(PeerId id, StatusCallback done) override {
    StatusCallback connecting;
    Seat seat;
    {
      const std::lock_guard lock(mutex_);
      if (const auto peer = peers_.find(id); peer != peers_.end()) {
        // The peer is kept until its team has ended, so that a late Release waits for that.
        peer->second.connected = false;
        connecting = std::move(peer->second.connecting);
        seat = peer->second.seat;
      }
    }
    if (connecting) connecting({Code::kCancelled, "the peer was disconnected"});
    StatusCallback forget =
        AfterEarlierTeams(seat, [this, id, done = std::move(done)](const Status&) mutable {
          Erase(peers_, id);
          done({});
        });
    if (seat.team == nullptr) return forget({});
    seat.team->Lose(seat.rank, [forget = std::move(forget)]() mutable { forget({}); });
  }

  void OnTwinMessage(PeerId id, std::string_view bytes) override {
    std::optional<Envelope> envelope = Decode(bytes);
    std::unique_lock lock(mutex_);
    const auto found = peers_.find(id);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    if (peer.connecting) {
      const Hello* hello = envelope ? std::get_if<Hello>(&envelope->message) : nullptr;
      const bool greeted = hello != nullptr && hello->secret_digest == peer.secret_digest;
      peer.connected = greeted;
      StatusCallback done = std::move(peer.connecting);
      lock.unlock();
      return done(greeted ? Status()
                          : Status(Code::kPermissionDenied, "the peer lacks this pair's secret"));
    }
    if (!peer.connected) return;
    if (!envelope || peer.early.size() == kMaxEarlyMessages) {
      lock.unlock();
      const Status violation = Violation(envelope ? "it says too much" : "a message is malformed");
      return environment_.ReportFailure(id, violation);
    }
    if (envelope->join > peer.joins) return peer.early.push_back(*std::move(envelope));
    // Anything else is for a team that has ended. Delivering calls nothing back.
    if (envelope->join != peer.seat.join || peer.seat.team == nullptr) return;
    if (peer.seat.team->HasRoomFor(bytes.size())) {
      return peer.seat.team->Deliver(peer.seat.rank, std::move(envelope->message), bytes.size());
    }
    // Nothing may follow the message that is lost.
    peer.seat.join = kNoJoin;
    lock.unlock();
    environment_.ReportFailure(id, Violation("it says too much"));
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  OptionsCallback done) override {
    const Seat seat = FindSeat(peer);
    if (seat.team == nullptr) return done(NoTeam(peer), {});
    seat.team->Offer(seat.rank, id, source,
                     [id, size = source.size, done = std::move(done)](Status status) mutable {
                       const std::string options = status.ok() ? OptionsFor(id, size) : "";
                       done(std::move(status), options);
                     });
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    const Seat seat = FindSeat(peer);
    if (seat.team == nullptr) return done(NoTeam(peer));
    if (options != OptionsFor(id, destination.size)) {
      return done({Code::kInvalidArgument, absl::StrCat("the options are not those of transfer ",
                                                        id, " of ", destination.size, " bytes")});
    }
    seat.team->Fetch(seat.rank, id, destination, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    const Seat seat = FindSeat(peer);
    if (seat.team == nullptr) return done(NoTeam(peer));
    seat.team->Release(seat.rank, id, AfterEarlierTeams(seat, std::move(done)));
  }

  void Join(const TeamInfo& info, StatusCallback done) override {
    Team::Options options = {.rank = info.rank, .device = info.device, .timeout = timeout_};
    std::unique_lock lock(mutex_);
    Status status = CheckTeam(info);
    if (status.ok() && (options.gpu_claim = GpuClaim::Make(info.device)) == nullptr) {
      status = {Code::kFailedPrecondition,
                absl::StrCat("GPU ", info.device, " already serves an NCCL team in this process")};
    }
    // Even a Join that fails is counted, since the peers count theirs.
    for (const PeerId id : info.peers) {
      Peer* peer = FindConnected(id);
      options.members.push_back(peer ? Team::Member{id, ++peer->joins} : Team::Member{});
    }
    const std::vector<Team::Member> members = options.members;
    std::shared_ptr<Team> team;
    if (status.ok()) {
      team = std::make_shared<Team>(environment_, libraries_, std::move(options),
                                    std::exchange(done, {}));
      Team::Start(team);
      teams_[info.id] = team;
    }
    for (int rank = 0; rank < members.size(); ++rank) {
      if (members[rank].peer != 0) Admit(peers_.at(members[rank].peer), team, rank);
    }
    lock.unlock();
    if (team == nullptr) Refuse(info.rank, members, status, std::move(done));
  }

  bool Supports(const Collective& collective) override { return ElementSize(collective) != 0; }

  void Run(TeamId id, const Collective& collective, StatusCallback done) override {
    if (const std::shared_ptr<Team> team = FindTeam(id)) {
      return team->Run(collective, std::move(done));
    }
    done({Code::kFailedPrecondition, absl::StrCat("this host is not in NCCL team ", id)});
  }

  void Cancel(TeamId id, uint64_t collective) override {
    if (const std::shared_ptr<Team> team = FindTeam(id)) team->Cancel(collective);
  }

  void Leave(TeamId id, StatusCallback done) override {
    const std::shared_ptr<Team> team = FindTeam(id);
    if (team == nullptr) return done({});
    team->Leave([this, id, done = std::move(done)]() mutable {
      Erase(teams_, id);
      done({});
    });
  }

 private:
  // A peer's place in the last team that took it in.
  struct Seat {
    std::shared_ptr<Team> team;
    int rank = 0;
    uint64_t join = 0;
    // Its earlier teams that were still leaving then, and so may yet touch its transfers' memory.
    std::vector<std::shared_ptr<Team>> earlier;
  };

  struct Peer {
    uint64_t secret_digest = 0;
    StatusCallback connecting;
    bool connected = false;
    uint64_t joins = 0;
    Seat seat;
    std::vector<Envelope> early;  // For Joins that this host has yet to make.
  };

  static Status NoTeam(PeerId peer) {
    return {Code::kFailedPrecondition, absl::StrCat("peer ", peer, " is in no NCCL team")};
  }

  static StatusCallback AfterEarlierTeams(const Seat& seat, StatusCallback done) {
    for (const std::shared_ptr<Team>& team : seat.earlier) {
      if (team->ended()) continue;
      done = [team, done = std::move(done)](Status status) mutable {
        team->Leave([done = std::move(done), status = std::move(status)]() mutable {
          done(std::move(status));
        });
      };
    }
    return done;
  }

  // With the lock held.
  Status CheckTeam(const TeamInfo& info) {
    if (environment_.devices() == nullptr) return {Code::kFailedPrecondition, "it has no GPU"};
    const std::set<PeerId> distinct(info.peers.begin(), info.peers.end());
    if (teams_.contains(info.id) || info.rank < 0 || info.rank >= info.peers.size() ||
        info.peers[info.rank] != 0 || distinct.size() != info.peers.size()) {
      return {Code::kInvalidArgument,
              "a team needs a new id, distinct peers, and a 0 for this host at its rank"};
    }
    for (const PeerId id : info.peers) {
      if (id == 0) continue;
      const Peer* peer = FindConnected(id);
      if (peer == nullptr) return NotConnected(id);
      if (peer->seat.team != nullptr && !peer->seat.team->leaving()) {
        return {Code::kFailedPrecondition, absl::StrCat("peer ", id, " is already in a team")};
      }
    }
    return {};
  }

  // Gives `team` the messages that came before this Join. With no team, it drops them.
  static void Admit(Peer& peer, const std::shared_ptr<Team>& team, int rank) {
    if (team != nullptr) {
      std::vector<std::shared_ptr<Team>> earlier = std::move(peer.seat.earlier);
      if (peer.seat.team != nullptr) earlier.push_back(peer.seat.team);
      std::erase_if(earlier, [](const auto& old) { return old->ended(); });
      peer.seat = {team, rank, peer.joins, std::move(earlier)};
    }
    for (Envelope& envelope : std::exchange(peer.early, {})) {
      if (envelope.join > peer.joins) {
        peer.early.push_back(std::move(envelope));
      } else if (team != nullptr) {
        team->Deliver(rank, std::move(envelope.message));
      }
    }
  }

  // Votes against a team.
  void Refuse(int rank, const std::vector<Team::Member>& members, const Status& why,
              StatusCallback done) {
    const Status cause(why.code(),
                       absl::StrCat("rank ", rank, " cannot join an NCCL team: ", why.message()));
    for (const Team::Member& member : members) {
      if (member.peer != 0) environment_.SendToTwin(member.peer, Encode({member.join, End{cause}}));
    }
    done(cause);
  }

  // With the lock held.
  Peer* FindConnected(PeerId id) {
    const auto peer = peers_.find(id);
    return peer != peers_.end() && peer->second.connected ? &peer->second : nullptr;
  }

  Seat FindSeat(PeerId id) {
    const std::lock_guard lock(mutex_);
    const auto peer = peers_.find(id);
    return peer != peers_.end() ? peer->second.seat : Seat();
  }

  std::shared_ptr<Team> FindTeam(TeamId id) {
    const std::lock_guard lock(mutex_);
    const auto team = teams_.find(id);
    return team != teams_.end() ? team->second : nullptr;
  }

  template <typename Map>
  void Erase(Map& map, uint64_t key) {
    const std::lock_guard lock(mutex_);
    map.erase(key);
  }

  Environment& environment_;
  const Libraries libraries_;
  const std::chrono::milliseconds timeout_;

  std::mutex mutex_;
  std::map<PeerId, Peer> peers_;
  std::map<TeamId, std::shared_ptr<Team>> teams_;
};

}  // namespace

Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport) {
  int64_t timeout_ms = kDefaultTimeoutMs;
  if (const std::optional<std::string> text = environment.Setting("timeout_ms");
      text &&
      (!absl::SimpleAtoi(*text, &timeout_ms) || timeout_ms < 1 || timeout_ms > kLongestTimeoutMs)) {
    return {Code::kInvalidArgument,
            absl::StrCat("the setting nccl.timeout_ms is \"", *text,
                         "\", but must be a number from 1 to ", kLongestTimeoutMs, " (a day)")};
  }
  Libraries libraries;
  if (Status status = Libraries::Load(&libraries); !status.ok()) return status;
  *transport = std::make_unique<NcclTransport>(environment, std::move(libraries),
                                               std::chrono::milliseconds(timeout_ms));
  return {};
}

}  // namespace weft::plugin::nccl
