// The part of oneDNN that the kernels use, with statuses for errors and ParallelFor for threads.

#ifndef CORE_KERNELS_DNN_ONEDNN_H_
#define CORE_KERNELS_DNN_ONEDNN_H_

#include <oneapi/dnnl/dnnl.h>

#include <initializer_list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/kernels/dnn/activation.h"
#include "core/kernels/dnn/window.h"
#include "core/tensor/tensor.h"

namespace weft::dnn {

// The sizes of an array of floats, and how its elements lie in memory.
using Layout = std::shared_ptr<dnnl_memory_desc>;

absl::StatusOr<Layout> MakeLayout(std::span<const int64_t> dims, dnnl_format_tag_t format);
absl::StatusOr<Layout> RowMajorLayout(std::span<const int64_t> dims);
bool SameLayout(const Layout& a, const Layout& b);

// Weights, in whichever layout they are in now.
struct LaidOut {
  Layout layout;
  Tensor elements;
};

// A copy of `source` in another layout of the same sizes.
absl::StatusOr<LaidOut> Reorder(const LaidOut& source, Layout layout, Allocator& allocator);

// A window as oneDNN's convolutions take it.
struct Geometry {
  explicit Geometry(const Window& window);

  dnnl_dims_t strides = {};
  dnnl_dims_t gaps = {};
  dnnl_dims_t pads_begin = {};
  dnnl_dims_t pads_end = {};
};

// A step that a primitive applies to each result before it stores it.
struct PostOp {
  // Adds what the destination held; otherwise applies `activation`.
  bool accumulate = false;
  Activation activation = Activation::kNone;
};

// Machine code for one operation on fixed sizes and a fixed number of threads, which is
// MaxParallelThreads() at its creation. Cheap to copy; several threads may run it at once.
class Primitive {
 public:
  using Describe = absl::FunctionRef<dnnl_status_t(dnnl_primitive_desc_t*, dnnl_engine_t,
                                                   const_dnnl_primitive_attr_t)>;
  struct Argument {
    int role;          // DNNL_ARG_SRC, and so on.
    const void* data;  // Null if it is left out.
  };

  static absl::StatusOr<Primitive> Create(Describe describe,
                                          std::initializer_list<PostOp> post_ops = {});

  absl::Status Run(std::initializer_list<Argument> arguments, Allocator& scratch) const;

  const Layout& weights_layout() const { return weights_layout_; }

  // The layout that it takes the argument `role` in.
  absl::StatusOr<Layout> LayoutOf(int role) const;

  // Names the algorithm that oneDNN chose.
  std::string_view implementation() const;

 private:
  std::shared_ptr<dnnl_primitive_desc> description_;
  std::shared_ptr<dnnl_primitive> primitive_;
  Layout weights_layout_;
};

// The primitives that one kernel used last. Thread-safe.
class PrimitiveCache {
 public:
  // `key` must determine what `create` makes, but for the number of threads.
  absl::StatusOr<Primitive> Get(Shape key, absl::FunctionRef<absl::StatusOr<Primitive>()> create);

 private:
  static constexpr size_t kCapacity = 16;

  std::mutex mutex_;
  std::vector<std::pair<Shape, Primitive>> entries_;  // The latest first.
};

// One of its strides must be 1, unless one of its sizes is.
struct Matrix {
  const float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

// out = alpha * a * b. It needs no code made for its sizes, so it suits operands that change. It
// spreads itself with ParallelFor, and may be called inside one.
absl::Status MultiplyMatrices(float alpha, const Matrix& a, const Matrix& b, float* out,
                              int64_t out_row_stride);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_ONEDNN_H_
