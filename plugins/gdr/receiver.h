#ifndef PLUGINS_GDR_RECEIVER_H_
#define PLUGINS_GDR_RECEIVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "plugins/gdr/memory.h"
#include "plugins/gdr/messenger.h"
#include "plugins/gdr/protocol.pb.h"
#include "plugins/gdr/send_queue.h"

namespace weft::plugin::gdr {

// The tensors that are being fetched from one peer, by RDMA READ: straight into a destination that
// lies in an arena, and otherwise through staging buffers. Only for the loop.
class Receiver {
 public:
  // Fetches a word of the peer's lease table, or nothing if there is no such slot.
  using LeaseReader = std::function<void(uint32_t slot, Callback<std::optional<uint64_t>>)>;

  Receiver(Memory& memory, Errands& errands, Messenger& messenger, SendQueue& reads,
           LeaseReader read_lease)
      : memory_(memory),
        errands_(errands),
        messenger_(messenger),
        reads_(reads),
        read_lease_(std::move(read_lease)) {}

  void Fetch(TransferId id, const TensorView& destination, TransportOptions options,
             StatusCallback done);

  Status OnStaged(TransferId id, const protocol::Remote& piece);
  Status OnRefused(TransferId id, std::string_view reason);

  // These are as Sender's.
  void Close() { memory_.incoming().Cancel(this); }
  void Finish(const Status& cause);

  bool is_idle() const { return transfers_.empty(); }

 private:
  struct Transfer {
    TransferId id = 0;
    TensorView destination;
    StatusCallback done;
    RemoteSpan source;
    std::optional<Leases::Lease> lease;  // Empty: the sender stages it.
    std::optional<Span> in_place;        // Empty: we do.

    bool expects_pieces = false;
    uint64_t bytes_started = 0;
    uint64_t bytes_landed = 0;
    Status status;
  };
  using TransferRef = std::shared_ptr<Transfer>;

  void Start(const TransferRef& transfer);
  // Fetches the transfer's next bytes. `read` fires once the card has finished with `from`.
  void Read(const TransferRef& transfer, const RemoteSpan& from, Callback<> read);
  void ReadStaged(const TransferRef& transfer, uint64_t offset, const RemoteSpan& from,
                  Callback<> read);
  void OnLanded(const TransferRef& transfer, uint64_t size, const Status& status);
  void CheckLease(const TransferRef& transfer);
  void Flush(const TransferRef& transfer);
  void Complete(Transfer& transfer, Status status);

  Memory& memory_;
  Errands& errands_;
  Messenger& messenger_;
  SendQueue& reads_;
  const LeaseReader read_lease_;
  absl::flat_hash_map<TransferId, TransferRef> transfers_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_RECEIVER_H_
