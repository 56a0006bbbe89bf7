#ifndef CORE_TENSOR_TENSOR_H_
#define CORE_TENSOR_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/dtype.h"
#include "core/tensor/shape.h"
#include "core/tensor/storage.h"

namespace weft {

// A dense, row-major array in this process's memory.
//
// Copying a Tensor shares its elements. Fill a tensor first and share it afterwards: once the
// library holds a copy, the elements must not change. A default-constructed Tensor is null.
class Tensor {
 public:
  Tensor() = default;

  // A view of `storage` from `offset` bytes in. The shape must pass ByteSize, and fit.
  Tensor(DType dtype, Shape shape, StorageRef storage, size_t offset = 0)
      : storage_(std::move(storage)),
        data_(storage_->data() + offset),
        shape_(std::move(shape)),
        size_(NumElements(shape_)),
        dtype_(dtype) {}

  // A tensor with uninitialised elements.
  static absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape,
                                         Allocator& allocator = SystemAllocator());

  // A tensor holding a copy of `bytes`, which must be as many as the shape needs.
  static absl::StatusOr<Tensor> FromBytes(DType dtype, Shape shape,
                                          std::span<const std::byte> bytes,
                                          Allocator& allocator = SystemAllocator());

  // Tensor::Of<float>({2, 2}, {1, 2, 3, 4}). For values written in the program: it aborts if their
  // count does not fit the shape.
  template <typename T>
  static Tensor Of(const Shape& shape, std::span<const T> values) {
    return Literal(kDTypeOf<T>, shape, std::as_bytes(values));
  }
  template <typename T>
  static Tensor Of(const Shape& shape, std::initializer_list<T> values) {
    return Of<T>(shape, std::span<const T>(values.begin(), values.size()));
  }
  template <typename T>
  static Tensor Scalar(T value) {
    return Of<T>({}, {value});
  }

  explicit operator bool() const { return static_cast<bool>(storage_); }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return size_ * SizeOf(dtype_); }

  // These do not check that T is the element type.
  template <typename T = std::byte>
  const T* data() const {
    return reinterpret_cast<const T*>(data_);
  }
  template <typename T = std::byte>
  T* mutable_data() {
    return reinterpret_cast<T*>(data_);
  }

  std::span<const std::byte> bytes() const { return {data_, byte_size()}; }
  std::span<std::byte> mutable_bytes() { return {data_, byte_size()}; }

  // The elements. Aborts if T is not the element type.
  template <typename T>
  std::span<const T> values() const {
    RequireType(kDTypeOf<T>);
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    RequireType(kDTypeOf<T>);
    return {mutable_data<T>(), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::vector<T> ToVector() const {
    const std::span<const T> all = values<T>();
    return {all.begin(), all.end()};
  }

  // Shares the elements from number `first` on, under another shape, which must fit.
  Tensor View(Shape shape, int64_t first = 0) const {
    return {dtype_, std::move(shape), storage_,
            (data_ - storage_->data()) + (first * SizeOf(dtype_))};
  }

  // A copy that shares nothing.
  absl::StatusOr<Tensor> Clone(Allocator& allocator = SystemAllocator()) const;

  const StorageRef& storage() const { return storage_; }

  // The GPU that holds the elements, or null. A program and its kernels only ever get host memory.
  Device* device() const { return storage_ ? storage_->device() : nullptr; }

  // Whether nothing else can see the elements, so that they may be overwritten.
  bool is_exclusive() const {
    return storage_ && storage_->access() == Storage::Access::kWritable && storage_.is_unique();
  }

  // "float32 [2,2]".
  std::string type_string() const { return FormatType(dtype_, shape_); }

 private:
  static Tensor Literal(DType dtype, const Shape& shape, std::span<const std::byte> bytes);
  void RequireType(DType dtype) const;

  StorageRef storage_;
  std::byte* data_ = nullptr;
  Shape shape_;
  int64_t size_ = 0;
  DType dtype_ = DType::kUnknown;
};

}  // namespace weft

#endif  // CORE_TENSOR_TENSOR_H_
