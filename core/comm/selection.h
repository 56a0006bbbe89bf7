#ifndef CORE_COMM_SELECTION_H_
#define CORE_COMM_SELECTION_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/comm/control.h"
#include "core/comm/loaded_transport.h"

namespace weft::comm {

inline constexpr std::string_view kNoGpu = "there is no GPU in use";

// What carries a pair's traffic, until `data` or `link` breaks. The team's part never changes.
struct Route {
  LoadedTransport* data = nullptr;
  size_t data_position = 0;           // Among the candidates.
  LoadedTransport* link = nullptr;    // Null: the control channel.
  std::vector<std::string> rejected;  // "NAME: reason".

  LoadedTransport* team = nullptr;  // May join the pair's GPUs.
  std::string team_problem;         // "NAME: reason", if that was tried in vain.
  bool needs_team = false;          // The Group names no transport but those for GPUs.
};

// Chooses a pair's transports. Both ends hold the same list and try it in step, one transport at a
// time, and each moves on only once it has both verdicts. So they agree. Not thread-safe.
class Selection {
 public:
  // A transport is connected at most once to a peer, as it knows the peer by a number.
  enum class Use : uint8_t { kUntried, kConnected, kSpent };

  struct Candidate {
    LoadedTransport* transport = nullptr;  // Null if this end cannot use it.
    TransportOffer ours;
    TransportOffer theirs;
    Use use = Use::kUntried;

    bool gpu_only() const { return ours.gpu_only || theirs.gpu_only; }
    bool permitted() const { return !ours.link_only && !theirs.link_only; }
    bool has_problem() const { return !ours.problem.empty() || !theirs.problem.empty(); }
  };

  // The caller's list. `named` is the Group's.
  static Selection Propose(Runtime& runtime, const std::vector<std::string>& named);
  // The listener's list, which mirrors the caller's.
  static Selection Answer(Runtime& runtime, const std::vector<std::string>& named,
                          const std::vector<TransportOffer>& proposed);

  std::vector<TransportOffer> ours() const;
  absl::Status SetTheirs(const std::vector<TransportOffer>& offers);

  const std::vector<Candidate>& candidates() const { return candidates_; }

  // Moves to the next candidate to try, and returns false if route() is final. `us` and `them` name
  // the ends in reasons.
  bool Advance(std::string_view us, std::string_view them);
  size_t position() const { return next_ - 1; }
  const Candidate& current() const { return candidates_[position()]; }
  // Whether giving up on the current candidate would leave the pair another way.
  bool has_alternative() const;
  void Record(const absl::Status& verdict);

  // These take a transport of the route.
  size_t PositionOf(const LoadedTransport& transport) const;
  // Whether the pair may yet do without it.
  bool CanReplace(const LoadedTransport& transport) const;
  // Takes it out of the route, and starts again for what that leaves open.
  void Retire(const LoadedTransport& transport, std::string_view reason);

  // `data` is null if nothing connected.
  const Route& route() const { return route_; }

 private:
  void Add(Runtime& runtime, const std::string& name, bool is_named, bool link_only);
  // Call it once both ends' offers are known.
  void NoteWhetherTeamIsForced();
  bool MayMoveHostMemory(const Candidate& candidate) const;
  bool MayTakeOver(const Candidate& candidate) const;
  bool IsUseful(const Candidate& candidate) const;
  void Reject(std::string_view reason);

  std::vector<Candidate> candidates_;
  size_t next_ = 0;
  Route route_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_SELECTION_H_
