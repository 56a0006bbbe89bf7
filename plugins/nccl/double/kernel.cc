#include "plugins/nccl/double/kernel.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <type_traits>

#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/misuse.h"

namespace weft::nccl_double {
namespace {

using Kind = Operation::Kind;
using Bytes = std::span<std::byte>;

template <typename Visitor>
void VisitType(ncclDataType_t type, Visitor visit) {
  switch (type) {
    case ncclInt8:
      return visit(int8_t{});
    case ncclUint8:
      return visit(uint8_t{});
    case ncclInt32:
      return visit(int32_t{});
    case ncclUint32:
      return visit(uint32_t{});
    case ncclInt64:
      return visit(int64_t{});
    case ncclUint64:
      return visit(uint64_t{});
    case ncclFloat16:
      return visit(_Float16{});
    case ncclBfloat16:
      return visit(__bf16{});
    case ncclFloat32:
      return visit(float{});
    case ncclFloat64:
      return visit(double{});
    default:
      Require(false, "an element type is unknown");
  }
}

size_t ShareSize(const Operation& operation) {
  size_t element = 0;
  VisitType(operation.type, [&](auto zero) { element = sizeof zero; });
  return operation.count * element;
}

template <typename T>
T Combine(ncclRedOp_t reduction, T a, T b) {
  // Integers wrap round.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (reduction == ncclMin) return b < a || a != a ? b : a;
  if (reduction == ncclMax) return b > a || a != a ? b : a;
  const auto x = static_cast<Wide>(a);
  const auto y = static_cast<Wide>(b);
  return static_cast<T>(reduction == ncclProd ? x * y : x + y);
}

// `shares` holds one for each rank.
void Reduce(const Operation& operation, Bytes shares, Bytes output, int ranks) {
  VisitType(operation.type, [&]<typename T>(T) {
    for (size_t offset = 0; offset < output.size(); offset += sizeof(T)) {
      T result{};
      for (int rank = 0; rank < ranks; ++rank) {
        T value;
        std::memcpy(&value, &shares[rank * output.size() + offset], sizeof value);
        result = rank == 0 ? value : Combine(operation.reduction, result, value);
      }
      if (operation.reduction == ncclAvg) result = static_cast<T>(result / static_cast<T>(ranks));
      std::memcpy(&output[offset], &result, sizeof result);
    }
  });
}

Bytes Reveal(const void* data, size_t size) {
  return size == 0 ? Bytes() : Bytes(cuda_double::Reveal(data, size), size);
}

Bytes InputOf(const Operation& operation, const Fabric& fabric) {
  return Reveal(operation.input, operation.InputSize(fabric.rank(), fabric.ranks()));
}

Bytes OutputOf(const Operation& operation, const Fabric& fabric) {
  return Reveal(operation.output, operation.OutputSize(fabric.rank(), fabric.ranks()));
}

// Every rank sends every rank a share, empty if need be, so that none ends before all have begun.
void RunCollective(Fabric& fabric, const Operation& operation) {
  const size_t size = ShareSize(operation);
  const Signature signature = {size, static_cast<int32_t>(operation.kind), operation.type,
                               operation.reduction, operation.rank};
  const bool broadcast = operation.kind == Kind::kBroadcast;
  const Bytes input = InputOf(operation, fabric);
  std::vector<std::byte> shares(broadcast ? size : size * fabric.ranks());
  std::vector<Parcel> sends;
  std::vector<Parcel> receives;
  for (int rank = 0; rank < fabric.ranks(); ++rank) {
    const bool scatter = operation.kind == Kind::kReduceScatter;
    sends.push_back({rank, signature, scatter ? input.subspan(rank * size, size) : input});
    receives.push_back({rank, signature,
                        !broadcast               ? Bytes(shares).subspan(rank * size, size)
                        : rank == operation.rank ? Bytes(shares)
                                                 : Bytes()});
  }
  if (!fabric.Exchange(Fabric::kCollectives, sends, receives)) return;
  const Bytes output = OutputOf(operation, fabric);
  if (broadcast || operation.kind == Kind::kAllGather) {
    std::ranges::copy(shares, output.begin());
  } else {
    Reduce(operation, shares, output, fabric.ranks());
  }
}

}  // namespace

size_t Operation::InputSize(int me, int ranks) const {
  if (kind == Kind::kRecv || (kind == Kind::kBroadcast && me != rank)) return 0;
  return ShareSize(*this) * (kind == Kind::kReduceScatter ? ranks : 1);
}

size_t Operation::OutputSize(int me, int ranks) const {
  if (kind == Kind::kSend || (kind == Kind::kReduce && me != rank)) return 0;
  return ShareSize(*this) * (kind == Kind::kAllGather ? ranks : 1);
}

void RunKernel(Fabric& fabric, const Controls& controls, const std::vector<Operation>& group) {
  constexpr std::chrono::milliseconds kMoment(2);
  while (controls.stalled && !fabric.aborted()) std::this_thread::sleep_for(kMoment);

  std::vector<Parcel> sends;
  std::vector<Parcel> receives;
  for (const Operation& operation : group) {
    const Signature signature = {.size = ShareSize(operation), .type = operation.type};
    if (operation.kind == Kind::kSend) {
      sends.push_back({operation.rank, signature, InputOf(operation, fabric)});
    } else if (operation.kind == Kind::kRecv) {
      receives.push_back({operation.rank, signature, OutputOf(operation, fabric)});
    } else {
      RunCollective(fabric, operation);
    }
  }
  const bool finished = fabric.Exchange(Fabric::kTransfers, sends, receives);
  if (finished && !controls.corrupts) return;
  std::this_thread::sleep_for(kMoment);
  for (const Operation& operation : group) Scribble(OutputOf(operation, fabric));
}

}  // namespace weft::nccl_double
