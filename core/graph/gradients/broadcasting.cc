#include "core/graph/gradients/broadcasting.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/graph/gradients/gradient_ops.h"

namespace weft::gradients {
namespace {

// The dimension `distance` places from the end, where the last is 1.
Dim FromEnd(const std::vector<Dim>& dims, size_t distance) {
  return distance <= dims.size() ? dims[dims.size() - distance] : Dim(1);
}

// For each axis of the result, whether it may stretch an axis of size 1 in `target`. Nothing if
// that depends on sizes that are unknown.
std::optional<std::vector<bool>> StretchedAxes(const std::vector<Dim>& target,
                                               const std::vector<Dims>& others) {
  size_t rank = target.size();
  for (const Dims& other : others) {
    if (!other) return std::nullopt;
    rank = std::max(rank, other->size());
  }
  std::vector<bool> stretched(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim dim = FromEnd(target, rank - axis);
    const bool may_differ = std::ranges::any_of(others, [&](const Dims& other) {
      const Dim theirs = FromEnd(*other, rank - axis);
      return theirs.size != 1 && !SameSize(dim, theirs);
    });
    if (may_differ && !dim.is_fixed()) return std::nullopt;
    stretched[axis] = may_differ && dim.size == 1;
  }
  return stretched;
}

ValueId AxisRange(Backward& b, int64_t begin, int64_t end) {
  Shape axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return b.Ints(axes);
}

}  // namespace

ValueId SumTo(Backward& b, ValueId gradient, ValueId target, const std::vector<Dims>& others) {
  if (std::ranges::all_of(others, [](const Dims& dims) { return dims && dims->empty(); })) {
    return gradient;
  }
  const Dims dims = b.DimsOf(target);
  if (dims && dims->empty()) return b.Op("ReduceSum", {gradient}, {{"keepdims", 0}});
  const auto stretched = dims ? StretchedAxes(*dims, others) : std::nullopt;
  if (!stretched) return SumToShape(b, gradient, b.ShapeOf(target));

  // Each run of neighbouring axes is a sum of its own, as one over several would first transpose.
  const int64_t added = std::ssize(*stretched) - std::ssize(*dims);
  for (int64_t end = std::ssize(*stretched); end > added; --end) {
    int64_t begin = end;
    while (begin > added && (*stretched)[begin - 1]) --begin;
    if (begin < end) gradient = b.Op("ReduceSum", {gradient, AxisRange(b, begin, end)});
    end = begin;
  }
  if (added == 0) return gradient;
  return b.Op("ReduceSum", {gradient, AxisRange(b, 0, added)}, {{"keepdims", 0}});
}

ValueId SumToInput(Backward& b, ValueId gradient, int index) {
  std::vector<Dims> others;
  for (const ValueId id : b.node().inputs) {
    if (id != kNoValue && id != b.x(index)) others.push_back(b.DimsOf(id));
  }
  return SumTo(b, gradient, b.x(index), others);
}

ValueId SumToShape(Backward& b, ValueId gradient, ValueId shape) {
  const ValueId axes = b.Internal(kBroadcastAxes, {shape, b.Op("Shape", {gradient})}, {},
                                  {.dtype = DType::kInt64, .shape = std::vector<Dim>(1)});
  return b.Reshape(b.Op("ReduceSum", {gradient, axes}, {{"noop_with_empty_axes", 1}}), shape);
}

}  // namespace weft::gradients
