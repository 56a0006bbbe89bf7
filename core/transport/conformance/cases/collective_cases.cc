// The collectives of a team of the two sides.

#include <algorithm>
#include <bit>
#include <string>
#include <thread>
#include <vector>

#include "core/base/units.h"
#include "core/tensor/dtype.h"
#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/cases/transfer.h"
#include "core/transport/conformance/test_devices.h"

namespace weft::conformance {
namespace {

using plugin::Collective;
using Kind = Collective::Kind;
using Reduction = Collective::Reduction;

struct Recipe {
  Kind kind = Kind::kAllReduce;
  Reduction reduction = Reduction::kSum;
  DType dtype = DType::kFloat32;
  int count = 1000;  // The elements in one rank's share.
  int root = 0;
  bool in_place = false;

  bool reduces() const {
    return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
  }
  std::string Describe() const {
    constexpr const char* kKindNames[] = {"broadcast",  "all-reduce",     "reduce",
                                          "all-gather", "reduce-scatter", "all-to-all"};
    constexpr const char* kReductionNames[] = {" (sum)", " (mean)", " (min)", " (max)",
                                               " (product)"};
    return absl::StrCat(kKindNames[static_cast<int>(kind)],
                        reduces() ? kReductionNames[static_cast<int>(reduction)] : "", " of ",
                        count, " ", dtype, in_place ? " in place" : "");
  }
};

constexpr Kind kKinds[] = {Kind::kBroadcast, Kind::kAllReduce,     Kind::kReduce,
                           Kind::kAllGather, Kind::kReduceScatter, Kind::kAllToAll};

template <typename T>
void Append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The values are from 1 to 100, which every type holds exactly.
std::string Encode(const std::vector<int>& values, DType dtype) {
  static_assert(std::endian::native == std::endian::little);
  std::string bytes;
  for (const int value : values) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    if (dtype == DType::kFloat64) {
      Append<double>(bytes, value);
    } else if (dtype == DType::kFloat32) {
      Append(bytes, bits);
    } else if (dtype == DType::kBfloat16) {
      Append<uint16_t>(bytes, bits >> 16);
    } else if (dtype == DType::kFloat16) {
      Append<uint16_t>(bytes, (bits >> 13) - ((127 - 15) << 10));
    } else {
      bytes.push_back(static_cast<char>(value));
      bytes.append(SizeOf(dtype) - 1, '\0');
    }
  }
  return bytes;
}

int Reduce(Reduction reduction, int x, int y) {
  switch (reduction) {
    case Reduction::kSum:
      return x + y;
    case Reduction::kMean:
      return (x + y) / 2;
    case Reduction::kMin:
      return std::min(x, y);
    case Reduction::kMax:
      return std::max(x, y);
    case Reduction::kProduct:
      break;
  }
  return x * y;
}

// One rank's part in one collective.
class Call {
 public:
  Call(Side& side, const Recipe& recipe) : side_(&side), recipe_(recipe) {
    collective_ = {side.NextNumber(), recipe.kind, recipe.reduction,
                   static_cast<int32_t>(recipe.dtype), recipe.root};
    const bool is_root = side.rank() == recipe.root;
    const size_t share = recipe.count * SizeOf(recipe.dtype);
    if (recipe.kind != Kind::kBroadcast || is_root) {
      const bool has_shares = recipe.kind == Kind::kReduceScatter || recipe.kind == Kind::kAllToAll;
      input_ = &side.NewBuffer(has_shares ? 2 * share : share);
      collective_.input = input_->view();
    }
    if (recipe.kind != Kind::kReduce || is_root) {
      const bool has_shares = recipe.kind == Kind::kAllGather || recipe.kind == Kind::kAllToAll;
      output_ = recipe.in_place && input_ != nullptr
                    ? input_
                    : &side.NewBuffer(has_shares ? 2 * share : share);
      collective_.output = output_->view();
    }
  }

  const Collective& collective() const { return collective_; }
  const Outcome& outcome() const { return outcome_; }
  bool IsSupported() const { return side_->transport().collectives()->Supports(collective_); }

  void FillInput() {
    if (input_ != nullptr) input_->Write(Input());
  }
  void Start() { outcome_ = side_->host().Run(side_->end().peer, collective_); }
  void Check() {
    const absl::Status status = side_->Await(outcome_);
    side_->Require(status.ok(), recipe_.Describe(), " failed: ", status.message());
    side_->Require(output_ == nullptr || output_->Read() == Output(), recipe_.Describe(),
                   " gave a wrong result");
    side_->Require(input_ == nullptr || input_ == output_ || input_->Read() == Input(),
                   recipe_.Describe(), " changed its input");
  }
  void Run() {
    FillInput();
    Start();
    Check();
  }

 private:
  // Even, so that a mean is whole.
  int Element(int rank, int position) const {
    const uint64_t mixed = (collective_.id * 2 + rank + (uint64_t{1} << 20) * position);
    return 2 + 2 * static_cast<int>((mixed * 0x9e3779b97f4a7c15 >> 40) % 5);
  }

  std::string Input() const {
    std::vector<int> values(input_->view().size / SizeOf(recipe_.dtype));
    for (int i = 0; i < std::ssize(values); ++i) values[i] = Element(side_->rank(), i);
    return Encode(values, recipe_.dtype);
  }

  std::string Output() const {
    const int count = recipe_.count;
    const bool scatters = recipe_.kind == Kind::kReduceScatter || recipe_.kind == Kind::kAllToAll;
    std::vector<int> values(output_->view().size / SizeOf(recipe_.dtype));
    for (int i = 0; i < std::ssize(values); ++i) {
      const int at = (scatters ? side_->rank() * count : 0) + i % count;
      values[i] = recipe_.reduces() ? Reduce(recipe_.reduction, Element(0, at), Element(1, at))
                  : recipe_.kind == Kind::kBroadcast ? Element(recipe_.root, at)
                                                     : Element(i / count, at);
    }
    return Encode(values, recipe_.dtype);
  }

  Side* side_;
  Recipe recipe_;
  Collective collective_;
  Buffer* input_ = nullptr;
  Buffer* output_ = nullptr;
  Outcome outcome_;
};

void RunIfSupported(Side& side, const Recipe& recipe) {
  Call call(side, recipe);
  const std::string answer = call.IsSupported() ? "yes" : "no";
  side.Require(side.Exchange(answer) == answer, "the ranks differ on whether they support ",
               recipe.Describe());
  if (call.IsSupported()) call.Run();
}

// One that neither rank can finish alone.
Recipe AnySupported(Side& side) {
  for (const Kind kind :
       {Kind::kAllReduce, Kind::kAllGather, Kind::kReduceScatter, Kind::kAllToAll}) {
    if (Call(side, {kind}).IsSupported()) return {kind};
  }
  side.Fail("the transport supports no float32 collective in which both ranks give and take");
}

void CollectivesGiveTheRightResultForEveryTypeAndReduction(Side& side) {
  AnySupported(side);
  for (const Kind kind : kKinds) {
    for (const DType dtype :
         {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBfloat16, DType::kInt8,
          DType::kUint8, DType::kInt16, DType::kInt32, DType::kInt64, DType::kUint64}) {
      for (const Reduction reduction : {Reduction::kSum, Reduction::kMean, Reduction::kMin,
                                        Reduction::kMax, Reduction::kProduct}) {
        const Recipe recipe = {kind, reduction, dtype, 101};
        if (recipe.reduces() || reduction == Reduction::kSum) RunIfSupported(side, recipe);
      }
    }
  }
}

void CollectivesTakeAnySizeAndRootAndWorkInPlace(Side& side) {
  for (const Kind kind : kKinds) {
    for (const int count : {1, 1000, static_cast<int>(side.large() / 32 + 1)}) {
      RunIfSupported(side, {.kind = kind, .count = count, .root = 1});
    }
  }
  for (const Kind kind : {Kind::kBroadcast, Kind::kAllReduce, Kind::kReduce}) {
    RunIfSupported(side, {.kind = kind, .in_place = true});
  }
}

void CollectivesAndTransfersStartInAnyOrder(Side& side) {
  const Recipe recipe = AnySupported(side);
  std::vector<Call> calls;
  for (int i = 0; i < 8; ++i) calls.emplace_back(side, recipe).FillInput();
  if (side.is_b()) std::ranges::reverse(calls);
  for (int i = 0; i < 4; ++i) calls[i].Start();
  std::vector<Transfer> transfers = StartBothWays(side, 2, kMiB);
  for (Transfer& transfer : transfers) transfer.Finish();
  for (int i = 4; i < 8; ++i) calls[i].Start();
  for (Call& call : calls) call.Check();
}

void CollectivesWaitForTheirInputToBeReady(Side& side) {
  Call call(side, AnySupported(side));
  if (side.is_b()) return call.Run();
  TestDevices& devices = *side.host().test_devices();
  devices.Hold(call.collective().input);
  call.Start();
  side.Require(!call.outcome().WaitFor(4 * kSettle),
               "a collective ended before its input's `ready_event`");
  call.FillInput();
  devices.LetGo(call.collective().input);
  call.Check();
}

void CollectiveThatIsCancelledFailsOnEachRankAndSparesTheTeam(Side& side) {
  const Recipe recipe = AnySupported(side);
  for (const Role first : kRoles) {
    Call call(side, recipe);
    if (!side.is(first)) side.Meet();
    call.Start();
    if (side.is(first))
      side.transport().collectives()->Cancel(side.end().peer, call.collective().id);
    side.AwaitError(call.outcome(), "for a collective that was cancelled");
    if (side.is(first)) side.Meet();
    Call(side, recipe).Run();
  }
}

void CollectiveThatIsPendingFailsBeforeLeaveIsDone(Side& side) {
  Call call(side, AnySupported(side));
  if (side.is_b()) return;
  call.Start();
  side.Require(!call.outcome().WaitFor(kSettle), "a collective ended that only one rank started");
  side.AwaitOk(side.host().Leave(side.end().peer));
  side.Require(call.outcome().fired(), "Leave was done before a collective");
  side.AwaitError(call.outcome(), "for a collective that only one rank started");
}

void CollectiveFailsWhenARankIsKilled(Side& side) {
  Call call(side, AnySupported(side));
  if (side.is_a()) call.Start();
  side.KillB();
  side.Disconnect();
  side.Require(call.outcome().fired(), "Disconnect and Leave were done before a collective");
  side.AwaitError(call.outcome(), "for a collective that only one rank started");
}

}  // namespace

std::vector<Case> CollectiveCases() {
  return {
      WEFT_CASE(CollectivesGiveTheRightResultForEveryTypeAndReduction, Case::kTeam),
      WEFT_CASE(CollectivesTakeAnySizeAndRootAndWorkInPlace, Case::kTeam),
      WEFT_CASE(CollectivesAndTransfersStartInAnyOrder, Case::kTeam),
      WEFT_CASE(CollectivesWaitForTheirInputToBeReady, Case::kTeam),
      WEFT_CASE(CollectiveThatIsCancelledFailsOnEachRankAndSparesTheTeam, Case::kTeam),
      WEFT_CASE(CollectiveThatIsPendingFailsBeforeLeaveIsDone, Case::kTeam),
      WEFT_CASE(CollectiveFailsWhenARankIsKilled, Case::kTeam | Case::kProcesses),
  };
}

}  // namespace weft::conformance
