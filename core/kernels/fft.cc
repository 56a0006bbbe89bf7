#include "core/kernels/fft.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <utility>

namespace weft::kernels {
namespace {

using Complex = Fft::Complex;

// The standard operator calls a library function, to tell infinities from NaNs.
Complex Multiply(Complex a, Complex b) {
  return {(a.real() * b.real()) - (a.imag() * b.imag()),
          (a.real() * b.imag()) + (a.imag() * b.real())};
}

// exp(-i * pi * numerator / denominator).
Complex HalfTurns(int64_t numerator, int64_t denominator) {
  return std::polar(
      1.0, -std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

}  // namespace

Fft::Fft(int64_t length) {
  const auto n = static_cast<uint64_t>(length);
  size_ = static_cast<int64_t>(std::has_single_bit(n) ? n : std::bit_ceil((2 * n) - 1));
  twiddles_.resize(size_);
  for (int64_t half = 1; half < size_; half *= 2) {
    for (int64_t k = 0; k < half; ++k) twiddles_[half + k] = HalfTurns(k, half);
  }
  if (size_ == length) return;

  filter_.resize(size_);
  // k * k is kept modulo a whole turn, so that the angle stays accurate.
  for (int64_t k = 0, square = 0; k < length; square = (square + (2 * k) + 1) % (2 * length), ++k) {
    chirp_.push_back(HalfTurns(square, length));
    filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / static_cast<double>(size_);
  }
  ForwardPowerOfTwo(filter_);
}

void Fft::Forward(std::span<Complex> buffer) const {
  if (chirp_.empty()) return ForwardPowerOfTwo(buffer);
  for (size_t k = 0; k < chirp_.size(); ++k) buffer[k] = Multiply(buffer[k], chirp_[k]);
  std::ranges::fill(buffer.subspan(chirp_.size()), 0);
  ForwardPowerOfTwo(buffer);
  // The inverse transform is the forward one between two conjugations.
  for (int64_t k = 0; k < size_; ++k) buffer[k] = std::conj(Multiply(buffer[k], filter_[k]));
  ForwardPowerOfTwo(buffer);
  for (size_t k = 0; k < chirp_.size(); ++k) buffer[k] = Multiply(std::conj(buffer[k]), chirp_[k]);
}

void Fft::ForwardPowerOfTwo(std::span<Complex> x) const {
  for (int64_t i = 1, reversed = 0; i < size_; ++i) {
    int64_t bit = size_ / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed |= bit;
    if (i < reversed) std::swap(x[i], x[reversed]);
  }
  for (int64_t half = 1; half < size_; half *= 2) {
    for (int64_t start = 0; start < size_; start += 2 * half) {
      for (int64_t k = 0; k < half; ++k) {
        const Complex odd = Multiply(x[start + half + k], twiddles_[half + k]);
        x[start + half + k] = x[start + k] - odd;
        x[start + k] += odd;
      }
    }
  }
}

}  // namespace weft::kernels
