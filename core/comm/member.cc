#include "core/comm/member.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/comm/runtime.h"

namespace weft::comm {

Member::Member(Runtime& runtime, std::string id, int rank, GroupOptions options, EndCallback on_end)
    : runtime_(runtime),
      lease_(runtime.lease()),
      id_(std::move(id)),
      rank_(rank),
      client_(static_cast<int>(options.addresses.size())),
      options_(std::move(options)),
      // What a leaving member sent is kept in host memory, and its going would end a team.
      device_(options_.may_leave ? nullptr : runtime.options().device),
      on_end_(std::move(on_end)),
      peers_(client_ + 1) {
  for (int peer = 0; peer <= client_; ++peer) {
    peers_[peer].channel = std::make_shared<Channel>(peer, options_);
  }
}

std::shared_ptr<Member> Member::Create(std::shared_ptr<Runtime> runtime, std::string id, int rank,
                                       GroupOptions options, EndCallback on_end) {
  std::shared_ptr<Member> member(
      new Member(*runtime, std::move(id), rank, std::move(options), std::move(on_end)));
  member->presence_ = std::shared_ptr<Owner>(
      static_cast<Owner*>(member.get()), [member, runtime = std::move(runtime)](Owner*) mutable {
        // This keeps a lease of its own, in case the task ends before Defer returns.
        runtime->Defer([member = std::move(member), runtime] { member->Dispose(); });
      });
  return member;
}

void Member::MakeHandler(const HandlerFactory& factory) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Owner> presence = presence_;
  lock.unlock();
  if (presence != nullptr && factory) handler_ = factory(shared_from_this());
}

Future<std::shared_ptr<Group>> Member::InviteWorkers() {
  std::unique_lock lock(mutex_);
  if (ended_) return Future<std::shared_ptr<Group>>(cause_);
  if (client_ == 0) return Future<std::shared_ptr<Group>>(shared_from_this());
  Future<std::shared_ptr<Group>> future = formed_.emplace().future();
  lock.unlock();
  for (int rank = 0; rank < client_; ++rank) DialIfNeeded(rank);
  return future;
}

std::string Member::Describe(int rank) const {
  if (rank < 0 || rank > client_) return absl::StrCat("rank ", rank);
  if (!options_.names.empty()) return options_.names[rank];
  if (rank == client_) return "the client";
  return absl::StrCat("worker ", rank, " (", options_.addresses[rank], ")");
}

Connection::Terms Member::TermsFor(int rank) const {
  return {.rank = rank,
          .us = Describe(rank_),
          .them = Describe(rank),
          .transports = options_.transports,
          .connect_timeout = options_.connect_timeout,
          .peer_timeout = options_.peer_timeout};
}

absl::Status Member::CheckPeer(int rank) const {
  if (ended_) return cause_;
  if (rank >= 0 && rank <= client_ && rank != rank_) return absl::OkStatus();
  return InvalidArgument("rank ", rank, " is not a peer of rank ", rank_, " in a group of ",
                         size());
}

void Member::Need(int rank) {
  std::atomic<bool>& needed = peers_[rank].needed;
  if (needed.load(std::memory_order_relaxed)) return;
  needed = true;
  DialIfNeeded(rank);
}

void Member::DialIfNeeded(int rank) {
  Peer& peer = peers_[rank];
  std::unique_lock lock(mutex_);
  const bool wanted = options_.may_leave ? rank < rank_ : peer.needed.load();
  const bool due =
      rank_ == client_ ? formed_.has_value() : wanted && rank < std::ssize(incarnations_);
  if (ended_ || !due || peer.parted || peer.connection != nullptr) return;
  Hello hello{
      .group = id_, .from = static_cast<uint32_t>(rank_), .to = static_cast<uint32_t>(rank)};
  if (rank_ == client_) {
    hello.invitation = options_;
  } else {
    hello.incarnation = incarnations_[rank];
  }
  const std::shared_ptr<Connection> connection = peer.connection = runtime_.Add();
  std::shared_ptr<Owner> presence = presence_;
  lock.unlock();
  connection->Dial(std::move(presence), TermsFor(rank), options_.addresses[rank], std::move(hello));
}

absl::StatusOr<Connection::Admission> Member::Admit(const std::shared_ptr<Connection>& connection,
                                                    int from) {
  if (from < 0 || from > client_ || from == rank_) {
    return InvalidArgument("rank ", from, " is not one of its peers");
  }
  Connection::Admission admission{.terms = TermsFor(from)};
  Peer& peer = peers_[from];
  std::unique_lock lock(mutex_);
  if (ended_) {
    admission.ended = cause_;
    return admission;
  }
  if (peer.parted) return InvalidArgument("it has parted from rank ", from);
  if (peer.connection != nullptr && (from > rank_ || peer.routed)) return admission;
  const std::shared_ptr<Connection> loser = std::exchange(peer.connection, connection);
  admission.owner = presence_;
  lock.unlock();
  if (loser != nullptr) loser->Drop();
  return admission;
}

bool Member::IsCurrent(const Connection& connection) const {
  return peers_[connection.terms().rank].connection.get() == &connection;
}

bool Member::OnRouted(const std::shared_ptr<Connection>& connection) {
  Peer& peer = peers_[connection->terms().rank];
  std::lock_guard lock(mutex_);
  if (!IsCurrent(*connection)) return false;
  peer.routed = true;
  peer.channel->Attach(connection);
  return true;
}

void Member::OnOpen(const Connection& connection) {
  Peer& peer = peers_[connection.terms().rank];
  std::vector<DoneCallback> waiters;
  std::optional<Promise<std::shared_ptr<Group>>> formed;
  std::vector<std::shared_ptr<Connection>> workers;
  {
    std::lock_guard lock(mutex_);
    if (ended_) return;
    // The link may outrun the control channel. If the client left over it first, the list would be
    // lost.
    peer.held = options_.may_leave && &peer == &peers_[client_] && incarnations_.empty();
    if (peer.held) return;
    peer.open = true;
    waiters.swap(peer.waiters);
    if (rank_ == client_ && ++joined_ == client_) {
      formed = std::exchange(formed_, std::nullopt);
      for (int rank = 0; rank < client_; ++rank) workers.push_back(peers_[rank].connection);
    }
  }
  peer.channel->Open();
  for (DoneCallback& done : waiters) done(absl::OkStatus());
  if (!formed) return;
  std::vector<uint64_t> incarnations;
  for (const auto& worker : workers) incarnations.push_back(worker->incarnation());
  for (const auto& worker : workers) worker->SendFormed(incarnations);
  formed->Set(shared_from_this());
}

absl::Status Member::OnFormed(const Connection& connection, std::vector<uint64_t> incarnations) {
  bool held = false;
  {
    std::lock_guard lock(mutex_);
    if (connection.terms().rank != client_ || !incarnations_.empty() ||
        std::ssize(incarnations) != client_) {
      return InvalidArgument("it sent a wrong list of members");
    }
    incarnations_ = std::move(incarnations);
    held = peers_[client_].held;
  }
  if (held) OnOpen(connection);
  for (int rank = 0; rank < client_; ++rank) DialIfNeeded(rank);
  return absl::OkStatus();
}

absl::Status Member::OnFrames(const std::shared_ptr<Connection>& connection,
                              std::string_view frames) {
  const int rank = connection->terms().rank;
  Channel& channel = *peers_[rank].channel;
  WEFT_RETURN_IF_ERROR(channel.OnFrames(connection, frames, handler_.get()));
  if (channel.parting().heard() == PartingStage::kFinished) Part(rank);
  return absl::OkStatus();
}

absl::Status Member::OnBroken(const Connection& connection, const absl::Status& cause) {
  {
    std::lock_guard lock(mutex_);
    if (!ended_ && !IsCurrent(connection)) return cause;
  }
  const int rank = connection.terms().rank;
  if (peers_[rank].channel->parting().said() != PartingStage::kFinished) return End(cause);
  Part(rank);
  return cause;
}

void Member::Leave() {
  if (!options_.may_leave) return Close(absl::OkStatus());
  const std::shared_ptr<Member> self = shared_from_this();
  const absl::Status cause = absl::CancelledError(Describe(rank_) + " closed the group");
  {
    std::lock_guard lock(mutex_);
    if (ended_ || !leaving_.ok()) return;
    leaving_ = cause;
  }
  for (Peer& peer : peers_) peer.channel->Leave(cause);
  EndIfAlone();
}

void Member::Part(int rank) {
  Peer& peer = peers_[rank];
  std::unique_lock lock(mutex_);
  if (ended_ || std::exchange(peer.parted, true)) return;
  const std::shared_ptr<Connection> connection = std::move(peer.connection);
  ++parted_;
  lock.unlock();
  const absl::Status cause = peer.channel->departure();
  connection->Close(cause);
  peer.channel->Close(cause);
  EndIfAlone();
}

void Member::EndIfAlone() {
  std::unique_lock lock(mutex_);
  if (leaving_.ok() || parted_ < client_) return;
  lock.unlock();
  End(leaving_).IgnoreError();
}

// The pins that a departed peer still held need not wait for the Group's end.
void Member::OnGone(int rank) {
  std::unique_lock lock(mutex_);
  if (ended_ || !peers_[rank].parted) return;
  std::shared_ptr<Owner> presence = presence_;
  lock.unlock();
  runtime_.Defer(
      [presence = std::move(presence), channel = peers_[rank].channel] { channel->Clear(); });
}

absl::Status Member::End(const absl::Status& cause) {
  std::shared_ptr<Owner> presence;
  std::vector<std::shared_ptr<Connection>> connections;
  std::vector<DoneCallback> waiters;
  std::optional<Promise<std::shared_ptr<Group>>> formed;
  {
    std::lock_guard lock(mutex_);
    if (ended_) return cause_;
    cause_ = cause;
    ended_ = true;
    presence = std::move(presence_);
    formed = std::exchange(formed_, std::nullopt);
    for (Peer& peer : peers_) {
      if (peer.connection) connections.push_back(std::move(peer.connection));
      for (DoneCallback& done : std::exchange(peer.waiters, {})) waiters.push_back(std::move(done));
    }
  }
  on_end_(cause);
  if (const auto team = this->team()) team->End(cause);
  for (const auto& connection : connections) connection->Close(cause);
  for (Peer& peer : peers_) peer.channel->Close(cause);
  for (DoneCallback& done : waiters) done(cause);
  if (formed) formed->Set(cause);
  return cause;
}

// Every connection has been destroyed, so the transports have let go of the pins, and no message is
// being delivered.
void Member::Dispose() {
  for (Peer& peer : peers_) peer.channel->Clear();
  if (handler_ != nullptr) handler_->OnEnd(cause_);
  const bool may_have_cached = handler_ == nullptr || handler_->moves_tensors();
  handler_.reset();
  if (may_have_cached) runtime_.Trim();
}

void Member::Connect(int rank, DoneCallback done) {
  std::unique_lock lock(mutex_);
  if (const absl::Status status = CheckPeer(rank); !status.ok() || peers_[rank].open) {
    lock.unlock();
    return done(status.ok() ? peers_[rank].channel->departure() : status);
  }
  peers_[rank].waiters.push_back(std::move(done));
  lock.unlock();
  Need(rank);
}

void Member::Post(int rank, std::string message) {
  absl::Status status = CheckPeer(rank);
  if (status.ok() && message.size() > kMaxPostSize) {
    status = InvalidArgument("a message has ", message.size(), " bytes, but the limit is ",
                             kMaxPostSize);
  }
  // There is no other way to report it, and a lost message would be awaited for ever.
  if (!status.ok()) return Close(status);
  Need(rank);
  peers_[rank].channel->Post(message);
}

void Member::Send(int to, Key key, Tensor tensor, DoneCallback done) {
  Offer(to, {key, std::move(tensor), std::move(done)});
}

bool Member::TrySendInline(int to, Key key, const Tensor& tensor) {
  return CheckPeer(to).ok() && peers_[to].channel->TrySendInline(key, tensor);
}

void Member::Lend(int to, Key key, Tensor tensor, DoneCallback done) {
  Offer(to, {.key = key, .tensor = std::move(tensor), .done = std::move(done), .lent = true});
}

void Member::Offer(int to, Outgoing send) {
  if (absl::Status status = CheckPeer(to); !status.ok()) return send.done(std::move(status));
  if (!send.tensor) return send.done(InvalidArgument(FormatKey(send.key), " is null"));
  Need(to);
  peers_[to].channel->Send(std::move(send));
}

void Member::Withdraw(int to, Key key) {
  if (CheckPeer(to).ok()) peers_[to].channel->Withdraw(key);
}

bool Member::CancelRecv(int from, Key key, absl::Status cause) {
  return CheckPeer(from).ok() && peers_[from].channel->CancelRecv(key, cause);
}

void Member::Recv(int from, Key key, RecvOptions options, RecvCallback done) {
  if (absl::Status status = CheckPeer(from); !status.ok()) return done(std::move(status));
  if (options.destination) options.to_device = options.destination.device() != nullptr;
  if (options.to_device) {
    if (device_ == nullptr) return done(InvalidArgument(Describe(rank_), " has no GPU"));
    if (options.destination && options.destination.device() != device_.get()) {
      return done(InvalidArgument("the destination of ", FormatKey(key), " is on another GPU"));
    }
    options.allocator = device_;
    options.adopt = false;
  }
  Need(from);
  peers_[from].channel->Recv({key, std::move(options), std::move(done)});
}

std::shared_ptr<Allocator> Member::ExportAllocator(int rank, std::shared_ptr<Allocator> fallback) {
  if (!CheckPeer(rank).ok()) return nullptr;
  return peers_[rank].channel->ExportAllocator(std::move(fallback));
}

void Member::Defer(absl::AnyInvocable<void()> work) {
  const std::shared_ptr<Runtime> runtime = lease_.lock();
  if (runtime == nullptr) return work();
  runtime->Defer([work = std::move(work), runtime]() mutable { work(); });
}

std::weak_ptr<internal::Driver> Member::driver() const { return DriverOf(lease_.lock()); }

void Member::FormDeviceTeam(std::vector<int> ranks, DoneCallback done) {
  std::vector<std::shared_ptr<Channel>> channels;
  for (const int rank : ranks) {
    if (absl::Status status = CheckPeer(rank); rank != rank_ && !status.ok()) return done(status);
    channels.push_back(rank == rank_ ? nullptr : peers_[rank].channel);
  }
  if (std::ranges::count(ranks, rank_) != 1) {
    return done(InvalidArgument("a team must hold rank ", rank_, " once"));
  }
  std::unique_lock lock(mutex_);
  const bool first = team_ == nullptr;
  if (first) team_ = std::make_shared<Team>(std::move(ranks), std::move(channels));
  const std::shared_ptr<Team> team = team_;
  lock.unlock();
  if (first) team->Form(shared_from_this());
  team->settled().OnReady(std::move(done));
}

std::shared_ptr<Team> Member::team() const {
  if (device_ == nullptr) return nullptr;  // It can only have voted against.
  const std::lock_guard lock(mutex_);
  return team_;
}

std::shared_ptr<DeviceTeam> Member::device_team() const {
  std::shared_ptr<Team> team = this->team();
  return team != nullptr && team->formed() ? team : nullptr;
}

void Member::AbortStep(uint64_t step, absl::Status cause) {
  if (cause.ok()) cause = absl::AbortedError(absl::StrCat("step ", step, " was aborted"));
  // A callback may drop the caller's reference.
  const std::shared_ptr<Member> self = shared_from_this();
  for (Peer& peer : peers_) peer.channel->AbortStep(step, cause);
  if (const auto team = this->team()) team->AbortStep(step, cause);
}

void Member::RetireStepsBelow(uint64_t step) {
  const std::shared_ptr<Member> self = shared_from_this();
  for (Peer& peer : peers_) peer.channel->RetireStepsBelow(step);
  if (const auto team = this->team()) team->RetireStepsBelow(step);
}

void Member::Close(absl::Status cause) {
  const std::string closed = absl::StrCat(Describe(rank_), " left");
  End(cause.ok() ? absl::CancelledError(closed) : Annotate(cause, closed)).IgnoreError();
}

absl::Status Member::status() const { return ended_ ? cause_ : absl::OkStatus(); }

std::vector<PeerStats> Member::stats() const {
  std::vector<PeerStats> all;
  for (const Peer& peer : peers_) {
    if (std::optional<PeerStats> stats = peer.channel->stats()) all.push_back(*std::move(stats));
  }
  return all;
}

std::vector<Wait> Member::Waits() const {
  std::vector<Wait> waits;
  for (const Peer& peer : peers_) peer.channel->ListWaits(waits);
  return waits;
}

}  // namespace weft::comm
