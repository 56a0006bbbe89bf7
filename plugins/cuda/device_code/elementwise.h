// Kernels that compute each element of a dense output from the matching elements of their inputs.
// The output may be an input that has its shape.

#ifndef PLUGINS_CUDA_DEVICE_CODE_ELEMENTWISE_H_
#define PLUGINS_CUDA_DEVICE_CODE_ELEMENTWISE_H_

#include <cstdint>

#include "plugins/cuda/device_code/memory.h"
#include "plugins/cuda/device_code/scalar_math.h"

namespace weft::cuda {

struct UnaryKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithNumber(type, [&]<typename T>(T) {
      threads.ForEach(count, [&](int64_t i) { out.at<T>(i) = Apply(op, x.at<T>(i), slope); });
    });
  }

  UnaryOp op;
  Scalar type;
  float slope;
  int64_t count;
  Region x, out;
};

struct BinaryKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithNumber(type, [&]<typename T>(T) {
      threads.ForEach(layout.count, [&](int64_t i) {
        const auto at = layout.Locate(i);
        out.at<T>(i) = Apply(op, a.at<T>(at.of[0]), b.at<T>(at.of[1]));
      });
    });
  }

  BinaryOp op;
  Scalar type;
  Layout<2> layout;
  Region a, b, out;
};

struct PredicateKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEach(layout.count, [&](int64_t i) {
      const auto at = layout.Locate(i);
      if (type == Scalar::kBool) {
        out.at<bool>(i) = Holds(predicate, a.flag(at.of[0]), b.flag(at.of[1]));
        return;
      }
      WithNumber(type, [&]<typename T>(T) {
        out.at<bool>(i) = Holds(predicate, a.at<T>(at.of[0]), b.at<T>(at.of[1]));
      });
    });
  }

  Predicate predicate;
  Scalar type;
  Layout<2> layout;
  Region a, b, out;
};

struct SelectKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithWord(width, [&]<typename T>(T) {
      threads.ForEach(layout.count, [&](int64_t i) {
        const auto at = layout.Locate(i);
        out.at<T>(i) = condition.flag(at.of[0]) ? a.at<T>(at.of[1]) : b.at<T>(at.of[2]);
      });
    });
  }

  int width;
  Layout<3> layout;
  Region condition, a, b, out;
};

struct CastKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEach(count, [&](int64_t i) {
      if (from == Scalar::kBool) return Store(i, x.flag(i));
      if (from == Scalar::kUint8) return Store(i, x.at<uint8_t>(i));
      if (from == Scalar::kFloat64) return Store(i, x.at<double>(i));
      WithNumber(from, [&]<typename T>(T) { Store(i, x.at<T>(i)); });
    });
  }

  template <typename From>
  WEFT_DEVICE void Store(int64_t i, From value) const {
    const auto store = [&]<typename T>(T) { out.at<T>(i) = Convert<T>(value); };
    if (to == Scalar::kBool) return store(bool{});
    if (to == Scalar::kUint8) return store(uint8_t{});
    if (to == Scalar::kFloat64) return store(double{});
    WithNumber(to, store);
  }

  Scalar from, to;
  int64_t count;
  Region x, out;
};

// out = activation(x + beta * bias) + addend, on float32. The bias and the addend are optional.
struct EpilogueKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEach(layout.count, [&](int64_t i) {
      const auto at = layout.Locate(i);
      float value = x.at<float>(at.of[0]);
      if (bias.is_present()) value += beta * bias.at<float>(at.of[1]);
      value = Apply(activation, value, 0.0f);
      if (addend.is_present()) value += addend.at<float>(at.of[2]);
      out.at<float>(i) = value;
    });
  }

  UnaryOp activation;
  float beta;
  Layout<3> layout;
  Region x, bias, addend, out;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_ELEMENTWISE_H_
