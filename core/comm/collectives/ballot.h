// How ranks check that they agree.
//
// The first message from each rank to each other is a ballot, whatever the call. So all reach the
// same verdict, even if they would have chosen different algorithms, and a bad one leaves no
// message unread. The first round's piece rides behind the ballot, so agreeing takes no trip of its
// own.

#ifndef CORE_COMM_COLLECTIVES_BALLOT_H_
#define CORE_COMM_COLLECTIVES_BALLOT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/comm/collectives/collectives.h"

namespace weft::comm {

// It points into the strings that it was made from, or the message that it was read from.
struct Ballot {
  enum class Stance : uint8_t {
    kOnHost,    // Ready, and the piece follows.
    kOnDevice,  // Ready to use the DeviceTeam.
    kUnable,    // The call is wrong, or something that it needs failed.
    kRefuses,   // The caller said so, and may have left the rest of the call out.
  };

  Stance stance = Stance::kOnHost;
  std::string_view ranks;  // From DescribeRanks.
  std::string_view terms;  // From DescribeTerms.
  absl::StatusCode code = absl::StatusCode::kOk;
  std::string_view reason;
  std::span<const std::byte> piece;
};

// Ranks compare the very texts that an error shows: "[0,2]", and "all-reduce (sum) of float32 [3]".
std::string DescribeRanks(const CollectiveCall& call);
std::string DescribeTerms(const CollectiveCall& call);

size_t EncodedSize(const Ballot& ballot);
void Encode(const Ballot& ballot, std::byte* out);
// Null if it is malformed. The piece is aligned for any element.
std::optional<Ballot> Decode(std::span<const std::byte> message);

// The error for two members of `group` whose ballots differ.
absl::Status Disagreement(const Group& group, int a, const Ballot& of_a, int b, const Ballot& of_b);

enum class Verdict : uint8_t { kOnHost, kOnDevice, kSplit };

// `ballots` are those of `ranks`, which all of them name.
absl::StatusOr<Verdict> Count(const Group& group, std::span<const int> ranks,
                              std::span<const Ballot> ballots);

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_BALLOT_H_
