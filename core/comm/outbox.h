#ifndef CORE_COMM_OUTBOX_H_
#define CORE_COMM_OUTBOX_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "core/comm/frames.h"
#include "core/comm/steps.h"
#include "core/tensor/device.h"

namespace weft::comm {

// One call of Group::Send.
struct Outgoing {
  Key key;
  Tensor tensor;
  DoneCallback done;
  bool wanted = false;  // Set by the Outbox: it leaves by name, and took no credit.
  bool lent = false;    // `done` waits for the pin's end.
};

// The sending half of a pair's flow control: which sends may leave, and what the peer has pinned.
//
// It runs no callback and destroys no tensor, so it may be used under a lock. Not thread-safe. An
// error means that the peer broke the protocol.
class Outbox {
 public:
  // It starts with no credit: grant the window once the pair is connected.
  explicit Outbox(int window) : window_(window) {}

  bool is_waiting(const Key& key) const { return waiting_.contains(key); }
  bool is_lent(const Key& key) const { return lent_.contains(key); }

  // Returns `send` if it may leave now, and otherwise keeps it. Requires !is_waiting(send.key).
  std::optional<Outgoing> Push(Outgoing send);

  // For a send that will not wait. False if it would have to, or if the peer has named its key.
  bool TryTakeCredit(const Key& key);

  // Both append the sends that may now leave to `ready`. Credits go to the oldest steps.
  absl::Status OnCredit(CreditFrame frame, std::vector<Outgoing>& ready);
  absl::Status OnWant(WantFrame frame, std::vector<Outgoing>& ready);

  // Returns the sends of these steps that were still waiting.
  std::vector<Outgoing> Drop(StepRange steps) { return TakeSteps(waiting_, steps); }

  // Returns the loan of this key, if it was still waiting.
  std::optional<Outgoing> Withdraw(const Key& key);

  struct Pinned {
    Tensor tensor;
    std::unique_ptr<Device::Event> ready;  // Only for a tensor on a GPU.
    DoneCallback on_return;                // Only for a loan.
    Key key;
    bool on_offer = false;
  };

  // A pin's life, in order. The peer may release it only once, and only after it was offered.
  void Pin(plugin::TransferId id, Tensor tensor, std::unique_ptr<Device::Event> ready = nullptr,
           const Key& key = {});
  void MarkLent(plugin::TransferId id, const Key& key, DoneCallback on_return);
  void MarkOffered(plugin::TransferId id);
  absl::Status OnRelease(ReleaseFrame frame);
  Pinned Unpin(plugin::TransferId id);
  // For when the peer has been disconnected.
  std::vector<Pinned> UnpinAll();

  // Appends to `waits`. `rank` is the peer's.
  void ListWaits(int rank, std::vector<Wait>& waits) const;

  size_t pins() const { return pins_.size(); }
  size_t wants() const { return wanted_.size(); }

 private:
  uint32_t window_;
  uint32_t credits_ = 0;
  KeyMap<Outgoing> waiting_;
  absl::flat_hash_set<Key> wanted_;  // Named by the peer before we sent them.
  absl::flat_hash_map<plugin::TransferId, Pinned> pins_;
  absl::flat_hash_set<Key> lent_;  // The keys of the pins that are loans.
};

}  // namespace weft::comm

#endif  // CORE_COMM_OUTBOX_H_
