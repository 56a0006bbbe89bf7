#ifndef PLUGINS_GDR_SENDER_H_
#define PLUGINS_GDR_SENDER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "plugins/gdr/memory.h"
#include "plugins/gdr/messenger.h"
#include "plugins/gdr/protocol.pb.h"

namespace weft::plugin::gdr {

// The sources that are offered to one peer.
//
// One in an arena is offered in place, under a lease, and the peer READs it unaided. Any other is
// staged piece by piece, but only once the peer asks: an offer may wait for long, and a tensor may
// be larger than the pool. Only for the loop.
class Sender {
 public:
  Sender(Memory& memory, Errands& errands, Messenger& messenger)
      : memory_(memory), errands_(errands), messenger_(messenger) {}

  void Offer(TransferId id, const TensorView& view, OptionsCallback done);
  void Release(TransferId id, StatusCallback done);

  void OnRequest(TransferId id, uint64_t size);
  Status OnConsumed(uint64_t address);

  // Starts nothing more.
  void Close();
  // After Close, once the wire is gone and the errands are back: lets go of everything.
  void Finish(const Status& cause);

  bool is_idle() const { return sources_.empty(); }

 private:
  struct Piece {
    Span buffer;
    bool filled = false;
  };
  struct Source {
    TransferId id = 0;
    TensorView view;
    OptionsCallback offered;
    StatusCallback released;
    std::optional<Leases::Lease> lease;
    int users = 0;  // Errands that may touch the view.

    bool requested = false;
    bool stopped = false;
    uint64_t bytes_started = 0;
    uint64_t bytes_announced = 0;
    std::deque<Piece> pieces;  // Started, but not yet announced.
  };
  using SourceRef = std::shared_ptr<Source>;

  void Describe(Source& source, const std::optional<Span>& span);
  void StageNext();
  void Fill(const SourceRef& source, const Span& buffer);
  void Announce(Source& source);
  void Stop(Source& source, std::string_view reason);
  void Refuse(TransferId id, std::string_view reason);
  void Recycle(const Span& buffer);
  void ReleaseIfUnused(Source& source);

  Memory& memory_;
  Errands& errands_;
  Messenger& messenger_;
  absl::flat_hash_map<TransferId, SourceRef> sources_;

  std::deque<SourceRef> requested_;  // They take turns.
  bool acquiring_ = false;
  uint64_t bytes_held_ = 0;
  absl::flat_hash_map<uint64_t, Span> announced_;  // By address.
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SENDER_H_
