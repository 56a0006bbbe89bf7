// How device code reaches memory. Everything in this folder but kernels.cu also compiles for the
// host, where tests run it with every access checked.

#ifndef PLUGINS_CUDA_DEVICE_CODE_MEMORY_H_
#define PLUGINS_CUDA_DEVICE_CODE_MEMORY_H_

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define WEFT_DEVICE __device__ __forceinline__
#else
#define WEFT_DEVICE inline
#endif

namespace weft::cuda {

// A tensor's bytes on the GPU. An operand that is left out has none.
struct Region {
  WEFT_DEVICE bool is_present() const { return data != nullptr; }

  template <typename T>
  WEFT_DEVICE T& at(int64_t index) const {
#ifdef __CUDACC__
    return static_cast<T*>(data)[index];
#else
    return *static_cast<T*>(HostAddress(index, sizeof(T)));
#endif
  }

  // A bool's byte comes from outside, and need not be 0 or 1.
  WEFT_DEVICE bool flag(int64_t index) const { return at<uint8_t>(index) != 0; }

  // Only a program that runs device code on the host defines this.
  void* HostAddress(int64_t index, size_t width) const;

  void* data = nullptr;
  int64_t bytes = 0;
};

// The element types that kernels compute on.
enum class Scalar : uint8_t { kFloat32, kInt32, kInt64, kBool, kUint8, kFloat64 };

// Calls `visit` with a value of the C++ type for `type`, which is one of the first three.
template <typename Visit>
WEFT_DEVICE void WithNumber(Scalar type, Visit visit) {
  if (type == Scalar::kFloat32) return visit(float{});
  if (type == Scalar::kInt32) return visit(int32_t{});
  visit(int64_t{});
}

// The most that a thread can move with one instruction.
struct alignas(16) Quad {
  uint32_t words[4];
};
inline constexpr int kWidestWord = sizeof(Quad);

// Calls `visit` with a value of a type of `width` bytes: 1, 2, 4, 8 or 16.
template <typename Visit>
WEFT_DEVICE void WithWord(int width, Visit visit) {
  if (width == 16) return visit(Quad{});
  if (width == 8) return visit(uint64_t{});
  if (width == 4) return visit(uint32_t{});
  if (width == 2) return visit(uint16_t{});
  visit(uint8_t{});
}

inline constexpr int kMaxAxes = 8;

// Where each of a few operands has the element that goes with each element of a row-major shape.
// Strides count elements, and may be zero or negative.
template <int kOperands>
struct Layout {
  struct Offsets {
    int64_t of[kOperands];
  };

  WEFT_DEVICE Offsets Locate(int64_t index) const {
    Offsets offsets = {};
    for (int axis = 0; axis < rank; ++axis) {
      // Division is slow on a GPU, and the outermost axis needs none.
      const int64_t outer = axis + 1 < rank ? index / dims[axis] : 0;
      const int64_t position = index - (outer * dims[axis]);
      for (int k = 0; k < kOperands; ++k) offsets.of[k] += position * strides[axis][k];
      index = outer;
    }
    return offsets;
  }

  int64_t count = 0;
  int rank = 0;
  int64_t dims[kMaxAxes] = {};  // Innermost first.
  int64_t strides[kMaxAxes][kOperands] = {};
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_MEMORY_H_
