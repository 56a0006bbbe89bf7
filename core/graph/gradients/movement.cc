// The gradients of operators that move, repeat or drop elements.

#include <string>
#include <utility>

#include "core/graph/gradients/broadcasting.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/graph/gradients/products.h"
#include "core/graph/gradients/rules.h"

namespace weft::gradients {
namespace {

ValueId OfIdentity(Backward& b, int) { return b.dy(); }

ValueId OfView(Backward& b, int) { return b.ReshapeLike(b.dy(), b.x()); }

// The node again, with another value for its first input.
ValueId Repeat(Backward& b, ValueId x) {
  Node node = b.node();
  node.inputs[0] = x;
  return b.Emit(std::move(node), 1)[0];
}

// 0, 1, 2 and so on. `count` is a list of one.
ValueId Iota(Backward& b, ValueId count) {
  return b.Op("Range", {b.Int(0), b.Op("Squeeze", {count}), b.Int(1)});
}

// Serves any operator that only copies elements of x, at some cost: `copy` applies it to their
// positions, which tells where each element of y came from.
ValueId ByPositions(Backward& b, absl::FunctionRef<ValueId(ValueId)> copy) {
  const ValueId shape = b.ShapeOf(b.x());
  const ValueId count = b.Op("ReduceProd", {shape});
  const ValueId sources = copy(b.Reshape(Iota(b, count), shape));
  return b.Reshape(b.Kernel(kGatherGradient, {b.dy(), sources, count}, {}, std::vector<Dim>(1)),
                   shape);
}

ValueId OfAnyCopy(Backward& b, int) {
  return ByPositions(b, [&](ValueId positions) { return Repeat(b, positions); });
}

ValueId OfTranspose(Backward& b, int) {
  const auto perm = b.Get<std::vector<int64_t>>("perm", {});
  if (perm.empty() || perm == std::vector<int64_t>{1, 0}) {
    const ValueId product = TransposeProduct(b, b.dy());
    return product != kNoValue ? product : b.Op("Transpose", {b.dy()}, b.node().attributes);
  }
  const int64_t rank = std::ssize(perm);
  std::vector<int64_t> inverse(rank);
  for (int64_t i = 0; i < rank; ++i) {
    if (perm[i] < -rank || perm[i] >= rank) return b.Refuse("with a perm that is out of range");
    inverse[(perm[i] + rank) % rank] = i;
  }
  return b.Op("Transpose", {b.dy()}, {{"perm", inverse}});
}

ValueId OfExpand(Backward& b, int) { return SumTo(b, b.dy(), b.x(), {b.DimsOf(b.y())}); }

// Each axis of dy is split in two, the repeat and the position in x, and the first is summed.
ValueId OfTile(Backward& b, int) {
  const ValueId shape = b.ShapeOf(b.x());
  const ValueId one = b.Ints({1});
  const ValueId pairs = b.Op(
      "Concat", {b.Op("Unsqueeze", {b.x(1), one}), b.Op("Unsqueeze", {shape, one})}, {{"axis", 1}});
  const ValueId split = b.Reshape(b.dy(), b.Reshape(pairs, b.Ints({-1})));
  const ValueId repeats = b.Op("Mul", {Iota(b, b.Op("Shape", {shape})), b.Int(2)});
  return b.Op("ReduceSum", {split, repeats}, {{"keepdims", 0}});
}

ValueId OfConcat(Backward& b, int index) {
  const auto axis = b.Get<int64_t>("axis", 0);
  const ValueId bounds = b.Shared([&] {
    std::vector<ValueId> sizes = {b.Ints({0})};
    for (const ValueId x : b.node().inputs) {
      // Exporters start an empty cache as an empty vector, whatever the rank of the others.
      sizes.push_back(b.SizeOf(x, b.RankOf(x) == 1 ? 0 : axis));
    }
    return b.Op("CumSum", {b.Op("Concat", sizes, {{"axis", 0}}), b.Int(0)});
  });
  const ValueId part =
      b.Op("Slice", {b.dy(), b.Op("Gather", {bounds, b.Ints({index})}),
                     b.Op("Gather", {bounds, b.Ints({index + 1})}), b.Ints({axis})});
  return b.RankOf(b.x(index)) == 1 ? b.ReshapeLike(part, b.x(index)) : part;
}

ValueId OfSplit(Backward& b, int) {
  std::vector<ValueId> parts;
  for (int i = 0; i < std::ssize(b.node().outputs); ++i) {
    const ValueId y = b.node().outputs[i];
    if (y == kNoValue) return b.Refuse("with an output left out");
    parts.push_back(b.dy(i) != kNoValue ? b.dy(i) : b.FullLike(y, 0));
  }
  return b.Op("Concat", std::move(parts), {{"axis", b.Get<int64_t>("axis", 0)}});
}

// A slice along one axis is a Gather of the positions that it takes from that axis.
ValueId OfSlice(Backward& b, int) {
  const std::optional<Shape> axes = b.ConstantInts(b.ListArgument("axes", 3));
  if (!axes || axes->size() != 1) return OfAnyCopy(b, 0);
  const int64_t axis = axes->front();
  const ValueId positions =
      b.Op("Slice", {Iota(b, b.SizeOf(b.x(), axis)), b.ListArgument("starts", 1),
                     b.ListArgument("ends", 2), kNoValue, b.x(4)});
  return b.Kernel(kGatherGradient, {b.dy(), positions, b.ShapeOf(b.x())}, {{"axis", axis}},
                  b.DimsOf(b.x()));
}

ValueId OfPad(Backward& b, int index) {
  const bool is_constant = b.Get<std::string>("mode", "constant") == "constant";
  const ValueId pads = b.ListArgument("pads", 1);
  if (index == 2) {
    const ValueId filled =
        is_constant ? b.Op("Pad", {b.FullLike(b.x(), 0), pads, b.Number(1), b.x(3)}) : b.Number(0);
    return b.ReshapeLike(b.Op("ReduceSum", {b.Mul(b.dy(), filled)}, {{"keepdims", 0}}), b.x(2));
  }
  if (is_constant) return b.Op("Pad", {b.dy(), b.Op("Neg", {pads}), kNoValue, b.x(3)});
  return ByPositions(b, [&](ValueId positions) {
    return b.Op("Pad", {positions, pads, kNoValue, b.x(3)},
                {{"mode", b.Get<std::string>("mode", "")}});
  });
}

template <const char* kOp>
ValueId OfGather(Backward& b, int) {
  return b.Kernel(kOp, {b.dy(), b.x(1), b.ShapeOf(b.x())}, b.node().attributes, b.DimsOf(b.x()));
}

constexpr Rule kRules[] = {
    {"Concat", OfConcat, kAllInputs},
    {"DepthToSpace", OfAnyCopy},
    {"Dropout", OfIdentity},
    {"Expand", OfExpand},
    {"Flatten", OfView},
    {"Gather", OfGather<kGatherGradient>},
    {"GatherElements", OfGather<kGatherElementsGradient>},
    {"GatherND", OfGather<kGatherNdGradient>},
    {"Identity", OfIdentity},
    {"Pad", OfPad, 3},
    {"Reshape", OfView},
    {"Slice", OfSlice},
    {"SpaceToDepth", OfAnyCopy},
    {"Split", OfSplit},
    {"Squeeze", OfView},
    {"Tile", OfTile},
    {"Transpose", OfTranspose},
    {"Trilu", [](Backward& b, int) { return Repeat(b, b.dy()); }},
    {"Unsqueeze", OfView},
};

}  // namespace

std::span<const Rule> MovementRules() { return kRules; }

}  // namespace weft::gradients
