// Views, generators, and the operators that rearrange, pad or gather elements.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "core/base/thread_pool.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using enum DType;
using Axes = std::vector<int64_t>;

constexpr int64_t kHuge = int64_t{1} << 40;

// Checks an operator on its first input cast to a type of each width.
void ExpectMoves(const Op& op, std::vector<Tensor> inputs, const Tensor& expected) {
  const Tensor x = inputs[0];
  EXPECT_TRUE(Equals(op(inputs), expected)) << op.op << " of " << x.type_string();
  for (const DType type : {kUint8, kInt16, kInt64}) {
    inputs[0] = As(type, As(kInt64, x));
    EXPECT_TRUE(Equals(op(inputs), As(type, As(kInt64, expected))))
        << op.op << " of " << inputs[0].type_string();
  }
}

TEST(ViewTest, SharesTheInputsElements) {
  const Tensor x = Iota({2, 1, 6});
  const struct {
    absl::StatusOr<Tensor> result;
    Shape shape;
  } cases[] = {
      {Op("Identity")({x}), {2, 1, 6}},
      {Op("Dropout")({x, Floats({}, {0.5}), Bools({}, {false})}), {2, 1, 6}},
      {Op("Reshape")({x, List({0, -1, 2})}), {2, 3, 2}},
      {Op("Flatten")({x}), {2, 6}},
      {Op("Flatten", {{"axis", 3}})({x}), {12, 1}},
      {Op("Flatten", {{"axis", -3}})({x}), {1, 12}},
      {Op("Squeeze")({x}), {2, 6}},
      {Op("Squeeze")({x, List({-2})}), {2, 6}},
      {Op("Squeeze")({x, List({})}), {2, 1, 6}},
      {Op("Squeeze", {{"axes", Axes{1}}}, 12)({x}), {2, 6}},
      {Op("Unsqueeze")({x, List({-1, 0})}), {1, 2, 1, 6, 1}},
      {Op("Unsqueeze", {{"axes", Axes{1}}}, 12)({x}), {2, 1, 1, 6}},
      {Op("Transpose", {{"perm", Axes{1, 0, 2}}})({x}), {1, 2, 6}},
      {Op("Expand")({x, List({1, 1, 1, 6})}), {1, 2, 1, 6}},
  };
  for (const auto& [result, shape] : cases) {
    ASSERT_TRUE(Equals(result, Iota(shape)));
    EXPECT_EQ(result->data(), x.data());
  }
}

TEST(ViewTest, ReshapesScalarsAndEmptyTensors) {
  EXPECT_TRUE(Equals(Op("Reshape")({Iota({1}), List({})}), Iota({})));
  EXPECT_TRUE(Equals(Op("Reshape")({Iota({0, 3, 4}), List({0, -1})}), Iota({0, 12})));
  EXPECT_TRUE(Equals(Op("Reshape")({Iota({0, 3, 4}), List({-1, 6})}), Iota({0, 6})));
  EXPECT_TRUE(
      Equals(Op("Reshape", {{"allowzero", 1}})({Iota({0, 3}), List({3, 0})}), Iota({3, 0})));
}

TEST(ViewTest, RefusesBadShapesAndAxes) {
  const Tensor x = Iota({2, 3});
  EXPECT_FAILS(Op("Reshape")({x, List({4, -1})}), "float32 [2,3] to [4,-1]", "differ");
  EXPECT_FAILS(Op("Reshape")({x, List({-1, -1})}), "only one");
  EXPECT_FAILS(Op("Reshape")({x, List({-2, -3})}), "negative");
  EXPECT_FAILS(Op("Reshape")({x, List({2, 3, 0})}), "does not have");
  EXPECT_FAILS(Op("Reshape")({x, List({kHuge, kHuge, -1})}), "too large");
  EXPECT_FAILS(Op("Reshape")({x, Iota({2})}), "shape is float32");
  EXPECT_FAILS(Op("Flatten", {{"axis", 3}})({x}), "axis 3", "rank 2");
  EXPECT_FAILS(Op("Squeeze")({x, List({1})}), "axis 1", "not 1");
  EXPECT_FAILS(Op("Squeeze", {{"axes", Axes{0}}}, 13)({x}), "from opset 13");
  EXPECT_FAILS(Op("Unsqueeze", {}, 11)({x}), "axes is missing");
  EXPECT_FAILS(Op("Unsqueeze")({x, List({0, -4})}), "repeated");
  EXPECT_FAILS(Op("Unsqueeze")({x, List(Shape(31))}), "33 dimensions");
}

TEST(ViewTest, DropoutKeepsEverythingUnlessTraining) {
  const Tensor x = Iota({2});
  EXPECT_TRUE(Equals(Op("Dropout").Run({x}, 2).value()[1], Bools({2}, {true, true})));
  EXPECT_TRUE(Equals(Op("Dropout", {}, 9).Run({x}, 2).value()[1], Floats({2}, {1, 1})));
  EXPECT_TRUE(Equals(Op("Dropout")({x, Floats({}, {0}), Bools({}, {true})}), x));
}

TEST(ViewTest, DropoutInTrainingScalesWhatItsMaskKeeps) {
  const Tensor x = Iota({1000});
  const Tensor on = Bools({}, {true});
  const Op dropout("Dropout", {{"seed", 1}});
  const std::vector<Tensor> outputs = dropout.Run({x, Tensor(), on}, 2).value();
  const Tensor doubled = Op("Add")({x, x}).value();
  EXPECT_TRUE(Equals(Op("Where")({outputs[1], doubled, Floats({}, {0})}), outputs[0]));
  const auto kept = std::ranges::count(outputs[1].bytes(), std::byte{1});
  EXPECT_TRUE(kept > 430 && kept < 570) << kept;
  EXPECT_FAILS(dropout({x, Floats({}, {1}), on}), "ratio is 1");
  EXPECT_FAILS(dropout({x, Floats({}, {-0.5}), on}), "ratio is -0.5");
  EXPECT_FAILS(dropout({List({1}), Tensor(), on}), "must be real");
}

TEST(GeneratorTest, ReportsAndFillsShapes) {
  const Tensor x = Iota({2, 3, 4});
  EXPECT_TRUE(Equals(Op("Shape")({x}), List({2, 3, 4})));
  EXPECT_TRUE(Equals(Op("Shape", {{"start", -9}, {"end", -1}})({x}), List({2, 3})));
  EXPECT_TRUE(Equals(Op("Shape", {{"start", 2}, {"end", 1}})({x}), List({})));
  EXPECT_TRUE(Equals(Op("Size")({x}), Ints({}, {24})));
  EXPECT_TRUE(Equals(Op("ConstantOfShape")({List({})}), Floats({}, {0})));
  const Op sevens("ConstantOfShape", {{"value", List({7})}});
  EXPECT_TRUE(Equals(sevens({List({1, 3})}), Ints({1, 3}, {7, 7, 7})));
  EXPECT_TRUE(Equals(sevens({List({0})}), List({})));
  EXPECT_FAILS(sevens({List({-1})}), "negative");
  EXPECT_FAILS(sevens({List({kHuge, kHuge})}), "too large");
  EXPECT_FAILS(Op("ConstantOfShape", {{"value", List({})}})({List({1})}), "one element");
}

TEST(GeneratorTest, Range) {
  const auto range = [](auto... values) { return Op("Range")({Tensor::Scalar(values)...}); };
  EXPECT_TRUE(Equals(range(10, 3, -3), Tensor::Of<int32_t>({3}, {10, 7, 4})));
  EXPECT_TRUE(Equals(range(1.0f, 2.1f, 0.5f), Floats({3}, {1, 1.5, 2})));
  EXPECT_TRUE(Equals(range(5L, 1L, 1L), List({})));
  EXPECT_TRUE(Equals(range(INT64_MIN, INT64_MAX, INT64_MAX), List({INT64_MIN, -1, INT64_MAX - 1})));
  EXPECT_FAILS(range(INT64_MIN, INT64_MAX, 1L), "no length");
  EXPECT_FAILS(range(0.0f, NAN, 1.0f), "no length");
  EXPECT_FAILS(range(0, 1, 0), "delta is 0");
  EXPECT_FAILS(range(0, 1L, 1), "limit is int64");
}

void CheckTranspose(const Shape& dims, const Axes& perm) {
  const Tensor x = Iota(dims);
  Shape shape;
  for (const int64_t axis : perm) shape.push_back(dims[axis]);
  Shape from = dims;
  ExpectMoves(Op("Transpose", {{"perm", perm}}), {x}, Tabulate(shape, [&](const Shape& index) {
                for (size_t i = 0; i < perm.size(); ++i) from[perm[i]] = index[i];
                return At(x, from);
              }));
}

TEST(LayoutTest, TransposeMatchesAReferenceLoop) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const Shape shape = RandomShape(random, 7);
    Axes perm(shape.size());
    std::iota(perm.begin(), perm.end(), 0);
    std::shuffle(perm.begin(), perm.end(), random);
    CheckTranspose(shape, perm);
  }
  ThreadPool pool(3, "test");
  const ScopedTeam team(&pool);
  CheckTranspose({2, 131, 3, 150}, {0, 2, 3, 1});
  CheckTranspose({67, 11, 139}, {2, 1, 0});
  CheckTranspose({67, 11, 139}, {1, 0, 2});
  EXPECT_TRUE(Equals(Op("Transpose")({Iota({2, 2})}), Floats({2, 2}, {0, 2, 1, 3})));
  for (const Axes& perm : {Axes{0}, Axes{1, 1}, Axes{0, 2}}) {
    EXPECT_FAILS(Op("Transpose", {{"perm", perm}})({Iota({2, 2})}), "not a permutation");
  }
}

TEST(LayoutTest, SliceMatchesAReferenceLoop) {
  std::mt19937 random(2);
  const int64_t extremes[] = {INT64_MIN, INT64_MAX, -1, 1};
  for (int round = 0; round < 400; ++round) {
    const Tensor x = Iota(RandomShape(random));
    Shape shape = x.shape();
    Shape starts, ends, axes, steps;
    std::vector<Axes> taken(x.rank());
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      const int64_t dim = x.dim(axis);
      const auto draw = [&](int64_t range) -> int64_t {
        return random() % 3 == 0 ? extremes[random() % 4] : (random() % (2 * range + 1)) - range;
      };
      __int128 start = 0, end = dim, step = 1;
      if (random() % 2 == 0) {
        start = starts.emplace_back(draw(dim + 1));
        end = ends.emplace_back(draw(dim + 1));
        const int64_t drawn = draw(3);
        step = steps.emplace_back(drawn == 0 ? 1 : drawn);
        axes.push_back(random() % 2 ? axis : axis - x.rank());
      }
      start = std::max<__int128>(start < 0 ? start + dim : start, 0);
      if (step < 0) start = std::min<__int128>(start, dim - 1);
      if (end < 0) end += dim;
      for (__int128 i = start; i >= 0 && i < dim && (step > 0 ? i < end : i > end); i += step) {
        taken[axis].push_back(static_cast<int64_t>(i));
      }
      shape[axis] = std::ssize(taken[axis]);
    }
    ExpectMoves(Op("Slice"), {x, List(starts), List(ends), List(axes), List(steps)},
                Tabulate(shape, [&](Shape index) {
                  for (int axis = 0; axis < x.rank(); ++axis)
                    index[axis] = taken[axis][index[axis]];
                  return At(x, index);
                }));
  }
}

TEST(LayoutTest, SliceTakesAttributesThenInputs) {
  const Tensor x = Iota({3, 2});
  const Tensor one = List({1});
  EXPECT_TRUE(
      Equals(Op("Slice", {{"starts", Axes{1}}, {"ends", Axes{9}}, {"axes", Axes{1}}}, 9)({x}),
             Floats({3, 1}, {1, 3, 5})));
  EXPECT_TRUE(Equals(Op("Slice", {}, 10)({x, As(kInt32, one), As(kInt32, List({-1}))}),
                     Floats({1, 2}, {2, 3})));
  EXPECT_FAILS(Op("Slice")({x, one, one, Tensor(), List({0})}), "step along axis 0 is 0");
  EXPECT_FAILS(Op("Slice")({x, one, List({1, 1})}), "same length");
  EXPECT_FAILS(Op("Slice")({x, one, one, List({2})}), "axis 2", "rank 2");
}

TEST(LayoutTest, ExpandAndTileRepeat) {
  const Tensor x = Iota({2, 1});
  ExpectMoves(Op("Expand"), {x, List({2, 1, 2})}, Floats({2, 2, 2}, {0, 0, 1, 1, 0, 0, 1, 1}));
  ExpectMoves(Op("Expand"), {x, List({131})},
              Tabulate({2, 131}, [&](const Shape& i) { return At(x, i); }));
  ExpectMoves(Op("Expand"), {x, List({0})}, Iota({2, 0}));
  ExpectMoves(Op("Tile"), {Iota({}), List({})}, Iota({}));
  const Tensor y = Iota({2, 3});
  ExpectMoves(Op("Tile"), {y, List({3, 2})},
              Tabulate({6, 6}, [&](const Shape& i) { return At(y, {i[0] % 2, i[1] % 3}); }));
  EXPECT_FAILS(Op("Expand")({x, List({3, 1})}), "do not broadcast");
  EXPECT_FAILS(Op("Expand")({x, List({-1})}), "negative");
  EXPECT_FAILS(Op("Tile")({x, List({2})}), "each axis");
  EXPECT_FAILS(Op("Tile")({x, List({-1, 1})}), "negative");
  EXPECT_FAILS(Op("Tile")({x, List({INT64_MAX, 1})}), "too large");
}

void CheckSplitThenConcat(const Shape& shape, int axis, const Shape& sizes) {
  const Tensor x = Iota(shape);
  ASSERT_OK_AND_ASSIGN(const auto parts,
                       Op("Split", {{"axis", axis}}).Run({x, List(sizes)}, sizes.size()));
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); start += sizes[i++]) {
    Shape part = shape;
    part[axis] = sizes[i];
    EXPECT_TRUE(Equals(parts[i], Tabulate(part, [&](Shape index) {
                         index[axis] += start;
                         return At(x, index);
                       })));
  }
  EXPECT_TRUE(Equals(Op("Concat", {{"axis", axis - x.rank()}})(parts), x));
}

TEST(LayoutTest, ConcatUndoesSplit) {
  ThreadPool pool(3, "test");
  const ScopedTeam team(&pool);
  CheckSplitThenConcat({2, 5, 3}, 1, {1, 0, 4});
  CheckSplitThenConcat({3, 2}, 1, {1, 1});
  CheckSplitThenConcat({0, 2}, 1, {1, 1});
  CheckSplitThenConcat({100'001}, 0, {7, 99'000, 994});
  CheckSplitThenConcat({7, 14'300}, 1, {300, 14'000});
}

TEST(LayoutTest, SplitsEquallyOrByAnAttribute) {
  const Tensor x = Iota({5});
  EXPECT_TRUE(Equals(Op("Split", {{"split", Axes{4, 1}}}, 11).Run({x}, 2).value()[0], Iota({4})));
  EXPECT_TRUE(Equals(Op("Split", {}, 13).Run({Iota({4})}, 2).value()[1], Floats({2}, {2, 3})));
  EXPECT_TRUE(Equals(Op("Split", {{"num_outputs", 3}}).Run({x}, 3).value()[2], Floats({1}, {4})));
  EXPECT_FAILS(Op("Split", {}, 13).Run({x}, 2), "size 5", "2 equal parts");
  EXPECT_FAILS(Op("Split", {{"num_outputs", 4}}).Run({x}, 4), "4 equal parts");
  EXPECT_FAILS(Op("Split", {{"num_outputs", 3}}).Run({x}, 2), "num_outputs is 3");
  for (const Shape& sizes : {Shape{5}, Shape{6, -1}, Shape{1, 1}, Shape{INT64_MAX, INT64_MAX}}) {
    EXPECT_FAILS(Op("Split").Run({x, List(sizes)}, 2), "does not divide");
  }
}

TEST(LayoutTest, ConcatRefusesInputsThatDoNotFit) {
  const Op concat("Concat", {{"axis", 0}});
  EXPECT_FAILS(concat({Iota({1, 2}), Iota({1, 3})}), "input 1 is float32 [1,3]", "axis 0");
  EXPECT_FAILS(concat({Iota({1}), Iota({})}), "input 1 is float32 []");
  EXPECT_FAILS(concat({Iota({1}), List({1})}), "element types");
  EXPECT_FAILS(concat({Iota({})}), "rank 0");
  const Tensor wide = Bools({INT64_MAX, 0}, {});
  EXPECT_FAILS(concat({wide, wide}), "too large");
}

TEST(PaddingTest, PadsInEachMode) {
  const auto pad = [](const char* mode) { return Op("Pad", {{"mode", std::string(mode)}}); };
  const Tensor x = Floats({3}, {1, 2, 3});
  ExpectMoves(pad("constant"), {x, List({1, 2})}, Floats({6}, {0, 1, 2, 3, 0, 0}));
  ExpectMoves(pad("edge"), {x, List({2, 1})}, Floats({6}, {1, 1, 1, 2, 3, 3}));
  ExpectMoves(pad("reflect"), {x, List({4, 1})}, Floats({8}, {1, 2, 3, 2, 1, 2, 3, 2}));
  ExpectMoves(pad("wrap"), {x, List({4, 1})}, Floats({8}, {3, 1, 2, 3, 1, 2, 3, 1}));
  ExpectMoves(pad("wrap"), {x, List({-1, 2})}, Floats({4}, {2, 3, 2, 3}));
  ExpectMoves(pad("reflect"), {Iota({2, 1, 2}), List({1, 0, 0, 0, 1, -1})},
              Floats({3, 2, 1}, {2, 2, 0, 0, 2, 2}));
  ExpectMoves(pad("constant"), {Iota({0}), List({1, 0})}, Floats({1}, {0}));
  ExpectMoves(pad("constant"), {Iota({}), List({})}, Iota({}));
  EXPECT_FAILS(pad("mirror")({x, List({0, 0})}), "mirror");
  EXPECT_FAILS(pad("edge")({Iota({0}), List({1, 0})}), "no element");
  EXPECT_FAILS(pad("edge")({x, List({1})}), "2 pads");
  EXPECT_FAILS(pad("edge")({x, List({INT64_MIN, 0})}), "crops more");
  EXPECT_FAILS(pad("edge")({x, List({INT64_MAX, 0})}), "too large");
}

TEST(PaddingTest, PadTakesAttributesThenInputs) {
  const Tensor x = Iota({1, 2});
  const Tensor expected = Floats({2, 2}, {9, 9, 0, 1});
  EXPECT_TRUE(Equals(Op("Pad", {{"pads", Axes{1, 0, 0, 0}}, {"value", 9.0f}}, 10)({x}), expected));
  EXPECT_TRUE(Equals(Op("Pad", {}, 11)({x, List({1, 0, 0, 0}), Floats({}, {9})}), expected));
  EXPECT_TRUE(Equals(Op("Pad", {}, 18)({x, List({1, 0}), Floats({}, {9}), List({-2})}), expected));
  EXPECT_FAILS(Op("Pad")({x, List({1, 0, 0, 0}), List({9})}), "constant_value is int64");
}

TEST(PaddingTest, TriluKeepsATriangle) {
  const Tensor x = Iota({2, 3, 4});
  for (const int64_t k : Axes{INT64_MIN, -2, -1, 0, 1, 3, INT64_MAX}) {
    for (const int upper : {0, 1}) {
      ExpectMoves(Op("Trilu", {{"upper", upper}}), {x, Ints({}, {k})},
                  Tabulate(x.shape(), [&](const Shape& i) {
                    return (upper ? i[2] - i[1] >= k : i[2] - i[1] <= k) ? At(x, i) : 0;
                  }));
    }
  }
  ExpectMoves(Op("Trilu"), {Iota({2, 0})}, Iota({2, 0}));
  EXPECT_FAILS(Op("Trilu")({Iota({2})}), "two dimensions");
}

// Float32 indices in [-dim, dim).
Tensor RandomIndices(const Shape& shape, int64_t dim, std::mt19937& random) {
  return Tabulate(shape,
                  [&](const Shape&) { return static_cast<int>(random() % (2 * dim) - dim); });
}

void CheckGather(const Shape& dims, int axis, const Shape& picks, std::mt19937& random) {
  const Tensor x = Iota(dims);
  const int64_t dim = dims[axis];
  const DType type = random() % 2 ? kInt32 : kInt64;
  const Tensor indices = RandomIndices(picks, dim, random);
  Shape shape = dims;
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  ExpectMoves(Op("Gather", {{"axis", axis}}), {x, As(type, indices)}, Tabulate(shape, [&](Shape i) {
                const auto first = i.begin() + axis;
                const auto pick = static_cast<int>(At(indices, Shape(first, first + picks.size())));
                i.insert(i.erase(first, first + picks.size()), (pick + dim) % dim);
                return At(x, i);
              }));

  shape = dims;
  for (int64_t& size : shape) size -= size > 1 ? random() % 2 : 0;
  shape[axis] = NumElements(picks);
  const Tensor elements = RandomIndices(shape, dim, random);
  ExpectMoves(Op("GatherElements", {{"axis", axis - x.rank()}}), {x, As(type, elements)},
              Tabulate(shape, [&](Shape i) {
                i[axis] = (static_cast<int>(At(elements, i)) + dim) % dim;
                return At(x, i);
              }));
}

TEST(GatherTest, MatchesAReferenceLoop) {
  std::mt19937 random(3);
  for (int round = 0; round < 150; ++round) {
    Shape dims = RandomShape(random, 3);
    const auto axis = static_cast<int>(random() % (dims.size() + 1));
    dims.insert(dims.begin() + axis, 1 + (random() % 5));
    CheckGather(dims, axis, RandomShape(random, 2), random);
  }
  ThreadPool pool(2, "test");
  const ScopedTeam team(&pool);
  CheckGather({3, 5, 250}, 1, {101}, random);
}

TEST(GatherTest, GatherNdIndexesLeadingAxes) {
  const Tensor x = Iota({2, 2, 2});
  ExpectMoves(Op("GatherND"), {x, Ints({2, 2}, {0, 1, -1, 0})}, Floats({2, 2}, {2, 3, 4, 5}));
  ExpectMoves(Op("GatherND"), {x, List({1, 0, 1})}, Floats({}, {5}));
  ExpectMoves(Op("GatherND"), {x, Ints({0, 1}, {})}, Iota({0, 2, 2}));
  ExpectMoves(Op("GatherND", {{"batch_dims", 1}}), {x, Ints({2, 2, 2}, {1, 0, 0, 1, 0, 0, 1, 1})},
              Floats({2, 2}, {2, 1, 4, 7}));
}

TEST(GatherTest, NamesABadIndexAndItsRange) {
  const Tensor x = Iota({3, 2});
  EXPECT_FAILS(Op("Gather")({x, List({0, 3})}), "index 3", "element 1", "[-3, 2]", "axis 0");
  EXPECT_FAILS(Op("Gather")({x, List({INT64_MIN})}), "out of range");
  EXPECT_FAILS(Op("Gather")({Iota({0}), List({0})}), "out of range");
  EXPECT_FAILS(Op("Gather")({x, Iota({1})}), "indices is float32");
  EXPECT_FAILS(Op("Gather", {{"axis", 2}})({x, List({0})}), "axis 2", "rank 2");
  EXPECT_FAILS(Op("GatherElements")({x, Ints({1, 1}, {-4})}), "index -4", "[-3, 2]");
  EXPECT_FAILS(Op("GatherElements")({x, Ints({1, 3}, {0, 0, 0})}), "no larger");
  EXPECT_FAILS(Op("GatherND")({x, List({2, 2})}), "index 2", "[-2, 1]", "axis 1");
  EXPECT_FAILS(Op("GatherND")({x, List({0, 0, 0})}), "last size");
  EXPECT_FAILS(Op("GatherND")({x, Ints({}, {0})}), "less than both ranks");
  EXPECT_FAILS(Op("GatherND", {{"batch_dims", 1}})({x, Ints({1, 1}, {0})}), "batch dimensions");
}

}  // namespace
}  // namespace weft::testing
