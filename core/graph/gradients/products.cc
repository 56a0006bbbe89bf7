// The gradients of Gemm and MatMul.

#include "core/graph/gradients/products.h"

#include <numeric>
#include <utility>

#include "core/graph/gradients/broadcasting.h"
#include "core/graph/gradients/rules.h"

namespace weft::gradients {
namespace {

// A value of rank 2, to be read as it is or transposed.
struct Matrix {
  Matrix Transposed() const { return {id, !transposed}; }

  ValueId id;
  bool transposed = false;
};

// Reads through a Transpose, which exporters put on each weight, so that its copy is not kept.
Matrix Source(const Backward& b, Matrix matrix) {
  const std::optional<Node> node = b.Producer(matrix.id, "Transpose");
  if (!node || node->inputs.size() != 1 || node->inputs[0] == kNoValue) return matrix;
  const auto* perm = node->attributes.Find<std::vector<int64_t>>("perm");
  if (perm != nullptr && *perm != std::vector<int64_t>{1, 0}) return matrix;
  return {node->inputs[0], !matrix.transposed};
}

ValueId Gemm(Backward& b, Matrix left, Matrix right, float alpha, bool transpose_result) {
  if (transpose_result) left = std::exchange(right, left.Transposed()).Transposed();
  return b.Op("Gemm", {left.id, right.id},
              {{"transA", int64_t{left.transposed}},
               {"transB", int64_t{right.transposed}},
               {"alpha", alpha}});
}

// For y = alpha * left * right.
ValueId OfMatrices(Backward& b, int index, Matrix left, Matrix right, ValueId dy, float alpha) {
  if (index == 0) return Gemm(b, {dy}, Source(b, right).Transposed(), alpha, left.transposed);
  return Gemm(b, Source(b, left).Transposed(), {dy}, alpha, right.transposed);
}

ValueId OfGemm(Backward& b, int index) {
  if (index == 2) {
    const std::vector<Dim> product = b.DimsOf(b.y()).value_or(std::vector<Dim>(2));
    return b.Scale(SumTo(b, b.dy(), b.x(2), {product}), b.Get("beta", 1.0f));
  }
  return OfMatrices(b, index, {b.x(0), b.Get<int64_t>("transA", 0) != 0},
                    {b.x(1), b.Get<int64_t>("transB", 0) != 0}, b.dy(), b.Get("alpha", 1.0f));
}

// The right operand is one matrix, so the left one's other axes are all rows.
ValueId OfRowsByMatrix(Backward& b, int index) {
  const auto rows = [&](ValueId id) {
    return b.RankOf(b.x(0)) == 2 ? id : b.Op("Flatten", {id}, {{"axis", -1}});
  };
  const ValueId dy = b.Shared([&] { return rows(b.dy()); });
  if (index == 1) return OfMatrices(b, 1, {rows(b.x(0))}, {b.x(1)}, dy, 1);
  const ValueId gradient = OfMatrices(b, 0, {b.x(0)}, {b.x(1)}, dy, 1);
  return b.RankOf(b.x(0)) == 2 ? gradient : b.ReshapeLike(gradient, b.x(0));
}

ValueId SwapLastAxes(Backward& b, ValueId id, int rank) {
  std::vector<int64_t> perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return b.Op("Transpose", {id}, {{"perm", perm}});
}

ValueId ProductFor(Backward& b, int index, ValueId dy, ValueId other_transposed) {
  return index == 0 ? b.Op("MatMul", {dy, other_transposed})
                    : b.Op("MatMul", {other_transposed, dy});
}

// Both ranks are known, and at least 2.
ValueId OfStacks(Backward& b, int index) {
  const ValueId other = b.x(1 - index);
  std::vector<Dim> batch = *b.DimsOf(other);
  batch.end()[-1] = batch.end()[-2] = 1;
  const ValueId transposed = SwapLastAxes(b, other, b.RankOf(other));
  return SumTo(b, ProductFor(b, index, b.dy(), transposed), b.x(index), {batch});
}

// Either operand may be a vector, so their shapes as stacks of matrices are computed in the step.
ValueId OfAnyRanks(Backward& b, int index) {
  const auto slice = [&](ValueId list, ValueId begin, ValueId end) {
    return b.Op("Slice", {list, begin, end});
  };
  const auto join = [&](std::vector<ValueId> lists) {
    return b.Op("Concat", std::move(lists), {{"axis", 0}});
  };
  const auto at = [&](ValueId list, int64_t i) { return b.Op("Gather", {list, b.Ints({i})}); };
  const ValueId zero = b.Ints({0});
  const ValueId one = b.Ints({1});

  ValueId shapes[2];
  ValueId matrix_axes = zero;  // How many of its last two axes y has.
  for (const int i : {0, 1}) {
    const ValueId shape = b.ShapeOf(b.x(i));
    const ValueId is_matrix = b.Op("Min", {b.Sub(b.Op("Shape", {shape}), one), one});
    const ValueId padding = slice(one, is_matrix, one);
    shapes[i] = i == 0 ? join({padding, shape}) : join({shape, padding});
    matrix_axes = b.Add(matrix_axes, is_matrix);
  }
  const ValueId y_shape = b.ShapeOf(b.y());
  const ValueId y_batch = slice(y_shape, zero, b.Sub(b.Op("Shape", {y_shape}), matrix_axes));
  const ValueId dy = b.Reshape(b.dy(), join({y_batch, at(shapes[0], -2), at(shapes[1], -1)}));

  const ValueId batch = slice(shapes[1 - index], zero, b.Ints({-2}));
  const ValueId rows = at(shapes[1 - index], -2);
  const ValueId columns = at(shapes[1 - index], -1);
  const ValueId stack =
      b.Reshape(b.x(1 - index), join({b.Op("ReduceProd", {batch}), rows, columns}));
  const ValueId transposed = b.Reshape(SwapLastAxes(b, stack, 3), join({batch, columns, rows}));
  return b.ReshapeLike(SumToShape(b, ProductFor(b, index, dy, transposed), shapes[index]),
                       b.x(index));
}

ValueId OfMatMul(Backward& b, int index) {
  if (b.RankOf(b.x(1)) == 2) return OfRowsByMatrix(b, index);
  if (b.RankOf(b.x(0)) >= 2 && b.RankOf(b.x(1)) >= 2) return OfStacks(b, index);
  return OfAnyRanks(b, index);
}

constexpr Rule kRules[] = {
    {"Gemm", OfGemm, 3},
    {"MatMul", OfMatMul, 2},
};

}  // namespace

ValueId TransposeProduct(Backward& b, ValueId gradient) {
  const std::optional<Node> node = b.Producer(gradient, "Gemm");
  if (!node) return kNoValue;
  const auto operand = [&](int index, std::string_view flag) {
    return Matrix{node->inputs[index], *node->attributes.Find<int64_t>(flag) != 0};
  };
  return Gemm(b, operand(0, "transA"), operand(1, "transB"), *node->attributes.Find<float>("alpha"),
              /*transpose_result=*/true);
}

std::span<const Rule> ProductRules() { return kRules; }

}  // namespace weft::gradients
