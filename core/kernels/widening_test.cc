#include "core/kernels/widening.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "core/executor/evaluate.h"
#include "core/kernels/support.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using enum DType;

template <typename T>
Tensor Of(std::initializer_list<T> values) {
  return Tensor::Of<T>({std::ssize(values)}, values);
}

TEST(WideningTest, HalvesGiveTheRoundedResultOfFloat32) {
  std::mt19937 random(1);
  for (const DType type : {kFloat16, kBfloat16}) {
    const Tensor a = As(type, RandomFloats({19, 19}, random));
    const Tensor wide = As(kFloat32, a);
    for (const char* op : {"Add", "Div", "PRelu", "MatMul"}) {
      EXPECT_TRUE(Equals(Op(op)({a, a}), As(type, Op(op)({wide, wide}).value()))) << op;
    }
    for (const char* op : {"Exp", "ReduceL2", "Softmax"}) {
      EXPECT_TRUE(Equals(Op(op)({a}), As(type, Op(op)({wide}).value()))) << op;
    }
    EXPECT_TRUE(Equals(Op("ArgMax")({a}), Op("ArgMax")({wide}).value()));
    EXPECT_TRUE(Equals(Op("Less")({a, a.View({19})}), Op("Less")({wide, wide.View({19})}).value()));
    const auto normalized = Op("LayerNormalization").Run({a, a.View({19})}, 2).value();
    EXPECT_EQ(normalized[0].dtype(), type);
    EXPECT_EQ(normalized[1].dtype(), kFloat32);
  }
}

TEST(WideningTest, SmallIntegersWrapRound) {
  EXPECT_TRUE(Equals(Op("Add")({Of<uint8_t>({200}), Of<uint8_t>({100})}), Of<uint8_t>({44})));
  EXPECT_TRUE(Equals(Op("Mul")({Of<uint16_t>({65535}), Of<uint16_t>({65535})}), Of<uint16_t>({1})));
  EXPECT_TRUE(Equals(Op("Div")({Of<int8_t>({-128}), Of<int8_t>({-1})}), Of<int8_t>({-128})));
  EXPECT_FAILS(Op("Mod")({Of<int16_t>({1}), Of<int16_t>({0})}), "division by zero");
  EXPECT_TRUE(Equals(Op("ReduceMin")({Of<int8_t>({})}), Of<int8_t>({127})));
  EXPECT_TRUE(Equals(Op("ArgMax")({Of<int8_t>({-1, 1})}), List({1})));
}

TEST(WideningTest, UnsignedIntegersUseEveryBit) {
  const auto check = []<typename T>(T) {
    constexpr T kMax = std::numeric_limits<T>::max();
    const Tensor x = Of<T>({5, kMax});
    const Tensor top = Of<T>({kMax});
    EXPECT_TRUE(Equals(Op("Div")({x, top}), Of<T>({0, 1})));
    EXPECT_TRUE(Equals(Op("Mod")({x, top}), Of<T>({5, 0})));
    EXPECT_TRUE(Equals(Op("Less")({x, top}), Bools({2}, {true, false})));
    EXPECT_TRUE(Equals(Op("Abs")({x}), x));
    EXPECT_TRUE(Equals(Op("Sign")({x}), Of<T>({1, 1})));
    EXPECT_TRUE(Equals(Op("ReduceMax")({x}), top));
    EXPECT_TRUE(Equals(Op("TopK")({x, List({1})}), top));
    EXPECT_TRUE(Equals(Op("Pow")({List({-1, 2}), top}), List({-1, 0})));
    EXPECT_TRUE(Equals(Op("BitShift", {{"direction", "LEFT"}})({x, x}), Of<T>({160, 0})));
    EXPECT_FAILS(Op("Div")({x, Of<T>({0})}), "division by zero");
  };
  check(uint32_t{});
  check(uint64_t{});
}

// Outputs input 2, which it takes at load, then input 1, which it only looks at then.
kernels::KernelOr CreateProbe(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const Tensor seen, setup.Constant(1));
  WEFT_ASSIGN_OR_RETURN(const Tensor taken, setup.TakeConstant(2));
  EXPECT_EQ(setup.input_dtype(1), kFloat32);
  EXPECT_EQ(taken.dtype(), kFloat32);
  return kernels::MakeKernel([seen, taken](KernelContext& context) {
    EXPECT_EQ(context.input(0).dtype(), kFloat32);
    EXPECT_EQ(context.input(1).data(), seen.data()) << "it was widened again";
    EXPECT_FALSE(context.input(2));
    context.SetOutput(0, taken);
    context.SetOutput(1, context.input(1));
    return absl::OkStatus();
  });
}

TEST(WideningTest, WidensConstantsOnceWhetherOrNotTheTypeIsKnownAtLoad) {
  KernelRegistry registry;
  registry.Register({.op = "Probe", .create = CreateProbe, .pure = true, .types = {kFloat32}});
  registry.Register({.op = "Impure", .create = CreateProbe, .types = {kFloat32}});
  kernels::WidenHalves(registry);
  EXPECT_EQ(registry.Find("", "Probe", 1)->types, (std::vector{kFloat32, kFloat16, kBfloat16}));
  EXPECT_EQ(registry.Find("", "Impure", 1)->types, std::vector{kFloat32});

  const Tensor a = As(kFloat16, Iota({2}));
  const Tensor b = As(kFloat16, Iota({3}));
  for (const DType declared : {kFloat16, kUnknown}) {
    Graph graph;
    graph.inputs = {graph.AddValue({{.dtype = declared}})};
    graph.outputs = {graph.AddValue({}), graph.AddValue({})};
    graph.nodes.push_back(
        {.name = "probe",
         .op = "Probe",
         .opset = 1,
         .inputs = {graph.inputs[0], graph.AddValue({{.dtype = kFloat16}, Weight::Of(a)}),
                    graph.AddValue({{.dtype = kFloat16}, Weight::Of(b)})},
         .outputs = graph.outputs});
    ASSERT_OK_AND_ASSIGN(const auto outputs, EvaluateGraph(registry, graph, std::vector{a}));
    EXPECT_TRUE(Equals(outputs[0], b));
    EXPECT_TRUE(Equals(outputs[1], a));
  }
}

}  // namespace
}  // namespace weft::testing
