#ifndef PLUGINS_GDR_MESSENGER_H_
#define PLUGINS_GDR_MESSENGER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>

#include "plugins/gdr/free_list.h"
#include "plugins/gdr/send_queue.h"

namespace weft::plugin::gdr {

// Ordered messages over SEND and RECV, cut into fragments that fit a receive buffer.
//
// A fragment is sent only with a credit, which stands for a receive that the peer has posted.
// Credits return in the immediate data of other fragments, or else of empty ones, for which two
// receives are kept spare. Not thread-safe.
class Messenger {
 public:
  enum class Kind : uint32_t { kHost = 1, kControl = 2 };
  using Handler = std::function<void(Kind, std::string_view)>;

  // Holds an offer with a tensor of 1 KiB inside. The card pins `depth` of them for each peer.
  static constexpr uint64_t kFragmentSize = 1280;
  static constexpr uint64_t MemoryFor(uint32_t depth) {
    return depth * kFragmentSize + kSendBufferSize;
  }

  // Both ends have the same depth. Completions of receives carry `tag` as their id.
  Messenger(SendQueue& queue, uint64_t tag, uint32_t depth, Handler handler, FailureHandler fail);

  // Posts every receive. Call it before the pair connects.
  void Start(ibv_qp* pair, const Span& memory);
  // Nothing is sent or received after this.
  void Close() { pair_ = nullptr; }

  // `message` has at most kMaxMessageSize bytes.
  void Send(Kind kind, std::string message);

  // Sends a control message that only the peer's asking has caused. A peer that keeps asking, and
  // gives no credit for the answers, is a failure.
  void Refuse(std::string message);

  // For each successful completion of a receive.
  void OnReceive(const ibv_wc& completion);

 private:
  static constexpr uint64_t kSendBufferSize = 128 * kKiB;

  struct Outgoing {
    Kind kind;
    std::string bytes;
    size_t sent = 0;
    bool is_refusal = false;
  };

  Span Slot(uint32_t index) const { return slots_.Part(index * kFragmentSize, kFragmentSize); }
  void PostReceive(uint32_t index);
  void Assemble(Kind kind, bool last, std::string_view fragment);
  void Pump();
  bool SendFragment();

  SendQueue& queue_;
  const uint64_t tag_;
  const uint32_t depth_;
  const uint32_t window_;
  const Handler handler_;
  const FailureHandler fail_;
  ibv_qp* pair_ = nullptr;

  Span slots_;
  uint32_t next_slot_ = 0;
  uint32_t owed_ = 0;  // Credits that the peer has yet to be given.
  std::string partial_;

  FreeList send_buffer_;
  std::deque<Outgoing> outgoing_;
  size_t refusals_ = 0;  // Among them.
  uint32_t credits_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_MESSENGER_H_
