#include "plugins/cuda/checks/cases.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/graph/graph.h"

namespace weft::cuda {
namespace {

using enum DType;
using Axes = std::vector<int64_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Tensor List(const Shape& values) {
  return Tensor::Of<int64_t>({std::ssize(values)}, std::span<const int64_t>(values));
}

class Table {
 public:
  Table() {
    AddFunctions();
    AddArithmetic();
    AddLayouts();
    AddGathers();
    AddRows();
    AddProducts();
    AddErrors();
  }

  std::vector<KernelCase> cases;

 private:
  // The result is valid until the next call.
  KernelCase& Add(std::string op, std::vector<Tensor> inputs, Attributes attributes = {}) {
    return cases.emplace_back(std::move(op), std::move(inputs), std::move(attributes));
  }

  void AddFused(std::string op, std::vector<Tensor> inputs, Attributes attributes = {}) {
    KernelCase& added = Add(std::move(op), std::move(inputs), std::move(attributes));
    added.domain = kInternalDomain;
    added.opset = 1;
  }

  // Numbers in [low, high). Other types get random bytes, of which half are zero.
  Tensor Random(DType dtype, Shape shape, double low = -4, double high = 4) {
    Tensor tensor = Tensor::Allocate(dtype, std::move(shape)).value();
    std::uniform_real_distribution<double> uniform(low, high);
    const auto fill = [&]<typename T>(T) {
      for (T& value : tensor.mutable_values<T>()) value = static_cast<T>(uniform(random_));
      return tensor;
    };
    if (dtype == kFloat32) return fill(float{});
    if (dtype == kFloat64) return fill(double{});
    if (dtype == kInt32) return fill(int32_t{});
    if (dtype == kInt64) return fill(int64_t{});
    for (std::byte& byte : tensor.mutable_bytes()) {
      byte = static_cast<std::byte>(random_() % 2 * random_());
    }
    return tensor;
  }

  Tensor Floats(Shape shape) { return Random(kFloat32, std::move(shape), -1, 1); }

  void AddFunctions() {
    const Tensor edges = Tensor::Of<float>({7}, {0, -0.0f, 30, -30, kInfinity, -kInfinity, kNan});
    for (const char* op : {"Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "IsNaN", "LeakyRelu", "Log",
                           "Neg", "Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh"}) {
      Add(op, {Random(kFloat32, {3, 211})});
      Add(op, {edges});
    }
    for (const char* op : {"Abs", "Neg", "Relu"}) {
      Add(op, {Random(kInt32, {33})});
      Add(op, {List({INT64_MIN, -1, 0, INT64_MAX})});
    }
    for (const char* form : {"none", "tanh"}) {
      Add("Gelu", {Random(kFloat32, {700}, -12, 12)}, {{"approximate", form}});
    }
    Add("Relu", {Floats({2'100'000})});  // More elements than a launch has threads.
    Add("Relu", {Floats({0, 3})});
    Add("Clip", {edges});
    Add("Clip", {Floats({50}), Tensor::Scalar(-0.5f), Tensor::Of<float>({1, 1}, {0.25})});
    Add("Clip", {Floats({50}), {}, Tensor::Scalar(0.0f)});
    Add("Not", {Random(kBool, {70})});
    for (const DType to : {kFloat32, kFloat64, kInt32, kInt64, kUint8, kBool}) {
      const Attributes attributes = {{"to", static_cast<int64_t>(to)}};
      for (const DType from : {kFloat32, kFloat64, kInt32, kInt64, kUint8, kBool}) {
        Add("Cast", {Random(from, {40}, -400, 400)}, attributes);
      }
      Add("Cast", {edges}, attributes);
      Add("Cast", {List({INT64_MIN, int64_t{1} << 40, INT64_MAX})}, attributes);
    }
    Add("CastLike", {Random(kInt64, {9}), Floats({})});
  }

  void AddArithmetic() {
    const std::pair<Shape, Shape> shapes[] = {
        {{5, 67}, {5, 67}}, {{2, 3, 4}, {4}},          {{}, {9}},
        {{}, {}},           {{2, 1, 4, 1}, {3, 1, 5}}, {{0, 3}, {1, 3}}};
    for (const auto& [a, b] : shapes) {
      for (const char* op : {"Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "LessOrEqual",
                             "Greater", "GreaterOrEqual"}) {
        for (const DType dtype : {kFloat32, kInt32, kInt64}) {
          Add(op, {Random(dtype, a), Random(dtype, b)});
        }
      }
      for (const char* op : {"And", "Or", "Xor", "Equal"}) {
        Add(op, {Random(kBool, a), Random(kBool, b)});
      }
      Add("Div", {Floats(a), Floats(b)});
      Add("Pow", {Random(kFloat32, a, 0.1, 3), Floats(b)});
      for (const DType dtype : {kUint8, kFloat16, kFloat32, kInt64}) {
        Add("Where", {Random(kBool, b), Random(dtype, a), Random(dtype, {})});
      }
    }
    const Tensor edges = Tensor::Of<float>({4}, {0, 1, -kInfinity, kNan});
    for (const char* op : {"Min", "Max", "Div", "Equal", "LessOrEqual"}) {
      Add(op, {edges, edges.View({4, 1})});
    }
    for (const char* op : {"Add", "Mul"}) Add(op, {List({INT64_MAX, INT64_MIN}), List({3})});
    for (const float power : {2.0f, 3.0f, -1.0f}) Add("Pow", {Floats({40}), Tensor::Scalar(power)});
    Add("Pow", {Floats({40}), List({3})});
    Add("Sum", {Floats({3, 1}), Floats({4}), Floats({2, 1, 1})});
    Add("Max", {Floats({3})});
  }

  // The sizes decide how wide a word the copy can use, so many are tried.
  void AddLayouts() {
    for (int round = 0; round < 60; ++round) {
      const DType dtype = std::array{kUint8, kFloat16, kFloat32, kInt64}[round % 4];
      Shape shape(1 + (random_() % 4));
      for (int64_t& dim : shape) dim = std::array{1, 2, 3, 4, 8, 16}[random_() % 6];
      const Tensor x = Random(dtype, shape, -1e6, 1e6);
      Axes order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_);
      const int64_t axis = order[0];
      const int64_t cut = static_cast<int64_t>(random_()) % (shape[axis] + 1);
      const int64_t step = std::array{1, 1, 2, -1, -3}[round % 5];

      Add("Transpose", {x}, {{"perm", order}});
      Add("Slice", {x, List({cut}), List({step * 100}), List({axis}), List({step})});
      Add("Split", {x, List({cut, shape[axis] - cut})}, {{"axis", axis}}).outputs = 2;
      shape[axis] = cut;
      Add("Concat", {Random(dtype, shape), x, x}, {{"axis", axis}});
      shape[axis] = 1;
      Add("Expand", {Random(dtype, shape), List(x.shape())});
      Add("Gather", {x, Random(kInt64, {3}, -x.dim(axis), x.dim(axis))}, {{"axis", axis}});
    }
    const Tensor x = Floats({2, 1, 5, 6});
    Add("Slice", {x}, {{"starts", Axes{1}}, {"ends", Axes{2}}}).opset = 9;
    Add("Split", {x}, {{"axis", -1}, {"num_outputs", 3}}).outputs = 3;
    for (const char* op : {"Dropout", "Flatten", "Identity", "Shape", "Size", "Squeeze"})
      Add(op, {x});
    Add("Reshape", {x, List({0, -1})});
    Add("Unsqueeze", {x, List({0, -1})});
    for (const int64_t diagonal : {-9, -1, 0, 2, 9}) {
      Add("Trilu", {x, List({diagonal})});
      Add("Trilu", {Random(kBool, {7, 4}), List({diagonal})}, {{"upper", 0}});
    }
    Add("ConstantOfShape", {List({3, 5})});
    Add("ConstantOfShape", {List({})}, {{"value", List({-7})}});
    Add("ConstantOfShape", {List({9})}, {{"value", Tensor::Of<bool>({1}, {true})}});
  }

  void AddGathers() {
    const Tensor data = Floats({4, 5, 6});
    Add("Gather", {Floats({90, 8}), Random(kInt32, {3, 401}, -90, 90)});
    Add("Gather", {data, Tensor::Scalar<int64_t>(-1)}, {{"axis", 1}});
    Add("Gather", {data, List({})});
    for (const int64_t axis : {0, 1, -1}) {
      Add("GatherElements", {data, Random(kInt64, {3, 4, 5}, -4, 4)}, {{"axis", axis}});
    }
    Add("GatherND", {data, Random(kInt64, {7, 2}, -4, 4)});
    Add("GatherND", {Random(kBool, {4, 5}), Random(kInt64, {2, 3, 2}, -4, 4)});
    Add("GatherND", {data, Random(kInt64, {4, 3, 1}, -5, 5)}, {{"batch_dims", 1}});
  }

  // A row has one thread, a warp or a block, according to its length.
  void AddRows() {
    for (const int64_t length : {1, 3, 31, 33, 512, 513, 5000}) {
      const Tensor x = Random(kFloat32, {11, length});
      Add("Softmax", {x});
      Add("LogSoftmax", {x});
      Add("LayerNormalization", {x, Floats({length}), Floats({length})}).outputs = 3;
      for (const char* op : {"ReduceMean", "ReduceMin", "ReduceMax"}) Add(op, {x, List({1})});
      Add("ReduceSum", {Random(kInt64, {11, length}), List({1})});
    }
    Add("ReduceMax", {Floats({66'000, 4}), List({1})});  // More rows than a launch has warps.
    const Tensor x = Floats({3, 5, 40});
    Add("Softmax", {x}, {{"axis", 0}});
    Add("Softmax", {Floats({3, 40, 5})}, {{"axis", 1}});
    Add("Softmax", {x}).opset = 11;
    Add("Softmax", {Tensor::Of<float>({2, 2}, {1000, -kInfinity, -kInfinity, -kInfinity})});
    Add("Softmax", {Floats({0, 4})});
    Add("LayerNormalization", {x, Floats({5, 40})}, {{"axis", 1}, {"epsilon", 0.1f}});
    Add("LayerNormalization", {x, Floats({5, 1}), Floats({})});
    Add("LayerNormalization", {Floats({5, 5}), Floats({5, 1})});
    AddFused("LayerNormalization", {x, Floats({2, 1, 1, 40}), Floats({40})});
    for (const char* op : {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax"}) {
      for (const Shape& axes : {Shape{}, {0}, {1}, {0, 2}, {-1, 1}}) {
        Add(op, {x, List(axes)}, {{"keepdims", std::ssize(axes) % 2}});
      }
      Add(op, {Random(kInt32, {6, 7}), List({0})});
      Add(op, {Floats({2, 0}), List({1})});
      Add(op, {Tensor::Of<float>({5}, {1, 2, kNan, 3, 4})});
      Add(op, {x}, {{"noop_with_empty_axes", 1}});
      Add(op, {x}, {{"axes", Axes{-1}}}).opset = 11;
    }
  }

  void AddProducts() {
    const std::pair<Shape, Shape> shapes[] = {
        {{5, 7}, {7, 3}},
        {{1, 7}, {7, 1}},
        {{5, 1}, {1, 3}},
        {{7}, {7}},
        {{7}, {2, 7, 3}},
        {{2, 5, 7}, {7}},
        {{2, 5, 7}, {7, 3}},
        {{5, 7}, {4, 7, 3}},
        {{2, 3, 5, 7}, {2, 3, 7, 4}},
        {{3, 1, 5, 7}, {4, 7, 2}},
        {{9, 1, 5, 7}, {4, 7, 2}},
        {{5, 0}, {0, 3}},
        {{0, 7}, {7, 3}},
        {{96, 256}, {256, 128}}};  // The last would show TF32's errors.
    for (const auto& [a, b] : shapes) Add("MatMul", {Floats(a), Floats(b)});
    for (const int64_t flags : {0, 1, 2, 3}) {
      Add("Gemm",
          {Floats(flags % 2 ? Shape{7, 5} : Shape{5, 7}),
           Floats(flags / 2 ? Shape{3, 7} : Shape{7, 3}), Floats(flags ? Shape{3} : Shape{5, 1})},
          {{"transA", flags % 2}, {"transB", flags / 2}, {"alpha", 0.5f}, {"beta", -2.0f}});
    }
    Add("Gemm", {Floats({5, 7}), Floats({7, 3}), Tensor::Scalar(kNan)}, {{"beta", 0.0f}});
    for (const char* name : {"relu", "gelu_erf", "gelu_tanh"}) {
      AddFused("MatMul", {Floats({2, 5, 7}), Floats({3, 7}), Floats({3}), Floats({2, 5, 3})},
               {{"activation", name}, {"transB", 1}});
      AddFused("Gemm", {Floats({5, 7}), Floats({7, 3}), {}, Floats({2, 1, 3})},
               {{"activation", name}});
    }

    for (const int64_t batch : {1, 2, 9}) {
      const Shape heads = {batch, 6, 3, 4};
      AddFused("Attention", {Floats(heads), Floats(heads), Floats(heads), Floats({batch, 1, 1, 6})},
               {{"axis", -1},
                {"softmax_opset", 13},
                {"scale", 0.5f},
                {"q_perm", Axes{0, 2, 1, 3}},
                {"k_perm", Axes{0, 2, 3, 1}},
                {"v_perm", Axes{0, 2, 1, 3}},
                {"result_perm", Axes{0, 2, 1, 3}}});
    }
    AddFused("Attention", {Floats({4, 3, 2}), Floats({2, 3, 5}), Floats({2, 5, 3})},
             {{"axis", 1}, {"softmax_opset", 11}, {"q_perm", Axes{2, 0, 1}}});
    AddFused("Attention",
             {Floats({2, 3}), Floats({3, 2}), Floats({2, 3}),
              Tensor::Of<float>({2, 2}, {0, -kInfinity, -kInfinity, -kInfinity})},
             {{"axis", -1}, {"softmax_opset", 13}, {"zero_nans", 1}});
  }

  void AddErrors() {
    const Tensor x = Floats({4, 5});
    for (const int64_t index : {int64_t{4}, int64_t{-5}, INT64_MAX, INT64_MIN}) {
      Add("Gather", {x, List({0, index})}).error = "out of range";
      Add("GatherElements", {x, List({index}).View({1, 1})}).error = "out of range";
      Add("GatherND", {x, List({index, 0})}).error = "out of range";
    }
    Add("Add", {x, Floats({4})}).error = "do not broadcast";
    Add("Add", {x, Random(kInt64, {5})}).error = "must be the same";
    Add("Where", {x, x, x}).error = "must be bool";
    Add("Concat", {x, Floats({3, 4})}, {{"axis", 0}}).error = "may differ only";
    Add("Reshape", {x, List({3, -1})}).error = "cannot reshape";
    Add("Expand", {x, List({int64_t{1} << 62, 1, 1})}).error = "too large";
    Add("ConstantOfShape", {List({-2})}).error = "negative";
    Add("MatMul", {x, x}).error = "cannot multiply";
    Add("Gemm", {x, Floats({5, 2}), Floats({3})}).error = "cannot be broadcast";
    Add("Gemm", {Floats({5}), Floats({5, 2})}).error = "must be matrices";
    Add("Softmax", {x}, {{"axis", 2}}).error = "out of range";
    Add("LayerNormalization", {x, Floats({4})}).error = "cannot be broadcast";
    Add("ReduceSum", {x, List({1, 1})}).error = "repeated";
  }

  std::mt19937 random_{1};
};

}  // namespace

std::string KernelCase::Describe() const {
  const auto format = [](std::string* out, const Tensor& input) {
    out->append(input ? input.type_string() : "none");
  };
  return absl::StrCat(domain, domain.empty() ? "" : ".", op, "(",
                      absl::StrJoin(inputs, ", ", format), ")");
}

std::vector<KernelCase> KernelCases() { return Table().cases; }

}  // namespace weft::cuda
