#include "core/comm/collectives/combine.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

namespace weft::comm {
namespace {

struct Job {
  std::span<const std::byte* const> sources;
  int64_t count;
  std::byte* out;
};

// A format says how elements are stored, and in which type they are combined.
template <typename S, typename W = S>
struct Plain {
  using Stored = S;
  using Wide = W;
  static Wide Widen(Stored value) { return value; }
  static Stored Narrow(Wide value) { return static_cast<Stored>(value); }
};

// Any byte but 0 is true.
struct Bool : Plain<uint8_t> {
  static uint8_t Widen(uint8_t value) { return value != 0 ? 1 : 0; }
};

// Drops the low `kBits` bits, rounding to the nearest and ties to even.
template <int kBits>
uint32_t RoundOff(uint32_t bits) {
  return (bits + (1U << (kBits - 1)) - 1 + ((bits >> kBits) & 1)) >> kBits;
}

constexpr uint32_t kFloatMagnitude = 0x7fffffff;
constexpr uint32_t kFloatInfinity = 0x7f800000;

struct Bfloat16 : Plain<uint16_t, float> {
  static float Widen(uint16_t value) { return std::bit_cast<float>(uint32_t{value} << 16); }
  static uint16_t Narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits & kFloatMagnitude) > kFloatInfinity ? 0x7fc0 : RoundOff<16>(bits);
  }
};

// No step makes a subnormal float, so a thread that flushes those to zero gets the same bits.
struct Float16 : Plain<uint16_t, float> {
  static constexpr uint32_t kInfinity = 0x7c00;
  static constexpr uint32_t kLeastNormal = 0x0400;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static float Widen(uint16_t value) {
    const int32_t magnitude = value & 0x7fff;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= kInfinity ? 2 * kRebias : kRebias);
    return std::bit_cast<float>((magnitude < kLeastNormal ? subnormal : normal) | (value & 0x8000U)
                                                                                      << 16);
  }

  static uint16_t Narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & kFloatMagnitude;
    // The last place of 0.5 is worth that of a subnormal, so the addition does the rounding.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                               std::bit_cast<uint32_t>(0.5F);
    const uint32_t normal = std::min(RoundOff<13>(magnitude - kRebias), kInfinity);
    const uint32_t number = magnitude < kRebias + (kLeastNormal << 13) ? subnormal : normal;
    return (magnitude > kFloatInfinity ? 0x7e00 : number) | (bits >> 16 & 0x8000);
  }
};

struct Sum {
  template <typename T>
  static T Of(T a, T b) {
    return a + b;
  }
};

struct Mean : Sum {};

struct Product {
  template <typename T>
  static T Of(T a, T b) {
    // Narrow unsigned types would be promoted to int, whose overflow is undefined.
    return static_cast<std::common_type_t<T, unsigned>>(a) * b;
  }
};

// In these two, a NaN on either side wins.
struct Min {
  template <typename T>
  static T Of(T a, T b) {
    return a <= b || __builtin_isnan(static_cast<double>(a)) ? a : b;
  }
};

struct Max {
  template <typename T>
  static T Of(T a, T b) {
    return a >= b || __builtin_isnan(static_cast<double>(a)) ? a : b;
  }
};

// Combines `count` elements from number `first`, at most kMost, so that memory is read once and
// written once.
template <typename Format, typename Operation, int64_t kMost>
[[gnu::always_inline]] inline void FoldBlock(const Job& job, int64_t first, int64_t count) {
  // The processor's own prefetching stops at each small page, which shared memory is made of.
  constexpr size_t kAhead = 1536;
  using Stored = Format::Stored;
  using Wide = Format::Wide;
  const auto ranks = static_cast<int>(job.sources.size());
  const auto source = [&](int rank) {
    const std::byte* bytes = job.sources[rank] + (first * sizeof(Stored));
    if ((job.count - first - count) * sizeof(Stored) >= kAhead) {
      for (size_t i = 0; i < kMost * sizeof(Stored); i += 64)
        __builtin_prefetch(bytes + kAhead + i);
    }
    return reinterpret_cast<const Stored*>(bytes);
  };
  Wide total[kMost];
  const Stored* a = source(0);
  const Stored* b = source(1);
  for (int64_t i = 0; i < count; ++i) {
    total[i] = Operation::Of(Format::Widen(a[i]), Format::Widen(b[i]));
  }
  for (int rank = 2; rank < ranks; ++rank) {
    b = source(rank);
    for (int64_t i = 0; i < count; ++i) total[i] = Operation::Of(total[i], Format::Widen(b[i]));
  }
  Stored* out = reinterpret_cast<Stored*>(job.out) + first;
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<Operation, Mean>) total[i] /= static_cast<Wide>(ranks);
    out[i] = Format::Narrow(total[i]);
  }
}

// A block is small, so that the arithmetic overlaps the wait for memory.
template <typename Format, typename Operation>
void Fold(const Job& job) {
  constexpr int64_t kBlock = 128 / sizeof(typename Format::Stored);
  int64_t first = 0;
  for (; job.count - first >= kBlock; first += kBlock) {
    FoldBlock<Format, Operation, kBlock>(job, first, kBlock);
  }
  if (first < job.count) FoldBlock<Format, Operation, kBlock>(job, first, job.count - first);
}

template <typename Format, typename Wrapping = Format, typename Exact = Format>
void FoldAs(Reduction reduction, const Job& job) {
  switch (reduction) {
    case Reduction::kSum:
      return Fold<Wrapping, Sum>(job);
    case Reduction::kMean:
      return Fold<Exact, Mean>(job);
    case Reduction::kMin:
      return Fold<Format, Min>(job);
    case Reduction::kMax:
      return Fold<Format, Max>(job);
    case Reduction::kProduct:
      return Fold<Wrapping, Product>(job);
  }
}

template <typename T>
void FoldIntegers(Reduction reduction, const Job& job) {
  using Exact = std::conditional_t<sizeof(T) < 8, int64_t, __int128>;
  FoldAs<Plain<T>, Plain<std::make_unsigned_t<T>>, Plain<T, Exact>>(reduction, job);
}

}  // namespace

void Combine(Reduction reduction, DType dtype, std::span<const std::byte* const> sources,
             int64_t count, std::byte* out) {
  if (sources.size() == 1) {
    if (count > 0 && out != sources[0]) std::memcpy(out, sources[0], count * SizeOf(dtype));
    return;
  }
  const Job job{sources, count, out};
  switch (dtype) {
    case DType::kFloat16:
      return FoldAs<Float16>(reduction, job);
    case DType::kBfloat16:
      return FoldAs<Bfloat16>(reduction, job);
    case DType::kFloat32:
      return FoldAs<Plain<float>>(reduction, job);
    case DType::kFloat64:
      return FoldAs<Plain<double>>(reduction, job);
    case DType::kInt8:
      return FoldIntegers<int8_t>(reduction, job);
    case DType::kInt16:
      return FoldIntegers<int16_t>(reduction, job);
    case DType::kInt32:
      return FoldIntegers<int32_t>(reduction, job);
    case DType::kInt64:
      return FoldIntegers<int64_t>(reduction, job);
    case DType::kUint8:
      return FoldIntegers<uint8_t>(reduction, job);
    case DType::kUint16:
      return FoldIntegers<uint16_t>(reduction, job);
    case DType::kUint32:
      return FoldIntegers<uint32_t>(reduction, job);
    case DType::kUint64:
      return FoldIntegers<uint64_t>(reduction, job);
    case DType::kBool:
      if (reduction == Reduction::kSum || reduction == Reduction::kMax) return Fold<Bool, Max>(job);
      return Fold<Bool, Min>(job);
    case DType::kUnknown:
      break;
  }
}

}  // namespace weft::comm
