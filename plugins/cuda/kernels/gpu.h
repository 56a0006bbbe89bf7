// The operations from which the operators' kernels are made. Each checks the shapes, allocates its
// result and queues the work.

#ifndef PLUGINS_CUDA_KERNELS_GPU_H_
#define PLUGINS_CUDA_KERNELS_GPU_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "core/executor/kernel.h"
#include "core/tensor/tensor.h"
#include "plugins/cuda/device/cuda_device.h"
#include "plugins/cuda/device_code/catalog.h"
#include "plugins/cuda/kernels/view.h"

namespace weft::cuda {

// A handle, cheap to copy. The tensors that it is given must be on its device, and must have types
// that the operation takes.
class Gpu {
 public:
  explicit Gpu(std::shared_ptr<CudaDevice> device) : device_(std::move(device)) {}

  CudaDevice& device() const { return *device_; }

  absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape) const {
    return Tensor::Allocate(dtype, std::move(shape), *device_);
  }

  // These do nothing if there is nothing to do.
  template <typename Kernel>
  absl::Status ForElements(int64_t count, const Kernel& kernel) const {
    if (count == 0) return absl::OkStatus();
    return device_->compute().Launch(kernel, Geometry::ForElements(count));
  }
  template <typename Kernel>
  absl::Status ForRows(const Kernel& kernel) const {
    const Rows& rows = kernel.rows;
    if (rows.count == 0) return absl::OkStatus();
    return device_->compute().Launch(kernel,
                                     Geometry::ForRows(rows.count, rows.length, rows.inner));
  }

  absl::StatusOr<Tensor> Upload(std::span<const int64_t> values) const;
  // A scalar, from a host tensor that has one element.
  absl::StatusOr<Tensor> UploadScalar(const Tensor& value) const;

  // The two have one shape.
  absl::Status Copy(const View& from, const View& to) const;
  // A row-major copy.
  absl::StatusOr<Tensor> Densify(const View& view) const;

  absl::StatusOr<Tensor> Cast(const Tensor& x, DType dtype) const;
  absl::StatusOr<Tensor> Binary(BinaryOp op, const Tensor& a, const Tensor& b) const;

  struct Epilogue {
    Tensor bias;  // May be null.
    float beta = 1;
    UnaryOp activation = UnaryOp::kIdentity;
    Tensor addend;  // May be null.
  };
  // activation(x + beta * bias) + addend. It may overwrite `x`.
  absl::StatusOr<Tensor> Finish(Tensor x, const Epilogue& epilogue) const;

  struct SoftmaxOptions {
    int64_t axis = -1;
    int64_t opset = 0;
    bool logarithm = false;
    bool zero_nans = false;
  };
  // `out` has the shape of `x`, and may be `x`.
  absl::Status Softmax(const Tensor& x, const SoftmaxOptions& options, const Tensor& out) const;

  // alpha times NumPy's matmul. The device's cuBLAS must have been started.
  absl::StatusOr<Tensor> Product(float alpha, View a, View b) const;

 private:
  std::shared_ptr<CudaDevice> device_;
};

// Empty for a type that no kernel computes on.
std::optional<Scalar> ScalarOf(DType dtype);

// For a null tensor, an operand that is left out.
inline Region RegionOf(const Tensor& tensor) {
  return {const_cast<std::byte*>(tensor.data()), static_cast<int64_t>(tensor.byte_size())};
}

// Sets output 0, or passes the error on.
absl::Status SetResult(KernelContext& context, absl::StatusOr<Tensor> result);

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_KERNELS_GPU_H_
