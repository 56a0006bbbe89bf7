// The gradients of convolutions, pools and normalisations.

#include <algorithm>
#include <utility>

#include "core/graph/gradients/broadcasting.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/graph/gradients/rules.h"
#include "core/graph/rewrite/fused_ops.h"

namespace weft::gradients {
namespace {

// Sums [N,C,...] to [C].
ValueId SumByChannel(Backward& b, ValueId id) {
  const ValueId planes = b.Op("Reshape", {id, b.Ints({0, 0, -1})});
  const ValueId rows = b.Op("ReduceSum", {planes, b.Ints({2})}, {{"keepdims", 0}});
  return b.Op("ReduceSum", {rows, b.Ints({0})}, {{"keepdims", 0}});
}

Dims WithChannelsLast(Dims dims) {
  if (dims && dims->size() > 2) std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
  return dims;
}

ValueId ChannelsLast(Backward& b, ValueId id) {
  return b.Kernel(fused::kChannelsLast, {id}, {}, WithChannelsLast(b.DimsOf(id)));
}

// The gradient of x, by a kernel that gives it with the channels last.
ValueId OfImage(Backward& b, std::string_view op, std::vector<ValueId> inputs) {
  const Dims dims = b.DimsOf(b.x());
  const ValueId dx = b.Kernel(op, std::move(inputs), b.node().attributes, WithChannelsLast(dims));
  return b.Kernel(fused::kChannelsFirst, {dx}, {}, dims);
}

ValueId OfConv(Backward& b, int index) {
  if (index == 2) return SumByChannel(b, b.dy());
  const ValueId dy = b.Shared([&] { return ChannelsLast(b, b.dy()); });
  if (index == 0) return OfImage(b, kConvInputGradient, {dy, b.x(1), b.ShapeOf(b.x(0))});
  return b.Kernel(kConvWeightGradient, {dy, ChannelsLast(b, b.x(0)), b.ShapeOf(b.x(1))},
                  b.node().attributes, b.DimsOf(b.x(1)));
}

ValueId OfMaxPool(Backward& b, int) {
  return OfImage(b, kMaxPoolGradient, {ChannelsLast(b, b.dy()), ChannelsLast(b, b.x())});
}

ValueId OfAveragePool(Backward& b, int) {
  return OfImage(b, kAveragePoolGradient, {ChannelsLast(b, b.dy()), b.ShapeOf(b.x())});
}

// With frozen statistics it is linear in each channel, so the operator itself does the work.
ValueId OfBatchNormalization(Backward& b, int index) {
  const std::vector<ValueId>& outputs = b.node().outputs;
  if (b.Get<int64_t>("training_mode", 0) != 0 ||
      std::any_of(outputs.begin() + 1, outputs.end(), [](ValueId id) { return id != kNoValue; })) {
    return b.Refuse("in training mode");
  }
  if (index == 2) return b.Cast(SumByChannel(b, b.dy()), b.TypeOf(b.x(2)));
  const auto full = [&](int like, double value) {
    return b.Cast(b.FullLike(b.x(like), value), b.TypeOf(b.x(like)));
  };
  const auto normalize = [&](ValueId x, ValueId scale, ValueId mean) {
    return b.Op("BatchNormalization", {x, scale, full(2, 0), mean, b.x(4)},
                {{"epsilon", b.Get("epsilon", 1e-5f)}});
  };
  if (index == 0) return normalize(b.dy(), b.x(1), full(3, 0));
  const ValueId terms = b.Mul(normalize(b.x(0), full(1, 1), b.x(3)), b.dy());
  return b.Cast(SumByChannel(b, terms), b.TypeOf(b.x(1)));
}

ValueId OfLayerNormalization(Backward& b, int index) {
  const Dims dims = b.DimsOf(b.x());
  if (index == 2) return SumTo(b, b.dy(), b.x(2), {dims});
  const Attributes& attributes = b.node().attributes;
  if (index == 1) {
    return SumTo(b, b.Kernel(kLayerNormScaleTerms, {b.dy(), b.x()}, attributes, dims), b.x(1),
                 {dims});
  }
  const auto axis = b.Get<int64_t>("axis", -1);
  const bool scale_is_a_row = (axis == -1 || axis == b.RankOf(b.x()) - 1) &&
                              b.RankOf(b.x(1)) == 1 && b.FixedSize(b.x(1), 0).value_or(1) != 1;
  if (scale_is_a_row)
    return b.Kernel(kLayerNormGradient, {b.dy(), b.x(), b.x(1)}, attributes, dims);
  return b.Kernel(kLayerNormGradient, {b.Mul(b.dy(), b.x(1)), b.x()}, attributes, dims);
}

ValueId OfRmsNormalization(Backward& b, int index) {
  const auto rows = [&](ValueId id) {
    return b.Op("Flatten", {id}, {{"axis", b.Get<int64_t>("axis", -1)}});
  };
  const auto mean = [&](ValueId id) { return b.Op("ReduceMean", {id, b.Ints({1})}); };
  const ValueId x = rows(b.x());
  const ValueId root = b.Shared(
      [&] { return b.Op("Sqrt", {b.Add(mean(b.Mul(x, x)), b.Number(b.Get("epsilon", 1e-5f)))}); });
  const ValueId normalized = b.Div(x, root);
  if (index == 1) {
    const ValueId terms = b.Mul(b.ReshapeLike(normalized, b.x()), b.dy());
    return SumTo(b, terms, b.x(1), {b.DimsOf(b.x())});
  }
  const ValueId scaled = rows(b.Mul(b.dy(), b.x(1)));
  const ValueId along_x = b.Mul(normalized, mean(b.Mul(scaled, normalized)));
  return b.ReshapeLike(b.Div(b.Sub(scaled, along_x), root), b.x());
}

// Each group of an image is a row of a LayerNormalization. In InstanceNormalization, each channel
// is a group.
ValueId OfGroupNormalization(Backward& b, int index) {
  const ValueId groups = b.Ints({0, b.Get<int64_t>("num_groups", 0), -1});
  const auto in_groups = [&](ValueId id) { return b.Op("Reshape", {id, groups}); };
  // Before opset 21, the scale and the bias have an element for each group.
  const ValueId by_scale = b.node().opset < 21 ? groups : b.Ints({0, 0, -1});
  const ValueId dy = b.Shared([&] { return b.Op("Reshape", {b.dy(), by_scale}); });
  if (index == 2) return SumByChannel(b, dy);
  const ValueId x = in_groups(b.x());
  const auto kernel = [&](std::string_view op, ValueId gradient) {
    return b.Kernel(op, {in_groups(gradient), x}, {{"epsilon", b.Get("epsilon", 1e-5f)}},
                    b.DimsOf(x));
  };
  if (index == 1) {
    const ValueId terms = kernel(kLayerNormScaleTerms, dy);
    return SumByChannel(b, b.Reshape(terms, b.Op("Shape", {dy})));
  }
  const ValueId scaled = b.Mul(dy, b.Op("Unsqueeze", {b.x(1), b.Ints({1})}));
  return b.ReshapeLike(kernel(kLayerNormGradient, scaled), b.x());
}

constexpr Rule kRules[] = {
    {"AveragePool", OfAveragePool},
    {"BatchNormalization", OfBatchNormalization, 3},
    {"Conv", OfConv, 3},
    {"GlobalMaxPool", OfMaxPool},
    {"GroupNormalization", OfGroupNormalization, 3},
    {"InstanceNormalization", OfGroupNormalization, 3},
    {"LayerNormalization", OfLayerNormalization, 3},
    {"MaxPool", OfMaxPool},
    {"RMSNormalization", OfRmsNormalization, 2},
};

}  // namespace

std::span<const Rule> NetworkRules() { return kRules; }

}  // namespace weft::gradients
