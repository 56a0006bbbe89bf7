#include "core/kernels/product_shape.h"

#include "core/kernels/support.h"

namespace weft::kernels {

absl::StatusOr<Shape> ProductShape(const Shape& a, const Shape& b) {
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("cannot multiply ", FormatShape(a), " by ", FormatShape(b), ": ",
                           why...);
  };
  if (a.empty() || b.empty()) return refuse("a scalar is not a matrix");
  const int64_t rows = b[BatchOf(b).size()];
  if (a.back() != rows) {
    return refuse("the first has ", a.back(), " columns, but the second has ", rows, " rows");
  }
  absl::StatusOr<Shape> shape = BroadcastShapes(BatchOf(a), BatchOf(b));
  if (!shape.ok()) return refuse("their leading dimensions cannot be broadcast together");
  if (a.size() > 1) shape->push_back(a[a.size() - 2]);
  if (b.size() > 1) shape->push_back(b.back());
  return shape;
}

bool BroadcastsTo(std::span<const int64_t> shape, const Shape& target) {
  const absl::StatusOr<Shape> both = BroadcastShapes(shape, target);
  return both.ok() && *both == target;
}

}  // namespace weft::kernels
