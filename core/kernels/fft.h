#ifndef CORE_KERNELS_FFT_H_
#define CORE_KERNELS_FFT_H_

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::kernels {

// The discrete Fourier transform of any length n, in O(n log n) time. Thread-safe.
//
// A length that is not a power of two becomes a convolution of one that is (Bluestein's algorithm).
class Fft {
 public:
  using Complex = std::complex<double>;

  // `length` must be positive.
  explicit Fft(int64_t length);

  // The elements that a buffer needs, which is fewer than four times the length.
  int64_t buffer_size() const { return size_; }

  // Transforms the first `length` elements of `buffer` in place. The others are scratch.
  void Forward(std::span<Complex> buffer) const;

 private:
  void ForwardPowerOfTwo(std::span<Complex> x) const;

  int64_t size_;
  std::vector<Complex> twiddles_;  // Those of the stage that joins halves of size h start at h.
  std::vector<Complex> chirp_;     // Empty for a power of two.
  std::vector<Complex> filter_;    // The transform of the chirp's conjugate, divided by `size_`.
};

}  // namespace weft::kernels

#endif  // CORE_KERNELS_FFT_H_
