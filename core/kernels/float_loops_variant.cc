// Built once for each instruction set; WEFT_LOOPS names the table that a build defines.
//
// The linker keeps one copy of each inline function, whatever it was built for. So each build
// renames Eigen's namespace, everything here has internal linkage, and the loops are flattened so
// that no call to an inline function of the standard library remains.

// Eigen's "fast" square root is not correctly rounded.
#define EIGEN_FAST_MATH 0

#include <Eigen/Core>
#include <cstdint>
#include <cstring>
#include <unsupported/Eigen/SpecialFunctions>

#include "core/kernels/float_loops.h"

// Vector types lose their attributes as arguments of Eigen's templates, which is harmless.
#pragma GCC diagnostic ignored "-Wignored-attributes"

namespace weft::kernels {
namespace {

// Eigen's packet layer, since its array expressions finish a row with scalar code that rounds
// differently.
namespace ei = Eigen::internal;
using Packet = ei::packet_traits<float>::type;
constexpr int kLanes = ei::packet_traits<float>::size;
constexpr float kInfinity = __builtin_inff();

Packet Splat(float value) { return ei::pset1<Packet>(value); }
Packet Load(const float* from) { return ei::ploadu<Packet>(from); }

// Reads `count` < kLanes elements. The other lanes hold `filler`.
Packet LoadPart(const float* from, int64_t count, float filler) {
#ifdef __AVX512F__
  return _mm512_mask_loadu_ps(Splat(filler), (1u << count) - 1, from);
#else
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : filler;
  return Load(lanes);
#endif
}

void StorePart(float* to, Packet packet, int64_t count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, (1u << count) - 1, packet);
#else
  float lanes[kLanes];
  ei::pstoreu(lanes, packet);
  std::memcpy(to, lanes, count * sizeof(float));
#endif
}

Packet Add(Packet a, Packet b) { return ei::padd(a, b); }
Packet Subtract(Packet a, Packet b) { return ei::psub(a, b); }
Packet Multiply(Packet a, Packet b) { return ei::pmul(a, b); }
Packet Divide(Packet a, Packet b) { return ei::pdiv(a, b); }
Packet Min(Packet a, Packet b) { return ei::pmin<Eigen::PropagateNaN>(a, b); }
Packet Max(Packet a, Packet b) { return ei::pmax<Eigen::PropagateNaN>(a, b); }
Packet Negate(Packet x) { return ei::pnegate(x); }
Packet Abs(Packet x) { return ei::pabs(x); }
Packet Square(Packet x) { return Multiply(x, x); }
Packet Cube(Packet x) { return Multiply(Square(x), x); }
Packet Sqrt(Packet x) { return ei::psqrt(x); }
Packet Reciprocal(Packet x) { return Divide(Splat(1), x); }
Packet Floor(Packet x) { return ei::pfloor(x); }
Packet Ceil(Packet x) { return ei::pceil(x); }
Packet Round(Packet x) { return ei::print(x); }
Packet Exp(Packet x) { return ei::pexp(x); }
Packet Log(Packet x) { return ei::plog(x); }
Packet Erf(Packet x) { return ei::generic_fast_erf<float>::run(x); }
Packet Tanh(Packet x) { return ei::ptanh(x); }
Packet Sigmoid(Packet x) { return ei::scalar_logistic_op<float>().packetOp(x); }
Packet Sin(Packet x) { return ei::psin(x); }
Packet Cos(Packet x) { return ei::pcos(x); }
// Like std::max, pmax returns its first argument if that is a NaN.
Packet Relu(Packet x) { return ei::pmax(x, Splat(0)); }
Packet LeakyRelu(Packet x, Packet slope) {
  return ei::pselect(ei::pcmp_lt(x, Splat(0)), Multiply(x, slope), x);
}
Packet Clip(Packet x, Packet low, Packet high) { return Min(Max(x, low), high); }
Packet MultiplyAdd(Packet a, Packet b, Packet c) { return ei::pmadd(a, b, c); }
Packet HardSigmoid(Packet x, Packet slope, Packet offset) {
  return Clip(MultiplyAdd(x, slope, offset), Splat(0), Splat(1));
}
Packet HardSwish(Packet x) {
  return Multiply(x, Multiply(Clip(Add(x, Splat(3)), Splat(0), Splat(6)), Splat(1.0f / 6)));
}
Packet Selu(Packet x, Packet alpha, Packet gamma) {
  return Multiply(gamma, ei::pselect(ei::pcmp_lt(x, Splat(0)), Multiply(alpha, ei::pexpm1(x)), x));
}
Packet Softplus(Packet x) { return Add(Relu(x), ei::plog1p(Exp(Negate(Abs(x))))); }
Packet Mish(Packet x) { return Multiply(x, Tanh(Softplus(x))); }
Packet Swish(Packet x, Packet slope) { return Multiply(x, Sigmoid(Multiply(x, slope))); }

// Applies `kFunction` to the operands numbered `kIndex`.
template <auto kFunction, int... kIndex>
[[gnu::flatten]] void Map(const Operand* in, void* output, int64_t count) {
  constexpr int kArity = sizeof...(kIndex);
  // An operand that does not move is read from a packet of copies, so one loop serves every case.
  alignas(Packet) float copies[kArity][kLanes];
  const float* from[kArity] = {static_cast<const float*>(in[kIndex].data)...};
  const int64_t step[kArity] = {in[kIndex].step * kLanes...};
  const auto hold = [&](int k) {
    if (step[k] != 0) return;
    ei::pstore(copies[k], Splat(*from[k]));
    from[k] = copies[k];
  };
  (hold(kIndex), ...);
  auto* out = static_cast<float*>(output);
  for (; count >= kLanes; count -= kLanes, out += kLanes) {
    ei::pstoreu(out, kFunction(Load(from[kIndex])...));
    ((from[kIndex] += step[kIndex]), ...);
  }
  if (count > 0) StorePart(out, kFunction(LoadPart(from[kIndex], count, 1)...), count);
}

void IsNan(const Operand* in, void* output, int64_t count) {
  const auto* x = static_cast<const float*>(in[0].data);
  auto* __restrict out = static_cast<uint8_t*>(output);
  if (in[0].step == 0) {
    std::memset(out, __builtin_isnan(*x) != 0, count);
    return;
  }
  for (int64_t i = 0; i < count; ++i) out[i] = __builtin_isnan(x[i]) != 0;
}

bool Equal(float a, float b) { return a == b; }
bool Less(float a, float b) { return a < b; }
bool LessEqual(float a, float b) { return a <= b; }
bool Greater(float a, float b) { return a > b; }
bool GreaterEqual(float a, float b) { return a >= b; }

template <auto kHolds>
void Compare(const Operand* in, void* output, int64_t count) {
  const auto* a = static_cast<const float*>(in[0].data);
  const auto* b = static_cast<const float*>(in[1].data);
  const float first_a = *a;
  const float first_b = *b;
  auto* __restrict out = static_cast<uint8_t*>(output);
  if (in[0].step != 0 && in[1].step != 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = kHolds(a[i], b[i]);
  } else if (in[0].step != 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = kHolds(a[i], first_b);
  } else if (in[1].step != 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = kHolds(first_a, b[i]);
  } else {
    std::memset(out, kHolds(first_a, first_b), count);
  }
}

using Word [[gnu::may_alias]] = uint32_t;

void FromFloat16(const Operand* in, void* output, int64_t count) {
  const auto* x = static_cast<const _Float16*>(in[0].data);
  auto* out = static_cast<float*>(output);
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(x + i));
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
  }
#endif
  for (; i < count; ++i) out[i] = static_cast<float>(x[i]);
}

void ToFloat16(const Operand* in, void* output, int64_t count) {
  const auto* x = static_cast<const float*>(in[0].data);
  auto* out = static_cast<_Float16*>(output);
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
#endif
  for (; i < count; ++i) out[i] = static_cast<_Float16>(x[i]);
}

void FromBfloat16(const Operand* in, void* output, int64_t count) {
  const auto* x = static_cast<const uint16_t*>(in[0].data);
  auto* __restrict out = static_cast<Word*>(output);
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<uint32_t>(x[i]) << 16;
}

void ToBfloat16(const Operand* in, void* output, int64_t count) {
  const auto* x = static_cast<const Word*>(in[0].data);
  auto* __restrict out = static_cast<uint16_t*>(output);
  for (int64_t i = 0; i < count; ++i) {
    // Rounding could turn a NaN into an infinity.
    const bool is_nan = (x[i] & 0x7fffffff) > 0x7f800000;
    out[i] = (is_nan ? x[i] | 0x400000 : x[i] + 0x7fff + ((x[i] >> 16) & 1)) >> 16;
  }
}

template <int kStepA, int kStepB>
void SelectWords(const uint8_t* condition, const Word* a, const Word* b, Word* out, int64_t count) {
  const uint32_t first_a = *a;
  const uint32_t first_b = *b;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t mask = -static_cast<uint32_t>(condition[i] != 0);
    out[i] = ((kStepA ? a[i] : first_a) & mask) | ((kStepB ? b[i] : first_b) & ~mask);
  }
}

void Select(const Operand* in, void* output, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(in[0].data);
  const auto* a = static_cast<const Word*>(in[1].data);
  const auto* b = static_cast<const Word*>(in[2].data);
  auto* out = static_cast<Word*>(output);
  if (in[0].step == 0) {
    const Operand chosen = in[*condition != 0 ? 1 : 2];
    const auto* from = static_cast<const Word*>(chosen.data);
    for (int64_t i = 0; i < count; ++i) out[i] = from[i * chosen.step];
  } else if (in[1].step != 0) {
    (in[2].step != 0 ? SelectWords<1, 1> : SelectWords<1, 0>)(condition, a, b, out, count);
  } else {
    (in[2].step != 0 ? SelectWords<0, 1> : SelectWords<0, 0>)(condition, a, b, out, count);
  }
}

// Leaves a partial result in each lane. Four chains hide the latency of the operation.
template <auto kFunction>
Packet FoldLanes(const float* in, int64_t count, float identity) {
  Packet chains[4] = {Splat(identity), Splat(identity), Splat(identity), Splat(identity)};
  for (; count >= 4 * kLanes; count -= 4 * kLanes, in += 4 * kLanes) {
    for (int k = 0; k < 4; ++k) chains[k] = kFunction(chains[k], Load(in + (k * kLanes)));
  }
  Packet result = kFunction(kFunction(chains[0], chains[1]), kFunction(chains[2], chains[3]));
  for (; count >= kLanes; count -= kLanes, in += kLanes) result = kFunction(result, Load(in));
  return count > 0 ? kFunction(result, LoadPart(in, count, identity)) : result;
}

// Blocks are totalled in double precision, so that the error does not grow with the row's length.
[[gnu::flatten]] void FoldSum(const void* input, int64_t count, void* out) {
  constexpr int64_t kBlock = 4096;
  const auto* in = static_cast<const float*>(input);
  double total = 0;
  for (int64_t i = 0; i < count; i += kBlock) {
    total += ei::predux(FoldLanes<Add>(in + i, count - i < kBlock ? count - i : kBlock, 0));
  }
  *static_cast<float*>(out) = static_cast<float>(total);
}

[[gnu::flatten]] void FoldProduct(const void* in, int64_t count, void* out) {
  const Packet lanes = FoldLanes<Multiply>(static_cast<const float*>(in), count, 1);
  *static_cast<float*>(out) = ei::predux_mul(lanes);
}

[[gnu::flatten]] void FoldMin(const void* in, int64_t count, void* out) {
  const Packet lanes = FoldLanes<Min>(static_cast<const float*>(in), count, kInfinity);
  *static_cast<float*>(out) = ei::predux_min<Eigen::PropagateNaN>(lanes);
}

[[gnu::flatten]] void FoldMax(const void* in, int64_t count, void* out) {
  const Packet lanes = FoldLanes<Max>(static_cast<const float*>(in), count, -kInfinity);
  *static_cast<float*>(out) = ei::predux_max<Eigen::PropagateNaN>(lanes);
}

[[gnu::flatten]] void Transpose(const void* input, int64_t in_stride, void* output,
                                int64_t out_stride, int64_t rows, int64_t columns) {
  const auto* in = static_cast<const float*>(input);
  auto* out = static_cast<float*>(output);
  const int64_t whole_rows = rows - (rows % kLanes);
  const int64_t whole_columns = columns - (columns % kLanes);
  for (int64_t r = 0; r < whole_rows; r += kLanes) {
    for (int64_t c = 0; c < whole_columns; c += kLanes) {
      ei::PacketBlock<Packet, kLanes> tile;
      for (int k = 0; k < kLanes; ++k) tile.packet[k] = Load(in + ((c + k) * in_stride) + r);
      ei::ptranspose(tile);
      for (int k = 0; k < kLanes; ++k)
        ei::pstoreu(out + ((r + k) * out_stride) + c, tile.packet[k]);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      std::memcpy(out + (r * out_stride) + c, in + (c * in_stride) + r, sizeof(float));
    }
  }
}

}  // namespace

constinit const FloatLoops internal::WEFT_LOOPS = {
    .add = Map<Add, 0, 1>,
    .subtract = Map<Subtract, 0, 1>,
    .multiply = Map<Multiply, 0, 1>,
    .divide = Map<Divide, 0, 1>,
    .min = Map<Min, 0, 1>,
    .max = Map<Max, 0, 1>,
    .negate = Map<Negate, 0>,
    .abs = Map<Abs, 0>,
    .square = Map<Square, 0>,
    .cube = Map<Cube, 0>,
    .sqrt = Map<Sqrt, 0>,
    .reciprocal = Map<Reciprocal, 0>,
    .floor = Map<Floor, 0>,
    .ceil = Map<Ceil, 0>,
    .round = Map<Round, 0>,
    .exp = Map<Exp, 0>,
    .log = Map<Log, 0>,
    .erf = Map<Erf, 0>,
    .tanh = Map<Tanh, 0>,
    .sigmoid = Map<Sigmoid, 0>,
    .sin = Map<Sin, 0>,
    .cos = Map<Cos, 0>,
    .relu = Map<Relu, 0>,
    .softplus = Map<Softplus, 0>,
    .mish = Map<Mish, 0>,
    .hard_swish = Map<HardSwish, 0>,
    .multiply_add = Map<MultiplyAdd, 0, 1, 2>,
    .hard_sigmoid = Map<HardSigmoid, 0, 1, 2>,
    .selu = Map<Selu, 0, 1, 2>,
    .swish = Map<Swish, 0, 1>,
    .leaky_relu = Map<LeakyRelu, 0, 1>,
    .clip = Map<Clip, 0, 1, 2>,
    .is_nan = IsNan,
    .equal = Compare<Equal>,
    .less = Compare<Less>,
    .less_equal = Compare<LessEqual>,
    .greater = Compare<Greater>,
    .greater_equal = Compare<GreaterEqual>,
    .select = Select,
    .from_float16 = FromFloat16,
    .to_float16 = ToFloat16,
    .from_bfloat16 = FromBfloat16,
    .to_bfloat16 = ToBfloat16,
    .fold_sum = FoldSum,
    .fold_product = FoldProduct,
    .fold_min = FoldMin,
    .fold_max = FoldMax,
    .transpose = Transpose,
};

}  // namespace weft::kernels
