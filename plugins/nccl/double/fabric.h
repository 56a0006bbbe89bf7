#ifndef PLUGINS_NCCL_DOUBLE_FABRIC_H_
#define PLUGINS_NCCL_DOUBLE_FABRIC_H_

#include <nccl.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft::nccl_double {

// What the two ends of a transfer must agree on.
struct Signature {
  uint64_t size = 0;
  int32_t kind = 0;
  int32_t type = 0;
  int32_t reduction = 0;
  int32_t root = 0;

  bool operator==(const Signature&) const = default;
};

struct Parcel {
  int peer = 0;
  Signature signature;
  std::span<std::byte> bytes;
};

// One rank's sockets to the others. One thread at a time connects or exchanges; any may abort.
class Fabric {
 public:
  // A transfer never meets a part of a collective.
  enum Lane : uint8_t { kTransfers, kCollectives };

  Fabric(int rank, int ranks) : rank_(rank), peers_(ranks) {}
  ~Fabric();
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;

  int rank() const { return rank_; }
  int ranks() const { return static_cast<int>(peers_.size()); }

  // Waits for every rank, or for Abort. Two ranks may not have the same `gpu`.
  ncclResult_t Connect(const std::string& id, uint64_t gpu);

  // Returns true once all have crossed, or false after Abort. If a peer has gone it sets error(),
  // and goes on waiting.
  bool Exchange(Lane lane, const std::vector<Parcel>& sends, const std::vector<Parcel>& receives);

  void Abort() { aborted_ = true; }
  bool aborted() const { return aborted_; }
  ncclResult_t error() const { return error_; }

 private:
  struct Peer {
    std::array<int, 2> out = {-1, -1};  // By lane.
    std::array<int, 2> in = {-1, -1};
  };

  int Dial(const std::string& id, int rank) const;
  bool Await(int socket) const;

  const int rank_;
  std::vector<Peer> peers_;
  std::atomic<bool> aborted_ = false;
  std::atomic<ncclResult_t> error_ = ncclSuccess;
};

void Scribble(std::span<std::byte> bytes);

}  // namespace weft::nccl_double

#endif  // PLUGINS_NCCL_DOUBLE_FABRIC_H_
