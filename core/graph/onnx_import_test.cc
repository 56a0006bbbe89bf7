#include "core/graph/onnx_import.h"

#include <set>

#include "absl/strings/str_join.h"
#include "core/base/testing.h"
#include "core/graph/test_graphs.h"
#include "core/graph/test_models.h"

namespace weft::testing {
namespace {

constexpr std::string_view kFunction = R"(<domain: "local", opset_import: ["" : 21, "local" : 1]>)";

absl::StatusOr<Graph> Import(const onnx::ModelProto& model, std::set<std::string> missing = {}) {
  return ImportOnnxBytes(model.SerializeAsString(), FakeKernels(std::move(missing)));
}

absl::StatusOr<Graph> Import(const std::string& text, std::set<std::string> missing = {}) {
  return Import(ParseModel(text), std::move(missing));
}

std::string Join(const Graph& graph, std::string Node::* field) {
  return absl::StrJoin(graph.nodes, " ",
                       [&](std::string* out, const Node& node) { *out += node.*field; });
}

std::string TypeOf(const Graph& graph, const std::string& name) {
  return ValueNamed(graph, name).type_string();
}

template <typename T>
std::vector<T> ElementsOf(const Graph& graph, const std::string& name) {
  return ValueNamed(graph, name).weight.value().Load()->ToVector<T>();
}

TEST(ImportTest, SortsAndNamesNodes) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(R"(g (float[2] x) => (float[2] y) {
    [same] y = Neg(c)
    [same] c = Abs(b)
    [Relu_3] b = Exp(a)
    a = Relu(x) })"));
  EXPECT_EQ(Join(graph, &Node::op), "Relu Exp Abs Neg");
  EXPECT_EQ(Join(graph, &Node::name), "Relu_3_1 Relu_3 same same_1");
}

TEST(ImportTest, TakesWhatExportersWrite) {
  onnx::ModelProto model = ParseModel(R"(g (float[1,2] x, float[2] w) => (float[1,2] y)
    <float[2] w = {1, 2}, string[1] unused = {"a"}> { y = ai.onnx.Add(x, w) })");
  model.mutable_opset_import(0)->set_domain("ai.onnx");
  model.add_opset_import()->set_domain("com.unheard.of");
  auto& type = *model.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type();
  type.mutable_shape()->mutable_dim(0)->set_dim_value(-1);
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(model));
  EXPECT_EQ(graph.inputs.size(), 1);
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [?,2]");
  EXPECT_TRUE(graph.nodes[0].Is("Add"));
  EXPECT_EQ(ElementsOf<float>(graph, "w"), (std::vector<float>{1, 2}));
}

TEST(ImportTest, TakesOpsetsUpToTheNewest) {
  const std::string text = "g (float[2] x) => (float[2] y) { y = Relu(x) }";
  for (int opset = 9; opset <= NewestOnnxOpset(); ++opset) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, Import(ParseModel(text, opset)));
    EXPECT_EQ(graph.nodes[0].opset, opset);
  }
  EXPECT_FAILS(Import(ParseModel(text, 0)), "opset 0", "1 to");
  EXPECT_FAILS(Import(ParseModel(text, 999)), "opset 999");
}

TEST(ImportTest, UpgradesOldOpsetsOnlyWhereTheMeaningStays) {
  const auto import = [](const std::string& node, int opset) {
    return Import(ParseModel("g (float[1,2,2,2] x, float[2] c) => (y) { " + node + " }", opset));
  };
  const auto type_of = [&](const std::string& node, int opset) {
    const absl::StatusOr<Graph> graph = import(node, opset);
    return graph.ok() ? TypeOf(*graph, "y") : graph.status().ToString();
  };
  EXPECT_EQ(type_of("y = Reshape<shape = [4, 2], consumed_inputs = [0]>(x)", 1), "float32 [4,2]");
  EXPECT_EQ(type_of("y = Concat(x, x)", 3), "float32 [1,4,2,2]");
  EXPECT_EQ(type_of("y = Add<broadcast = 1>(x, c)", 6), "float32 [1,2,2,2]");
  EXPECT_EQ(type_of("y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)", 7), "float32 [1,2,4,6]");
  EXPECT_FAILS(import("y = Add<broadcast = 1, axis = 1>(x, c)", 6), "Add", "opset 6");
  EXPECT_FAILS(import("y = PRelu(x, c)", 6), "PRelu", "opset 6");
  EXPECT_FAILS(import("y = Dropout(x)", 6), "Dropout", "opset 6");
  EXPECT_FAILS(import("y = BatchNormalization<spatial = 0>(x, c, c, c, c)", 7), "opset 7");
}

TEST(ImportTest, InfersThroughWhatOnnxRuntimesToolsWrite) {
  const std::string text = R"(g (float[n,5,8] x, float[8] s, uint8[6,1,8] q, int8[6,3] w) => (y) {
    a, , inverse, sum = com.microsoft.SkipLayerNormalization(x, x, s)
    b = SimplifiedLayerNormalization(sum, s)
    c = LayerNormalization(b, s)
    d = com.microsoft.MatMulNBits<K = 8, N = 6>(c, q, s)
    e = com.microsoft.DynamicQuantizeMatMul(d, w, s)
    f = com.microsoft.FastGelu(e)
    swapped = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(f, a)
    y = com.microsoft.FusedMatMul<transB = 1>(f, f) })";
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(ParseModel(text, 14)));
  EXPECT_EQ(TypeOf(graph, "inverse"), "float32 [n,5,1]");
  EXPECT_EQ(TypeOf(graph, "f"), "float32 [n,5,3]");
  EXPECT_EQ(TypeOf(graph, "swapped"), "float32 [5,3,8]");
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [n,5,5]");
}

TEST(ImportTest, KeepsACarriedShapeOnlyIfEveryIterationDoes) {
  const auto types = [](const std::string& step) {
    const absl::StatusOr<Graph> graph = Import(R"(g (float[n,2] x) => (y, all) <int64 count = {5}> {
      y, all = Loop(count, , x) <body = b (i, go, float[n,2] v) => (go, next, x) { next = )" +
                                               step + " }> }");
    return graph.ok() ? TypeOf(*graph, "y") + ", " + TypeOf(*graph, "all")
                      : graph.status().ToString();
  };
  EXPECT_EQ(types("Add(v, x)"), "float32 [n,2], float32 [5,n,2]");
  EXPECT_EQ(types("Concat<axis = 1>(v, x)"), "float32 of any shape, float32 [?,n,2]");
}

TEST(ImportTest, ListsUnsupportedTypesWithUnsupportedOperators) {
  const TypeCheck no_doubles = [](const Node& node, std::span<const DType> inputs) {
    const bool refused = (node.Is("Exp") || node.Is("Softsign")) && inputs[0] == DType::kFloat64;
    return refused ? absl::InvalidArgumentError("no float64") : absl::OkStatus();
  };
  const onnx::ModelProto model = ParseModel(R"(g (double[2] x, bool c) => (y) {
    defined = Softsign(x)
    [one] a = Exp(defined)
    y = If(c) <then_branch = t () => (r) { r = Exp(a) },
               else_branch = e () => (r) { [inner] r = Sin(a) }> })");
  EXPECT_EQ(
      ImportOnnxBytes(model.SerializeAsString(), FakeKernels({"Sin"}), no_doubles)
          .status()
          .message(),
      R"(unsupported operators: Exp (node "one" and 1 more; no float64), Sin (node "inner"))");
}

TEST(ImportTest, ReadsTypedFieldsAndEveryFormOfConstant) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(R"(g () => (a, b, c, d, e, f, h, i, j) {
    a = Constant<value = int8[2] {-1, 2}>()
    b = Constant<value = bool[2] {0, 1}>()
    c = Constant<value = uint32[1] {4000000000}>()
    d = Constant<value = double {0.5}>()
    e = Constant<value_int = 7>()
    f = Constant<value_ints = [1, 2]>()
    h = Constant<value_float = 1.5>()
    i = Constant<value_floats = [1.0, 2.0]>()
    j = Constant<value = int64[0] {}>() })"));
  EXPECT_TRUE(graph.nodes.empty());
  EXPECT_EQ(ElementsOf<int8_t>(graph, "a"), (std::vector<int8_t>{-1, 2}));
  EXPECT_EQ(ElementsOf<bool>(graph, "b"), (std::vector<bool>{false, true}));
  EXPECT_EQ(ElementsOf<uint32_t>(graph, "c"), std::vector<uint32_t>{4000000000});
  EXPECT_EQ(ElementsOf<double>(graph, "d"), std::vector<double>{0.5});
  EXPECT_EQ(TypeOf(graph, "e"), "int64 []");
  EXPECT_EQ(ElementsOf<int64_t>(graph, "f"), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(ElementsOf<float>(graph, "h"), std::vector<float>{1.5});
  EXPECT_EQ(TypeOf(graph, "i"), "float32 [2]");
  EXPECT_EQ(TypeOf(graph, "j"), "int64 [0]");
  EXPECT_FAILS(Import(R"(g () => (a) { [s] a = Constant<value_string = "x">() })"), "\"s\"",
               "string");
}

TEST(ImportTest, DensifiesSparseInitializers) {
  const auto import = [](const std::string& indices) {
    onnx::ModelProto model =
        ParseModel("g () => (w) <float[2] w = {5, 6}, " + indices + "> { y = Relu(w) }");
    onnx::GraphProto& graph = *model.mutable_graph();
    onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
    *sparse.mutable_values() = graph.initializer(0);
    *sparse.mutable_indices() = graph.initializer(1);
    sparse.add_dims(2);
    sparse.add_dims(2);
    graph.clear_initializer();
    return Import(model);
  };
  for (const char* indices : {"int64[2] i = {1, 2}", "int64[2,2] i = {0, 1, 1, 0}"}) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, import(indices));
    EXPECT_EQ(ElementsOf<float>(graph, "w"), (std::vector<float>{0, 5, 6, 0}));
  }
  EXPECT_FAILS(import("int64[2] i = {1, 4}"), "\"w\"", "outside [2,2]");
  EXPECT_FAILS(import("int64[1] i = {1}"), "\"w\"", "indices");
}

TEST(ImportTest, InfersOnlyWhatHoldsForEveryInput) {
  const std::string text = R"(g (float[batch,seq,8] x) => (float[1,5,2,4] y)
    <float[1,5,8] r, int64 zero = {0}, int64[2] tail = {2, 4}, int64[1] rest = {-1}> {
    r = Relu(x)
    shape = Shape(r)
    n = Gather(shape, zero)
    n1 = Unsqueeze<axes = [0]>(n)
    target = Concat<axis = 0>(n1, rest, tail)
    y = Reshape(r, target) })";
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(ParseModel(text, 11)));
  EXPECT_EQ(TypeOf(graph, "r"), "float32 [batch,seq,8]");
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [batch,?,2,4]");
}

TEST(ImportTest, KeepsWhatIsKnownAfterAUsersKernel) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(R"(g (float[2] x) => (a, sum, less, double[2] d) {
    a = user.Op(x)
    sum = Add(a, x)
    less = Less(a, a)
    d = user.Op(x) })"));
  EXPECT_EQ(ValueNamed(graph, "a").dtype, DType::kUnknown);
  EXPECT_EQ(TypeOf(graph, "sum"), "float32 of any shape");
  EXPECT_EQ(TypeOf(graph, "less"), "bool of any shape");
  EXPECT_EQ(TypeOf(graph, "d"), "float64 of any shape");
}

TEST(ImportTest, InlinesNestedFunctionsWithTheirAttributesAndStages) {
  onnx::ModelProto model = ParseModel(absl::StrCat(
      R"(g (float[2] x) => (float[2] y, float[2] same) {
        [first] t, same = local.Outer<slope = 0.5>(x)
        [second] y = local.Outer(t) })",
      kFunction,
      "Outer <slope: float = 0.25> (a) => (b, a) { [in] b = local.Inner<k: float = @slope>(a) }",
      kFunction, R"(Inner <k, absent> (p, low) => (q) {
        [leaky] m = LeakyRelu<alpha: float = @k>(p)
        [elu] e = Elu<alpha: float = @absent>(m)
        [clip] q = Clip(e, low) })"));
  model.mutable_graph()->mutable_node(1)->add_device_configurations()->set_pipeline_stage(3);
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(model, {"Outer", "Inner"}));
  EXPECT_EQ(Join(graph, &Node::op), "LeakyRelu Elu Clip Identity LeakyRelu Elu Clip");
  EXPECT_EQ(*NodeNamed(graph, "first/in/leaky").attributes.Get<float>("alpha"), 0.5f);
  EXPECT_EQ(*NodeNamed(graph, "second/in/leaky").attributes.Get<float>("alpha"), 0.25f);
  EXPECT_FALSE(NodeNamed(graph, "first/in/elu").attributes.Has("alpha"));
  EXPECT_EQ(NodeNamed(graph, "first/in/clip").inputs.size(), 1);
  EXPECT_EQ(NodeNamed(graph, "first/in/clip").pipeline_stage, std::nullopt);
  EXPECT_EQ(NodeNamed(graph, "second/in/clip").pipeline_stage, 3);
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [2]");
}

TEST(ImportTest, RefusesRecursiveFunctions) {
  EXPECT_FAILS(Import(absl::StrCat("g (float x) => (y) { y = local.A(x) }", kFunction,
                                   "A (a) => (b) { b = local.B(a) }", kFunction,
                                   "B (a) => (b) { b = local.A(a) }"),
                      {"A", "B"}),
               "\"A\" is recursive");
}

TEST(ImportTest, InlinesOnnxDefinitionsOfOperatorsWithNoKernel) {
  const std::set<std::string> missing = {"Selu", "Gelu", "CastLike", "LayerNormalization"};
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(R"(g (float[n,4] x, float[4] s) => (y) {
    a = Selu(x)
    b = Gelu<approximate = "tanh">(a)
    y = LayerNormalization(b, s) })",
                                                 missing));
  for (const Node& node : graph.nodes) EXPECT_FALSE(missing.contains(node.op)) << node.op;
  EXPECT_NE(Join(graph, &Node::op).find("Tanh"), std::string::npos);
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [n,4]");

  // This operator's definition is written for a later opset than the model's.
  EXPECT_OK(Import(ParseModel("g (float[2] x) => (y) { y = Selu(x) }", 9), missing));
}

TEST(ImportTest, ListsEveryUnsupportedOperatorBeforeAnyOtherFault) {
  const std::string text = absl::StrCat(
      R"(g (float[2] x, string[1] s, bool c) => (nowhere) {
        bad = Add(x)
        [one] a = Sin(undefined)
        [two] b = Sin(x)
        [call] d = local.F(x)
        [act] e = Gelu(x)
        [odd] f = com.acme.Thing(x)
        typeless = CastLike(x, f)
        [branch] h = If(c) <then_branch = t () => (r) { [inner] r = Tan(x) }> })",
      kFunction, "F (a) => (b) { [cos] b = Cos(a) }");
  const absl::Status status =
      Import(text, {"Sin", "Cos", "Tan", "F", "Gelu", "Erf", "Thing", "If", "CastLike"}).status();
  EXPECT_EQ(status.message(),
            R"(unsupported operators: Cos (node "call/cos"), )"
            R"(Gelu (node "act"; its definition needs Erf), If (node "branch"), )"
            R"(Sin (node "one" and 1 more), Tan (node "inner"), com.acme.Thing (node "odd"); )"
            "if an optimiser added a vendor's operators, use the unoptimised export");
}

TEST(ImportTest, NamesTheNodeThatIsInvalid) {
  const auto import = [](const std::string& node) {
    return Import("g (float[2,3] x, int64[2] i, float[1,1,4,4] image) => (y) { [n] " + node + " }");
  };
  EXPECT_FAILS(import("y = Add(x)"), "\"n\"", "1 input", "takes 2");
  EXPECT_FAILS(import("y = Gather(, i)"), "\"n\"", "data is left out");
  EXPECT_FAILS(import("y = Add(x, i)"), "\"n\"", "float32", "int64", "same type");
  EXPECT_FAILS(import("y = Exp(i)"), "\"n\"", "int64", "does not take");
  EXPECT_FAILS(import("y = Concat(x, x)"), "\"n\"", "\"axis\" is missing");
  EXPECT_FAILS(import("y = Concat<axis = 0.5>(x, x)"), "\"n\"", "\"axis\"", "must be INT");
  EXPECT_FAILS(import("y = Relu<colour = 1>(x)"), "\"n\"", "\"colour\"");
  EXPECT_FAILS(import("y = MatMul(x, x)"), "\"n\"", "[2,3]");
  EXPECT_FAILS(import("y = Conv<strides = [0, 1]>(image, image)"), "\"n\"", "\"strides\"");
  EXPECT_FAILS(import("y = Conv(image, x)"), "\"n\"", "dimensions");
  EXPECT_FAILS(import("y = GatherND<batch_dims = -1>(x, i)"), "\"n\"", "\"batch_dims\"");
  EXPECT_FAILS(import("y, m = LayerNormalization<axis = -3>(x, x)"), "\"n\"", "out of range");
  EXPECT_FAILS(import("y = Cast<to = 14>(x)"), "\"n\"", "complex64");
  EXPECT_FAILS(import("y = Relu(ghost)"), "\"n\"", "\"ghost\"");
  EXPECT_FAILS(import("y = Relu(z) z = Relu(y)"), "\"n\"", "cycle");
  EXPECT_FAILS(import("x = Relu(x)"), "\"n\"", "\"x\"");
  EXPECT_FAILS(import("y = weft.Recv()"), "\"n\"", "reserved");
  EXPECT_FAILS(import("y = user.Op<body = b () => (r) { r = Relu(x) }>()"), "\"n\"", "subgraph");
}

TEST(ImportTest, ChecksAnEinsumsEquationBeforeLibonnxTrustsIt) {
  const auto import = [](const std::string& equation) {
    return Import("g (float s, float[2,3] x) => (y) { y = Einsum<equation = \"" + equation +
                  "\">(s, x) }");
  };
  ASSERT_OK_AND_ASSIGN(const Graph plain, import(", ij -> ji"));
  EXPECT_EQ(TypeOf(plain, "y"), "float32 [3,2]");
  ASSERT_OK_AND_ASSIGN(const Graph broadcast, import("...,...->..."));
  EXPECT_EQ(TypeOf(broadcast, "y"), "float32 of any shape");
  EXPECT_FAILS(import(",ij->k"), "label k");
  EXPECT_FAILS(import("...i,ij"), "input 0 has 0 dimensions");
  EXPECT_FAILS(import(",i"), "input 1 has 2 dimensions");
  EXPECT_FAILS(import("ij"), "1 terms for 2 inputs");
  EXPECT_FAILS(import(",i..j"), "must be letters");
}

TEST(ImportTest, RefusesBadInputsAndOutputs) {
  EXPECT_FAILS(Import("g (string[1] x) => (x) {}"), "input \"x\"", "string");
  EXPECT_FAILS(Import("g (seq(float[1]) x) => (x) {}"), "input \"x\"", "not a tensor");
  EXPECT_FAILS(Import("g (float x, float x) => (x) {}"), "\"x\" is defined twice");
  EXPECT_FAILS(Import("g (float x) => (y) {}"), "nothing produces output \"y\"");
  EXPECT_FAILS(Import("g (float x) => () {}"), "no outputs");
  EXPECT_FAILS(Import("g (float x) => (int64 y) { y = Relu(x) }"), "declared as int64", "float32");
  EXPECT_FAILS(Import("g () => (w) <float[3] w = {1, 2}> {}"), "weight \"w\"", "3 elements");
}

TEST(FinishGraphTest, NamesInlinesAndTypesAGraphMadeInCode) {
  TestGraph graph;
  const ValueId x = graph.Input("x", {"n", 2});
  const ValueId scale = graph.Op("", "Constant", {}, {{"value_float", 2.0f}});
  const ValueId inner = graph.Op("y", "Mul", {x, scale});
  graph.outputs = {graph.Op("y", "Softsign", {inner})};
  ASSERT_OK(FinishGraph(graph, FakeKernels({"Softsign"})));
  EXPECT_EQ(&ValueNamed(graph, "y"), &graph.values[graph.outputs[0]]);
  EXPECT_EQ(TypeOf(graph, "y"), "float32 [n,2]");
  EXPECT_TRUE(graph.values[scale].weight.has_value());
  EXPECT_TRUE(graph.nodes.back().Is("Div"));
}

TEST(FinishGraphTest, RefusesAsImportDoesAndChangesNothing) {
  TestGraph graph;
  graph.outputs = {graph.Op("x", "Sin", {graph.Input("x", {2})})};
  const std::string before = Dump(graph);
  EXPECT_FAILS(FinishGraph(graph, FakeKernels({"Sin"})), "unsupported operator: Sin");
  EXPECT_FAILS(FinishGraph(graph, FakeKernels()), "two inputs or outputs", "\"x\"");
  EXPECT_EQ(Dump(graph), before);
}

}  // namespace
}  // namespace weft::testing
