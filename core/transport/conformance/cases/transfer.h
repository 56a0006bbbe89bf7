#ifndef CORE_TRANSPORT_CONFORMANCE_CASES_TRANSFER_H_
#define CORE_TRANSPORT_CONFORMANCE_CASES_TRANSFER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/transport/conformance/side.h"

namespace weft::conformance {

// One tensor's trip over the latest connection. Both sides make their Transfers in the same order
// and call the same methods, each of which does whatever falls to this side.
class Transfer {
 public:
  Transfer(Side& side, Role from, plugin::TransferId id, size_t size);
  // `buffer` is this side's: the source or the destination.
  Transfer(Side& side, Role from, plugin::TransferId id, Buffer& buffer);

  bool sends() const { return sends_; }
  plugin::TransferId id() const { return id_; }
  uint64_t seed() const { return seed_; }
  Buffer& buffer() const { return *buffer_; }

  // The sender fills the source, and offers it.
  void Offer();
  // The sender passes on the options of an offer that the case has made itself.
  void Announce(const Outcome& offered);
  // The receiver waits for the options, which the case may then change.
  std::string& options();
  // The receiver starts to fetch.
  void Start();
  // The receiver requires success and the right bytes, and then tells the sender.
  void Check();
  // The sender waits to be told, releases the source, and requires it to be as it was.
  void Release();
  void Finish() {
    Check();
    Release();
  }
  void Run() {
    Offer();
    Start();
    Finish();
  }
  // An interrupted transfer may fail, but may not call wrong bytes a success.
  void RequireRightOrFailed();

  Outcome fetched;  // On the receiver, from Start onwards.

 private:
  Side* side_;
  End end_;
  bool sends_;
  plugin::TransferId id_;
  uint64_t seed_;
  Buffer* buffer_;
  std::optional<std::string> options_;
};

// A whole trip, with its bytes checked.
void Move(Side& side, Role from, size_t size, size_t source_offset = 0,
          size_t destination_offset = 0);

// `count` transfers each way, with the same ids. They have been offered, and the receivers have
// started them.
std::vector<Transfer> StartBothWays(Side& side, int count, size_t size);

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_CASES_TRANSFER_H_
