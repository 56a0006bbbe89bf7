#ifndef CORE_COMM_CHANNEL_H_
#define CORE_COMM_CHANNEL_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/future.h"
#include "core/comm/backlog.h"
#include "core/comm/connection.h"
#include "core/comm/frames.h"
#include "core/comm/inbox.h"
#include "core/comm/outbox.h"
#include "core/comm/parting.h"

namespace weft::comm {

// One member's tensors and messages to and from one other. It exists before the pair connects, and
// queues until then.
//
// Thread-safe. Its lock is never held over a send, a callback or a tensor's destruction. Frames are
// queued under it, and one thread at a time sends what has gathered, which keeps their order and
// batches them when the link is the slower party.
//
// A broken transport changes nothing in the flow of frames: every offer is still answered by its
// release and its credit. So a pin outlasts the reroute until the receiver has let go of it, which
// keeps an adopted view true.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(int rank, const GroupOptions& options);

  // The steps of its life, in order. After Attach frames may arrive, and after Open they leave.
  // Close fails what waits. Clear drops the pins, so it must wait until the Connection is
  // destroyed.
  void Attach(const std::shared_ptr<Connection>& connection);
  void Open();
  void Close(const absl::Status& cause);
  void Clear();

  MessageCounts CountMessages();
  // The connection has a new route. If its link is new, what the old one had not `delivered` is
  // queued again. An error is the peer's fault.
  absl::Status OnRerouted(uint64_t delivered);
  // Sends what has queued, or else a message that only shows that the link works.
  void Probe();

  // See Group.
  void Post(std::string_view message);
  void Send(Outgoing send);
  bool TrySendInline(const Key& key, const Tensor& tensor);
  void Withdraw(const Key& key);
  void Recv(Incoming receive);
  bool CancelRecv(const Key& key, const absl::Status& cause);
  // `cause` is for this member's own operations.
  void Leave(const absl::Status& cause);
  void AbortStep(uint64_t step, const absl::Status& cause);
  void RetireStepsBelow(uint64_t step);
  std::shared_ptr<Allocator> ExportAllocator(std::shared_ptr<Allocator> fallback);
  std::optional<PeerStats> stats();
  void ListWaits(std::vector<Wait>& waits);

  // Null unless it is attached.
  std::shared_ptr<Connection> connection();
  // Says whether a team that holds both members has formed, or why not.
  void OnTeam(const absl::Status& verdict);

  const Parting& parting() const { return parting_; }
  // OK unless either member is leaving, or has left.
  absl::Status departure();

  // One call at a time. An error is the peer's fault.
  absl::Status OnFrames(const std::shared_ptr<Connection>& connection, std::string_view frames,
                        GroupHandler* handler);

 private:
  using ConnectionRef = std::shared_ptr<Connection>;
  using Lock = std::unique_lock<std::mutex>;

  // Why an operation of `step` fails at once, or OK. Needs the lock.
  absl::Status Refusal(uint64_t step) const;
  // These release the lock that they are given.
  void Flush(Lock lock);
  void DropSteps(Lock lock, StepRange steps, const absl::Status& cause);
  void Fail(Lock lock, std::vector<Outgoing> sends, std::vector<Incoming> receives,
            const absl::Status& cause);

  static LoadedTransport& MoverOf(const Connection& connection, plugin::TransferId id);

  // In channel_send.cc.
  // Notes that a send is no longer unoffered. Returns whether it was withdrawn. Needs the lock.
  bool Settle(const Key& key);
  // Needs the lock.
  void AddInline(OfferHeader header, const Tensor& tensor);
  void Launch(const ConnectionRef& connection, Outgoing send);
  // `mover` is kByTeam, or from ByTransportAt.
  void Export(const ConnectionRef& connection, OfferHeader header, Outgoing send,
              plugin::TransferId mover);
  void OnExportFailed(const ConnectionRef& connection, const OfferHeader& header,
                      const plugin::Status& status, DoneCallback done);
  void EndPin(const ConnectionRef& connection, plugin::TransferId id, const absl::Status& outcome);
  absl::Status OnRelease(const ConnectionRef& connection, ReleaseFrame frame);

  absl::Status OnFrame(const ConnectionRef& connection, const Frame& frame, GroupHandler* handler);
  absl::Status OnSplitOffer(const ConnectionRef& connection, OfferFrame offer);
  absl::Status OnPost(PostFrame frame, GroupHandler* handler);

  // In channel_parting.cc. The last two release the lock that they are given.
  absl::Status OnParting(const ConnectionRef& connection, PartingFrame frame);
  void KeepUnclaimed(Lock lock, const ConnectionRef& connection);
  void RecvAfterDeparture(Lock lock, Incoming receive);

  // In channel_device.cc.
  void LaunchFromGpu(const ConnectionRef& connection, OfferHeader header, Outgoing send);
  static absl::Status FailToOffer(Connection& connection, const absl::Status& cause);
  // Whether the offer's transport fills another kind of memory than the receive wants.
  static bool NeedsStaging(const Connection& connection, const Match& match);
  void AllocateOnGpuAndFill(const ConnectionRef& connection, Match match);
  void FillByStaging(const ConnectionRef& connection, Match match);

  // In channel_receive.cc.
  // Where the tensor goes. An error names it, and `sender`.
  static absl::StatusOr<Tensor> Destination(const OfferHeader& header, RecvOptions options,
                                            std::string_view sender);

  // These leave their replies for the caller to flush, with whatever `done` sends.
  void Fill(const ConnectionRef& connection, Match match);
  void OnFillFailed(const ConnectionRef& connection, const OfferHeader& header,
                    const plugin::Status& status, RecvCallback done);
  // A null tensor if the offer must be copied.
  absl::StatusOr<Tensor> TryAdopt(const ConnectionRef& connection, const Offer& offer);
  void Deliver(const ConnectionRef& connection, const OfferHeader& header,
               absl::StatusOr<Tensor> result, bool adopted, RecvCallback done);

  const int rank_;
  const int window_;
  const size_t inline_bytes_;
  const bool may_leave_;

  std::mutex mutex_;
  absl::Status closed_;
  ConnectionRef connection_;  // From Attach until Close.
  bool open_ = false;
  bool flushing_ = false;
  LoadedTransport* link_ = nullptr;  // Lags behind the route until the peer is ready for that.
  FrameQueue frames_;
  Backlog backlog_{frames_};
  EndedSteps ended_steps_;
  Outbox outbox_;
  Inbox inbox_;
  std::vector<Tensor> unsent_;  // Of the sends that Close failed, until Clear.
  PeerStats stats_;
  std::optional<absl::Status> team_;

  int unoffered_ = 0;  // Sends that were accepted, and whose offers are not yet queued.
  absl::flat_hash_map<Key, bool> unoffered_loans_;  // Whether each is to be withdrawn then.
  int filling_ = 0;                                 // Matches that have yet to reach Deliver.

  Parting parting_;
  bool leaving_ = false;  // This member, that is.
  absl::Status departure_;
  std::string departed_;              // The peer's name, once it is leaving.
  KeyMap<Future<Tensor>> leftovers_;  // What it had sent, and no receive has asked for.

  std::vector<std::string> sending_;  // Only for the thread that flushes.
  std::string partial_post_;          // Only for OnFrames.
  bool violated_ = false;             // Only for OnFrames.
};

}  // namespace weft::comm

#endif  // CORE_COMM_CHANNEL_H_
