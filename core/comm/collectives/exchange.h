#ifndef CORE_COMM_COLLECTIVES_EXCHANGE_H_
#define CORE_COMM_COLLECTIVES_EXCHANGE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/comm/collectives/ballot.h"
#include "core/comm/collectives/schedule.h"

namespace weft::comm {

// One rank's part in a vote and, if the verdict is kOnHost, in the Schedule that follows it.
//
// Callbacks only take note of what has happened. One thread at a time then does the tasks that have
// become due, with no lock held: the callback's own thread if they are quick, and else another.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  using Done = absl::AnyInvocable<void(absl::StatusOr<Verdict>)>;

  struct Setup {
    std::shared_ptr<Group> group;
    const CollectiveCall& call;
    int position = 0;
    bool is_second = false;  // Of this call's exchanges, which have keys of their own.

    Ballot::Stance stance = Ballot::Stance::kOnHost;
    absl::Status objection;
    Schedule schedule;
    // On the host. Null if this rank reads none, or writes none.
    Tensor input;
    Tensor output;
  };

  // `done` fires once nothing else holds the tensors.
  static void Start(Setup setup, Done done);

  Exchange(Setup setup, Done done);  // For Start.

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Task : uint8_t { kNone, kVote, kCount, kOpen, kClose, kAbandon, kFinish };
  enum class Hop : uint8_t { kFirst, kSecond };
  static constexpr int kRoundsUnderWay = 4;

  // A tensor to send, which is null if memory has run out.
  struct Parcel {
    Tensor tensor;
    bool is_scratch = true;  // Or else it is a view of one of the call's own tensors.
  };

  // Peers would wait for ever for a piece that found no memory, so this ends the Group then.
  class Scratch final : public Allocator {
   public:
    explicit Scratch(Group& group) : group_(group) {}
    absl::StatusOr<StorageRef> Allocate(size_t size) override;

   private:
    Group& group_;
  };

  struct Round {
    std::vector<Tensor> pieces;  // By position: the ballots, or what is to be combined.
    int awaited = 0;             // Receives of the first hop.
    int unsettled = 0;           // Loans, and receives of the second hop.
  };

  // These need the lock, and Advance releases it.
  Round& RoundOf(int64_t round) { return rounds_[round % kRoundsUnderWay]; }
  Task NextTask();
  void Advance(Lock lock);

  void Work(Lock lock, bool is_deferred);
  void Fail(absl::Status error);

  // The tasks.
  void Vote();
  void CountVotes();
  void Open(int64_t round);   // Starts the first hop.
  void Close(int64_t round);  // Uses its pieces, and starts the second.
  void Abandon();
  void Finish();

  // The peers, from 1 up, in an order that differs on each rank, so that not all send to one.
  int Peer(int turn) const { return (position_ + turn) % size_; }
  Key KeyOf(int64_t round, Hop hop) const;
  std::span<const std::byte> BytesOf(const Tensor& tensor, Share share) const;
  void FindExportAllocator();
  Tensor NewScratch(DType dtype, int64_t count);

  // Fills the end of `message`.
  static void CopyForPeers(std::span<const std::byte> bytes, Tensor& message);
  Parcel Pack(Tensor view, bool must_copy);
  void Lend(const Parcel& parcel, int to, int64_t round, Hop hop);

  void ReceivePiece(int from, int64_t round);
  void ReceiveInto(Share place, int from, int64_t round, Hop hop);
  void ReceiveRelays(int64_t round);
  absl::Status Check(const Tensor& piece, int from, int64_t round) const;
  absl::Status Malformed(int from) const;

  const std::shared_ptr<Group> group_;
  const absl::InlinedVector<int, 8> ranks_;
  const int size_;
  const int position_;
  const Key first_key_;
  const Reduction reduction_;
  const Schedule schedule_;
  const std::string rank_list_;
  const std::string terms_;
  const absl::Status objection_;
  const Ballot ballot_;
  Scratch scratch_;

  // Only for the thread that works.
  Tensor input_;
  Tensor output_;
  Done done_;
  std::shared_ptr<Allocator> exportable_;
  absl::StatusOr<Verdict> verdict_ = Verdict::kOnHost;

  std::mutex mutex_;
  enum class Stage : uint8_t { kNew, kVoting, kAgreed, kAbandoned, kOver } stage_ = Stage::kNew;
  bool working_ = false;
  absl::Status error_;  // Of this rank alone, unlike a bad verdict.
  std::array<Round, kRoundsUnderWay> rounds_;
  int64_t round_count_ = 0;
  int64_t opened_ = 0;
  int64_t closed_ = 0;
  int users_ = 0;  // Loans of, and receives into, the call's own tensors.
};

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_EXCHANGE_H_
