#include "plugins/cuda/tests/models.h"

#include <cmath>
#include <numbers>
#include <random>

#include "core/kernels/testing.h"

namespace weft::cuda {
namespace {

using Axes = std::vector<int64_t>;
using Value = GraphBuilder::Value;

constexpr int64_t kWidth = 32;
constexpr int64_t kHeads = 4;
constexpr int64_t kPositions = 16;
constexpr int kStages = 2;

class Writer {
 public:
  absl::StatusOr<Model> Mlp() {
    Value x = builder_.Input("x", DType::kFloat32, {"batch", kWidth});
    for (stage_ = 0; stage_ < kStages; ++stage_) {
      x = Op("Relu",
             {Op("Gemm", {x, Weight({kWidth, kWidth}), Weight({kWidth})}, {{"transB", 1}})});
    }
    return Finish(Op("Softmax", {Linear(x, kWidth, 10)}));
  }

  // Normalisation and GELU are spelt out, as before opset 17.
  absl::StatusOr<Model> Bert() {
    Value x = SpeltNorm(Embed());
    const Value mask =
        Op("Mul", {Op("Sub", {Number(1), Cast(PaddingMask(), DType::kFloat32)}), Number(-10000)});
    for (stage_ = 0; stage_ < kStages; ++stage_) {
      const Value q = Linear(x, kWidth, kWidth);
      const Value k = Linear(x, kWidth, kWidth);
      const Value v = Linear(x, kWidth, kWidth);
      x = SpeltNorm(Op("Add", {x, Linear(Attend(q, k, v, mask), kWidth, kWidth)}));
      const Value h = Linear(x, kWidth, 4 * kWidth);
      const Value erf = Op("Erf", {Op("Div", {h, Number(std::numbers::sqrt2_v<float>)})});
      const Value gelu = Op("Mul", {Op("Mul", {h, Op("Add", {erf, Number(1)})}), Number(0.5)});
      x = SpeltNorm(Op("Add", {x, Linear(gelu, 4 * kWidth, kWidth)}));
    }
    return Finish(Op("Tanh", {Linear(Op("Gather", {x, Index(0)}, {{"axis", 1}}), kWidth, kWidth)}));
  }

  // The head shares the embedding's weights.
  absl::StatusOr<Model> Gpt2() {
    Value x = Embed();
    const Value causal = Op("LessOrEqual", {positions_, Op("Unsqueeze", {positions_, List({1})})});
    const Value mask = Op("Where", {Op("And", {causal, Cast(PaddingMask(), DType::kBool)}),
                                    Number(0), Number(std::numeric_limits<float>::lowest())});
    for (stage_ = 0; stage_ < kStages; ++stage_) {
      const std::vector<Value> qkv =
          builder_.OpWithOutputs(3, "Split", {FlatGemm(Norm(x), kWidth, 3 * kWidth)},
                                 {{"axis", 2}, {"num_outputs", 3}}, {.stage = stage_});
      x = Op("Add", {x, FlatGemm(Attend(qkv[0], qkv[1], qkv[2], mask), kWidth, kWidth)});
      const Value h = FlatGemm(Norm(x), kWidth, 4 * kWidth);
      const Value cubic = Op("Add", {h, Op("Mul", {Op("Pow", {h, Number(3)}), Number(0.044715)})});
      const Value tanh = Op("Tanh", {Op("Mul", {cubic, Number(0.7978846)})});
      const Value gelu = Op("Mul", {Op("Mul", {h, Number(0.5)}), Op("Add", {tanh, Number(1)})});
      x = Op("Add", {x, FlatGemm(gelu, 4 * kWidth, kWidth)});
    }
    return Finish(Op("MatMul", {Norm(x), Op("Transpose", {embedding_})}));
  }

 private:
  Value Op(const char* op, const std::vector<Value>& inputs, Attributes attributes = {}) {
    return builder_.Op(op, inputs, std::move(attributes), {.stage = std::min(stage_, kStages - 1)});
  }
  Value Weight(const Shape& shape) {
    return builder_.Constant(testing::RandomFloats(shape, random_, -0.5, 0.5));
  }
  Value Number(float value) { return builder_.Constant(Tensor::Scalar(value)); }
  Value Index(int64_t value) { return builder_.Constant(Tensor::Scalar(value)); }
  Value List(const Shape& values) { return builder_.Constant(testing::List(values)); }
  Value Cast(Value x, DType to) { return Op("Cast", {x}, {{"to", static_cast<int64_t>(to)}}); }

  absl::StatusOr<Model> Finish(Value y) {
    builder_.Output("y", y);
    return builder_.Build();
  }

  Value Embed() {
    const Value ids = builder_.Input("ids", DType::kInt64, {"batch", "length"});
    const Value length = Op("Gather", {Op("Shape", {ids}), Index(1)});
    positions_ = Op("Range", {Index(0), length, Index(1)});
    embedding_ = Weight({kVocabulary, kWidth});
    return Op("Add", {Op("Gather", {embedding_, ids}),
                      Op("Gather", {Weight({kPositions, kWidth}), positions_})});
  }

  Value PaddingMask() {
    return Op("Unsqueeze",
              {builder_.Input("mask", DType::kInt64, {"batch", "length"}), List({1, 2})});
  }

  // The batch and the length of `x`, and then `rest`.
  Value ShapeLike(Value x, const Shape& rest) {
    return Op("Concat", {Op("Slice", {Op("Shape", {x}), List({0}), List({2})}), List(rest)},
              {{"axis", 0}});
  }

  Value Linear(Value x, int64_t in, int64_t out) {
    return Op("Add", {Op("MatMul", {x, Weight({in, out})}), Weight({out})});
  }

  Value FlatGemm(Value x, int64_t in, int64_t out) {
    const Value y =
        Op("Gemm", {Op("Reshape", {x, List({-1, in})}), Weight({in, out}), Weight({out})});
    return Op("Reshape", {y, ShapeLike(x, {out})});
  }

  Value Norm(Value x) { return Op("LayerNormalization", {x, Weight({kWidth}), Weight({kWidth})}); }

  Value SpeltNorm(Value x) {
    const Value centred = Op("Sub", {x, Op("ReduceMean", {x, List({-1})})});
    const Value variance = Op("ReduceMean", {Op("Pow", {centred, Number(2)}), List({-1})});
    const Value unit = Op("Div", {centred, Op("Sqrt", {Op("Add", {variance, Number(1e-12)})})});
    return Op("Add", {Op("Mul", {unit, Weight({kWidth})}), Weight({kWidth})});
  }

  Value Attend(Value q, Value k, Value v, Value mask) {
    const auto heads = [&](Value x, const Axes& order) {
      return Op("Transpose", {Op("Reshape", {x, ShapeLike(x, {kHeads, kWidth / kHeads})})},
                {{"perm", order}});
    };
    const Value scores = Op("Div", {Op("MatMul", {heads(q, {0, 2, 1, 3}), heads(k, {0, 2, 3, 1})}),
                                    Number(std::sqrt(float{kWidth} / kHeads))});
    const Value y =
        Op("MatMul", {Op("Softmax", {Op("Add", {scores, mask})}), heads(v, {0, 2, 1, 3})});
    return Op("Reshape",
              {Op("Transpose", {y}, {{"perm", Axes{0, 2, 1, 3}}}), ShapeLike(q, {kWidth})});
  }

  GraphBuilder builder_;
  std::mt19937 random_{1};
  int stage_ = 0;
  Value positions_;
  Value embedding_;
};

}  // namespace

absl::StatusOr<Model> MakeModel(Architecture architecture) {
  if (architecture == Architecture::kMlp) return Writer().Mlp();
  return architecture == Architecture::kBert ? Writer().Bert() : Writer().Gpt2();
}

Feeds MakeFeeds(Architecture architecture, int64_t batch, int64_t length) {
  std::mt19937 random(batch * length);
  if (architecture == Architecture::kMlp) {
    return {{"x", testing::RandomFloats({batch, kWidth}, random)}};
  }
  Tensor ids = Tensor::Allocate(DType::kInt64, {batch, length}).value();
  Tensor mask = Tensor::Allocate(DType::kInt64, {batch, length}).value();
  for (int64_t i = 0; i < ids.size(); ++i) {
    ids.mutable_data<int64_t>()[i] = static_cast<int64_t>(random()) % kVocabulary;
    mask.mutable_data<int64_t>()[i] = i % length == 0 || random() % 4 != 0;
  }
  return {{"ids", ids}, {"mask", mask}};
}

}  // namespace weft::cuda
