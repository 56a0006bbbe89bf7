#ifndef CORE_COMM_INBOX_H_
#define CORE_COMM_INBOX_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/comm/frames.h"
#include "core/comm/steps.h"

namespace weft::comm {

// One call of Group::Recv.
struct Incoming {
  Key key;
  RecvOptions options;
  RecvCallback done;
};

struct Offer {
  OfferHeader header;
  std::string payload;
};

struct Match {
  Offer offer;
  Incoming receive;
};

// The receiving half of a pair's flow control. It matches the peer's offers with local receives, by
// key, and writes the credits, releases and wants that the peer must hear into `replies`.
//
// It runs no callback and destroys no tensor, so it may be used under a lock. Not thread-safe. An
// error means that the peer broke the protocol.
class Inbox {
 public:
  Inbox(int window, FrameQueue& replies) : window_(window), replies_(replies) {}

  bool is_waiting(const Key& key) const { return waiting_.contains(key) || named_.contains(key); }

  // Each keeps its argument, unless the other side has come. Follow every Match with Consume.
  // Push requires !is_waiting(receive.key).
  std::optional<Match> Push(Incoming receive);
  absl::StatusOr<std::optional<Match>> OnOffer(const OfferFrame& frame, bool step_is_over);

  // Gives back the credit of a matched offer. The peer may not hear of it until ReturnCredits.
  void Consume(const OfferHeader& offer);
  // Gives back its pin, if it has one.
  void Release(plugin::TransferId id, bool declined = false);
  // The same, if its transport broke before it was read.
  void ReleaseLost(plugin::TransferId id);

  // Declines the offer, if it is still unclaimed.
  void OnWithdraw(WithdrawFrame frame);
  // Declines the offers that are dropped from now on, so that their sender knows they went unread.
  void DeclineDropped() { declining_ = true; }

  // Returns the receive, if it is still waiting and the peer has not been told so.
  std::optional<Incoming> Cancel(const Key& key);
  // Claims every offer that is unclaimed. Follow each with Consume.
  std::vector<Offer> TakeUnclaimed() { return TakeSteps(unclaimed_, {}); }

  // Releases the offers of these steps unread, and returns their waiting receives.
  std::vector<Incoming> Drop(StepRange steps);

  // Writes the credits that were waiting for other traffic to ride with.
  void ReturnCredits();

  // Appends to `waits`. `rank` is the peer's.
  void ListWaits(int rank, std::vector<Wait>& waits) const;

 private:
  void Discard(const OfferHeader& offer);
  void KeepPeerMoving();

  const int window_;
  FrameQueue& replies_;

  int held_ = 0;  // Credits that the peer has spent, and that we have not written back.
  int owed_ = 0;  // Those of them whose offers are consumed.
  bool declining_ = false;
  KeyMap<Offer> unclaimed_;
  KeyMap<Incoming> waiting_;
  KeyMap<Incoming> named_;  // Waiting too, and the peer has been told so.
  absl::flat_hash_set<plugin::TransferId> pinned_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_INBOX_H_
