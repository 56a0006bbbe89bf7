#ifndef CORE_COMM_MEMBER_H_
#define CORE_COMM_MEMBER_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/base/future.h"
#include "core/comm/channel.h"
#include "core/comm/connection.h"
#include "core/comm/host.h"
#include "core/comm/team.h"

namespace weft::comm {

// A Group, as one of its members has it: a Channel for each of the others, who dials whom, and the
// order of the end.
//
// The client dials every worker with an invitation, and tells them once all have joined. From then
// on a worker dials another when it first needs to. If two do so at once, the lower rank's call
// wins. If members may leave, each dials all lower ranks as soon as it is told.
class Member final : public Group,
                     public Connection::Owner,
                     public std::enable_shared_from_this<Member> {
 public:
  using EndCallback = absl::AnyInvocable<void(const absl::Status& cause)>;

  // `options` have passed CheckOptions. The Member keeps `runtime`, a lease, until it has ended and
  // freed everything, so End must be called sooner or later.
  static std::shared_ptr<Member> Create(std::shared_ptr<Runtime> runtime, std::string id, int rank,
                                        GroupOptions options, EndCallback on_end);

  // Call first. `factory` may be empty.
  void MakeHandler(const HandlerFactory& factory);
  // On the client: see Host::FormGroup.
  Future<std::shared_ptr<Group>> InviteWorkers();
  // On a worker: another member is calling.
  absl::StatusOr<Connection::Admission> Admit(const std::shared_ptr<Connection>& connection,
                                              int from);

  // Ends the Group, unless it has ended. Returns the first cause.
  absl::Status End(const absl::Status& cause);

  int rank() const override { return rank_; }
  int size() const override { return client_ + 1; }
  const GroupOptions& options() const override { return options_; }
  std::string Describe(int rank) const override;
  void Connect(int rank, DoneCallback done) override;
  void Post(int rank, std::string message) override;
  void Send(int to, Key key, Tensor tensor, DoneCallback done) override;
  bool TrySendInline(int to, Key key, const Tensor& tensor) override;
  void Lend(int to, Key key, Tensor tensor, DoneCallback done) override;
  void Withdraw(int to, Key key) override;
  void Recv(int from, Key key, RecvOptions options, RecvCallback done) override;
  bool CancelRecv(int from, Key key, absl::Status cause) override;
  std::shared_ptr<Allocator> ExportAllocator(int rank,
                                             std::shared_ptr<Allocator> fallback) override;
  void Defer(absl::AnyInvocable<void()> work) override;
  std::weak_ptr<internal::Driver> driver() const override;
  const std::shared_ptr<Device>& device() const override { return device_; }
  void FormDeviceTeam(std::vector<int> ranks, DoneCallback done) override;
  std::shared_ptr<DeviceTeam> device_team() const override;
  void AbortStep(uint64_t step, absl::Status cause) override;
  void RetireStepsBelow(uint64_t step) override;
  void Close(absl::Status cause) override;
  void Leave() override;
  absl::Status status() const override;
  std::vector<PeerStats> stats() const override;
  std::vector<Wait> Waits() const override;

 private:
  struct Peer {
    std::shared_ptr<Channel> channel;  // Never changes.
    std::atomic<bool> needed = false;
    std::shared_ptr<Connection> connection;
    bool routed = false;
    bool held = false;  // It opens once the list of members has come.
    bool open = false;
    bool parted = false;
    std::vector<DoneCallback> waiters;
  };

  Member(Runtime& runtime, std::string id, int rank, GroupOptions options, EndCallback on_end);

  // OK if the Group lives and `rank` is another member.
  absl::Status CheckPeer(int rank) const;
  void Need(int rank);
  void DialIfNeeded(int rank);
  Connection::Terms TermsFor(int rank) const;
  bool IsCurrent(const Connection& connection) const;  // Needs the lock.
  Channel& ChannelOf(const Connection& connection) const {
    return *peers_[connection.terms().rank].channel;
  }
  void Offer(int to, Outgoing send);
  // Disconnects a pair that has finished parting.
  void Part(int rank);
  void EndIfAlone();
  void Dispose();
  std::shared_ptr<Team> team() const;

  bool OnRouted(const std::shared_ptr<Connection>& connection) override;
  void OnOpen(const Connection& connection) override;
  absl::Status OnFrames(const std::shared_ptr<Connection>& connection,
                        std::string_view frames) override;
  MessageCounts CountMessages(const Connection& connection) override {
    return ChannelOf(connection).CountMessages();
  }
  absl::Status OnRerouted(const Connection& connection, uint64_t delivered) override {
    return ChannelOf(connection).OnRerouted(delivered);
  }
  void Probe(const Connection& connection) override { ChannelOf(connection).Probe(); }
  absl::Status OnFormed(const Connection& connection, std::vector<uint64_t> incarnations) override;
  absl::Status OnBroken(const Connection& connection, const absl::Status& cause) override;
  void OnGone(int rank) override;

  Runtime& runtime_;  // Only while a copy of `presence_` lives.
  const std::weak_ptr<Runtime> lease_;
  const std::string id_;
  const int rank_;
  const int client_;
  const GroupOptions options_;
  const std::shared_ptr<Device> device_;
  EndCallback on_end_;
  std::shared_ptr<GroupHandler> handler_;  // From MakeHandler until Dispose.

  std::atomic<bool> ended_ = false;
  absl::Status cause_;  // Fixed once `ended_` is set.

  mutable std::mutex mutex_;
  // Held here until the end, and by each connection. Dispose follows the death of the last copy.
  std::shared_ptr<Connection::Owner> presence_;
  std::vector<Peer> peers_;
  std::vector<uint64_t> incarnations_;  // Of the workers. Empty until all have joined.
  int joined_ = 0;
  std::shared_ptr<Team> team_;
  int parted_ = 0;
  absl::Status leaving_;  // OK until Leave.
  std::optional<Promise<std::shared_ptr<Group>>> formed_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_MEMBER_H_
