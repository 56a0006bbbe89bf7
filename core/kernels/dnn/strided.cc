#include "core/kernels/dnn/strided.h"

#include <utility>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/support.h"

namespace weft::dnn {
namespace {

using RowOperation = void (*)(const float*, const float*, float*, int64_t);

absl::StatusOr<Tensor> Combine(RowOperation operation, const Tensor& a, const Tensor& b,
                               Allocator& allocator) {
  const absl::StatusOr<Shape> shape = kernels::BroadcastShapes(a.shape(), b.shape());
  if (!shape.ok()) {
    return InvalidArgument("shapes ", FormatShape(a.shape()), " and ", FormatShape(b.shape()),
                           " cannot be broadcast together");
  }
  WEFT_ASSIGN_OR_RETURN(Tensor result, Densify(Strided::Of(a).BroadcastTo(*shape), allocator));
  if (result.size() == 0) return result;
  Strided other = Strided::Of(b).BroadcastTo(*shape);
  const int64_t length = other.rank() > 0 ? other.dims.back() : 1;
  Tensor spread;
  if (length > 1 && other.strides.back() != 1) {
    WEFT_ASSIGN_OR_RETURN(spread, Densify(other, allocator));
    other = Strided::Of(spread);
  }
  ParallelFor(0, result.size() / length, GrainFor(length), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* row = result.mutable_data<float>() + (i * length);
      operation(row, other.data + other.OffsetOf(i, other.rank() - 1), row, length);
    }
  });
  return result;
}

// Transposes each of the [rows, columns] matrices in `x`, in tiles that stay in the cache.
void TransposeEach(const Tensor& x, int64_t rows, int64_t columns, Tensor& y) {
  if (x.size() == 0) return;
  constexpr int64_t kSide = 16;
  constexpr int64_t kArea = 1024;
  // An image of three channels gets long, flat tiles.
  const int64_t height = columns < kSide ? kArea / columns : std::min(rows, kSide);
  const int64_t width = kArea / height;
  const int64_t down = (rows + height - 1) / height;
  const int64_t across = (columns + width - 1) / width;
  const int64_t tiles = x.size() / (rows * columns) * down * across;
  ParallelFor(0, tiles, GrainFor(kArea), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t start = tile / (down * across) * rows * columns;
      const float* from = x.data<float>() + start;
      float* to = y.mutable_data<float>() + start;
      const int64_t top = tile / across % down * height;
      const int64_t left = tile % across * width;
      const int64_t bottom = std::min(top + height, rows);
      const int64_t right = std::min(left + width, columns);
      if (height < kSide) {
        for (int64_t i = top; i < bottom; ++i) {
          for (int64_t j = left; j < right; ++j) to[(j * rows) + i] = from[(i * columns) + j];
        }
      } else {
        for (int64_t j = left; j < right; ++j) {
          for (int64_t i = top; i < bottom; ++i) to[(j * rows) + i] = from[(i * columns) + j];
        }
      }
    }
  });
}

}  // namespace

Strided Strided::Of(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.shape(), kernels::StridesOf(tensor.shape())};
}

Strided Strided::Permuted(std::span<const int64_t> order) const {
  Strided result{data};
  for (const int64_t axis : order) {
    result.dims.push_back(dims[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Strided Strided::Transposed() const {
  Strided result = *this;
  std::swap(result.dims[rank() - 2], result.dims.back());
  std::swap(result.strides[rank() - 2], result.strides.back());
  return result;
}

Strided Strided::BroadcastTo(std::span<const int64_t> target) const {
  Strided result{data, Shape(target.begin(), target.end()), Shape(target.size(), 0)};
  const size_t added = target.size() - dims.size();
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == target[added + i]) result.strides[added + i] = strides[i];
  }
  return result;
}

int64_t Strided::OffsetOf(int64_t index, int axes) const {
  int64_t offset = 0;
  for (int axis = axes - 1; axis >= 0; --axis) {
    offset += index % dims[axis] * strides[axis];
    index /= dims[axis];
  }
  return offset;
}

void CopyTo(const Strided& source, float* out) {
  const int64_t size = NumElements(source.dims);
  if (size == 0) return;
  const int64_t length = source.rank() > 0 ? source.dims.back() : 1;
  const int64_t step = source.rank() > 0 ? source.strides.back() : 1;
  ParallelFor(0, size / length, GrainFor(length), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* from = source.data + source.OffsetOf(i, source.rank() - 1);
      float* to = out + (i * length);
      if (step == 1) {
        std::copy_n(from, length, to);
      } else {
        for (int64_t j = 0; j < length; ++j) to[j] = from[j * step];
      }
    }
  });
}

absl::StatusOr<Tensor> Densify(const Strided& source, Allocator& allocator) {
  WEFT_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(DType::kFloat32, source.dims, allocator));
  CopyTo(source, result.mutable_data<float>());
  return result;
}

absl::StatusOr<Tensor> Add(const Tensor& a, const Tensor& b, Allocator& allocator) {
  return Combine(AddRows, a, b, allocator);
}

absl::StatusOr<Tensor> Multiply(const Tensor& a, const Tensor& b, Allocator& allocator) {
  return Combine(MultiplyRows, a, b, allocator);
}

void Activate(Activation activation, const Tensor& x, Tensor& y) {
  if (activation == Activation::kNone && x.data() == y.data()) return;
  ParallelFor(0, x.size(), GrainFor(1), [&](int64_t begin, int64_t end) {
    ActivateRow(activation, x.data<float>() + begin, y.mutable_data<float>() + begin, end - begin);
  });
}

Shape ChannelsLastShape(Shape shape) {
  if (shape.size() > 2) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

Shape ChannelsFirstShape(Shape shape) {
  if (shape.size() > 2) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

void MoveChannelsLast(const Tensor& x, Tensor& y) {
  if (x.rank() < 3) return TransposeEach(x, 1, x.size(), y);
  TransposeEach(x, x.dim(1), NumElements(std::span(x.shape()).subspan(2)), y);
}

void MoveChannelsFirst(const Tensor& x, Tensor& y) {
  if (x.rank() < 3) return TransposeEach(x, 1, x.size(), y);
  TransposeEach(x, NumElements(std::span(x.shape()).subspan(1, x.rank() - 2)), x.shape().back(), y);
}

}  // namespace weft::dnn
