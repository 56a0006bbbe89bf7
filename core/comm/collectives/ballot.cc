#include "core/comm/collectives/ballot.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/comm/collectives/schedule.h"

namespace weft::comm {
namespace {

using Stance = Ballot::Stance;

// A message is this, the three texts, zeros up to the alignment, and the piece.
struct Header {
  uint32_t stance;
  uint32_t code;
  std::array<uint32_t, 3> text_sizes;
};
constexpr size_t kPieceAlignment = 16;

size_t PieceOffset(size_t text_bytes) {
  return (sizeof(Header) + text_bytes + kPieceAlignment - 1) / kPieceAlignment * kPieceAlignment;
}

size_t PieceOffset(const Ballot& ballot) {
  return PieceOffset(ballot.ranks.size() + ballot.terms.size() + ballot.reason.size());
}

template <typename Enum>
std::string_view NameIn(std::span<const std::string_view> names, Enum value) {
  const auto number = static_cast<size_t>(value);
  return number < names.size() ? names[number] : "unknown";
}

constexpr std::string_view kKinds[] = {"broadcast",      "all-reduce", "reduce", "all-gather",
                                       "reduce-scatter", "all-to-all", "barrier"};
constexpr std::string_view kReductions[] = {"sum", "mean", "min", "max", "product"};

}  // namespace

std::string_view NameOf(CollectiveKind kind) { return NameIn(kKinds, kind); }

std::string DescribeRanks(const CollectiveCall& call) {
  return absl::StrCat("[", absl::StrJoin(call.ranks, ","), "]");
}

std::string DescribeTerms(const CollectiveCall& call) {
  std::string terms(NameOf(call.kind));
  if (Combines(call.kind)) absl::StrAppend(&terms, " (", NameIn(kReductions, call.reduction), ")");
  if (call.kind != CollectiveKind::kBarrier && call.input) {
    absl::StrAppend(&terms, " of ", call.input.type_string());
  }
  if (HasRoot(call.kind)) absl::StrAppend(&terms, " with root ", call.root);
  if (!call.label.empty()) absl::StrAppend(&terms, " for \"", call.label, "\"");
  return terms;
}

size_t EncodedSize(const Ballot& ballot) { return PieceOffset(ballot) + ballot.piece.size(); }

void Encode(const Ballot& ballot, std::byte* out) {
  Header header{static_cast<uint32_t>(ballot.stance), static_cast<uint32_t>(ballot.code)};
  std::byte* next = out + sizeof(header);
  for (int i = 0; const std::string_view text : {ballot.ranks, ballot.terms, ballot.reason}) {
    header.text_sizes[i++] = text.size();
    next = std::ranges::copy(std::as_bytes(std::span(text)), next).out;
  }
  std::memcpy(out, &header, sizeof(header));
  std::byte* piece = out + PieceOffset(ballot);
  std::fill(next, piece, std::byte{0});
  std::ranges::copy(ballot.piece, piece);
}

std::optional<Ballot> Decode(std::span<const std::byte> message) {
  Header header{};
  if (message.size() < sizeof(header)) return std::nullopt;
  std::memcpy(&header, message.data(), sizeof(header));
  const auto [ranks, terms, reason] = header.text_sizes;
  const size_t offset = PieceOffset(size_t{ranks} + terms + reason);
  if (header.stance > static_cast<uint32_t>(Stance::kRefuses) || offset > message.size() ||
      (header.stance >= static_cast<uint32_t>(Stance::kUnable)) != (header.code != 0) ||
      reinterpret_cast<uintptr_t>(message.data()) % alignof(uint64_t) != 0) {
    return std::nullopt;
  }
  const char* text = reinterpret_cast<const char*>(message.data()) + sizeof(header);
  return Ballot{.stance = static_cast<Stance>(header.stance),
                .ranks = {text, ranks},
                .terms = {text + ranks, terms},
                .code = static_cast<absl::StatusCode>(header.code),
                .reason = {text + ranks + terms, reason},
                .piece = message.subspan(offset)};
}

absl::Status Disagreement(const Group& group, int a, const Ballot& of_a, int b,
                          const Ballot& of_b) {
  const auto side = [&](int rank, const Ballot& ballot) {
    std::string text = absl::StrCat(group.Describe(rank), " calls ", ballot.terms);
    if (of_a.ranks != of_b.ranks) absl::StrAppend(&text, " among ranks ", ballot.ranks);
    return text;
  };
  return InvalidArgument("the ranks disagree: ", side(a, of_a), ", but ", side(b, of_b),
                         "; all must start the same collectives in the same order");
}

absl::StatusOr<Verdict> Count(const Group& group, std::span<const int> ranks,
                              std::span<const Ballot> ballots) {
  const auto objection = [&](Stance stance) {
    const auto found = std::ranges::find(ballots, stance, &Ballot::stance);
    if (found == ballots.end()) return absl::OkStatus();
    return absl::Status(found->code,
                        absl::StrCat(group.Describe(ranks[found - ballots.begin()]),
                                     " cannot take part in ", found->terms, ": ", found->reason));
  };
  WEFT_RETURN_IF_ERROR(objection(Stance::kRefuses));
  // This comes second, as a call that differs from the others is often wrong in itself too.
  for (size_t i = 1; i < ballots.size(); ++i) {
    if (ballots[i].terms != ballots[0].terms) {
      return Disagreement(group, ranks[0], ballots[0], ranks[i], ballots[i]);
    }
  }
  WEFT_RETURN_IF_ERROR(objection(Stance::kUnable));
  const auto on_device = std::ranges::count(ballots, Stance::kOnDevice, &Ballot::stance);
  if (on_device == 0) return Verdict::kOnHost;
  return on_device == std::ssize(ballots) ? Verdict::kOnDevice : Verdict::kSplit;
}

}  // namespace weft::comm
