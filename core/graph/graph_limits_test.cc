// Each limit on a model and on a stage's graph, at its edge and past it.

#include "core/graph/graph_limits.h"

#include "core/base/size_limits.h"
#include "core/base/testing.h"
#include "core/base/units.h"
#include "core/graph/graph_codec.h"
#include "core/graph/onnx_import.h"
#include "core/graph/subgraphs.h"
#include "core/graph/test_graphs.h"
#include "core/graph/test_models.h"

namespace weft::testing {
namespace {

using std::string_literals::operator""s;

constexpr std::string_view kFunction = R"(<domain: "local", opset_import: ["" : 21, "local" : 1]>)";

std::string Varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes += static_cast<char>(number);
}

std::string Repeat(std::string_view part, size_t count) {
  std::string whole(part);
  while (whole.size() < part.size() * count) whole += whole;
  whole.resize(part.size() * count);
  return whole;
}

absl::StatusOr<Graph> Import(const onnx::ModelProto& model) {
  KernelCatalog kernels = FakeKernels();
  kernels.has_kernel = [](const Node& node) { return node.domain != "local"; };
  return ImportOnnxBytes(model.SerializeAsString(), kernels);
}

// F0 calls F1 `width` times, and so on. The last is a Relu.
onnx::ModelProto NestedCalls(int functions, int width) {
  std::string text = "g (float x) => (y) { y = local.F0(x) }";
  for (int i = 0; i < functions; ++i) {
    absl::StrAppend(&text, kFunction, "F", i, " (v0) => (v", width, ") {");
    const std::string op = i + 1 < functions ? absl::StrCat("local.F", i + 1) : "Relu";
    for (int j = 0; j < width; ++j) absl::StrAppend(&text, " v", j + 1, " = ", op, "(v", j, ")");
    text += "}";
  }
  return ParseModel(text);
}

TEST(FieldCountTest, CountsAtEveryDepthAndInsideWhatIsMalformed) {
  const auto count = [](const std::string& graph, uint64_t limit) {
    return CheckFieldCount(graph, *onnx::GraphProto::descriptor(), limit,
                           onnx::NodeProto::descriptor());
  };
  // A node with an attribute, whose graph has two nodes.
  const std::string nested = "\x0a\x08\x2a\x06\x32\x04\x0a\0\x0a\0"s;
  EXPECT_EQ(count(nested, 5).value_or(0), 3);
  EXPECT_FAILS(count(nested, 4), "more than 4 fields");
  EXPECT_FAILS(count("\x0a\x7f" + nested.substr(2), 4), "more than 4 fields");
  // An unknown group, with a number in it, and then a node.
  EXPECT_EQ(count("\x7b\x08\1\x7c\x0a\0"s, 4).value_or(0), 1);
}

TEST(ModelLimitsTest, CountsNodesBeforeItParses) {
  // The unfinished group makes the parser give up at once, so the edge costs no memory.
  const auto import = [](uint64_t nodes) {
    const std::string graph = "\x0a\1\x7c" + Repeat("\x0a\0"s, nodes - 1);
    return ImportOnnxBytes("\x3a" + Varint(graph.size()) + graph, FakeKernels());
  };
  EXPECT_FAILS(import(kMaxNodes), "does not parse");
  EXPECT_FAILS(import(kMaxNodes + 1), "has 2000001 nodes", "limit is 2000000");
}

TEST(ModelLimitsTest, AHundredThousandNodesReachAWorker) {
  constexpr int kCount = 100'000;
  onnx::ModelProto model = ParseModel(absl::StrCat("g (float[batch,8] v0) => (v", kCount, ") {}"));
  for (int i = 0; i < kCount; ++i) {
    onnx::NodeProto& node = *model.mutable_graph()->add_node();
    node.set_op_type("Relu");
    node.add_input(absl::StrCat("v", i));
    node.add_output(absl::StrCat("v", i + 1));
  }
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(model));
  ASSERT_OK_AND_ASSIGN(const Graph stage, DecodeGraph(EncodeGraph(graph)));
  EXPECT_EQ(stage.nodes.size(), kCount);
}

TEST(ModelLimitsTest, Rank) {
  const auto import = [](size_t rank) {
    return Import(ParseModel("g (float[1" + Repeat(",1", rank - 1) + "] x) => (x) {}"));
  };
  EXPECT_OK(import(kMaxRank));
  EXPECT_FAILS(import(kMaxRank + 1), "33 dimensions", "limit is 32");
}

TEST(ModelLimitsTest, DepthOfBodies) {
  const auto import = [](int depth) {
    std::string node = "r0 = Relu(x)";
    for (int i = 0; i < depth; ++i) {
      node = absl::StrCat("r", i + 1, " = If(c) <then_branch = t () => (r", i, ") {", node,
                          "}, else_branch = e () => (x) {}>");
    }
    return Import(ParseModel(absl::StrCat("g (bool c, float x) => (r", depth, ") {", node, "}")));
  };
  EXPECT_OK(import(kMaxBodyDepth));
  EXPECT_FAILS(import(kMaxBodyDepth + 1), "at most 16 deep");
}

TEST(ModelLimitsTest, DepthOfCalls) {
  EXPECT_OK(Import(NestedCalls(100, 1)));
  EXPECT_FAILS(Import(NestedCalls(101, 1)), "nest too deeply", "limit is 100");
}

TEST(ModelLimitsTest, RefusesCallsThatExpandTooFarBeforeItInlinesAny) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(NestedCalls(3, 10)));
  EXPECT_EQ(graph.nodes.size(), 1000);
  // It is the outermost call that is refused.
  EXPECT_FAILS(Import(NestedCalls(90, 10)), "function \"F0\"", "1048576 nodes");
}

TEST(ModelLimitsTest, AnArgumentCountsForEachUse) {
  const auto import = [](int uses) {
    std::string body;
    for (int i = 0; i < uses; ++i) absl::StrAppend(&body, " v", i, " = user.Op<t: tensor = @t>(a)");
    onnx::ModelProto model =
        ParseModel(absl::StrCat("g (float x) => (y) { y = local.F<t = uint8[1] {0}>(x) }",
                                kFunction, "F <t> (a) => (v0) {", body, "}"));
    auto& tensor = *model.mutable_graph()->mutable_node(0)->mutable_attribute(0)->mutable_t();
    tensor.set_dims(0, kMiB);
    tensor.set_raw_data(std::string(kMiB, '\0'));
    return Import(model);
  };
  EXPECT_OK(import(1000));
  EXPECT_FAILS(import(1100), "expands in memory to more than 1", "limit");
}

TEST(ModelLimitsTest, TheNameOfASizeCountsForEachValue) {
  const auto import = [](int inputs) {
    return Import(ParseModel(absl::StrCat("g (float[", std::string(kMiB, 'n'),
                                          "] x) => (y) { y = Sum(x", Repeat(",x", inputs), ") }")));
  };
  EXPECT_OK(import(2));
  EXPECT_FAILS(import(1100), "expands in memory");
}

TEST(ModelLimitsTest, SparseTensorsAloneAndTogether) {
  const auto import = [](int count, int64_t bytes) {
    onnx::ModelProto model = ParseModel("g () => () {}");
    for (int i = 0; i < count; ++i) {
      onnx::SparseTensorProto& sparse = *model.mutable_graph()->add_sparse_initializer();
      sparse.add_dims(bytes);
      sparse.mutable_values()->set_name(absl::StrCat("w", i));
      sparse.mutable_values()->set_data_type(onnx::TensorProto::UINT8);
      sparse.mutable_values()->add_dims(0);
      model.mutable_graph()->add_output()->set_name(sparse.values().name());
    }
    return Import(model);
  };
  ASSERT_OK_AND_ASSIGN(const Graph graph, import(4, 256 * kMiB));
  EXPECT_EQ(graph.values[3].weight->tensor()->bytes().back(), std::byte{0});
  EXPECT_FAILS(import(1, (256 * kMiB) + 1), "limit is 256 MiB");
  EXPECT_FAILS(import(5, 256 * kMiB), "\"w4\"", "expands in memory");
}

TEST(StageLimitsTest, CountsAreRefusedBeforeTheirItemsAreRead) {
  const std::string empty = EncodeGraph({});
  const std::string header = empty.substr(0, empty.size() - 4);
  const auto decode = [&](const std::string& before, uint64_t count) {
    return DecodeGraph(header + before + Varint(2 * count));
  };
  EXPECT_FAILS(decode("", kMaxValues), "truncated");
  EXPECT_FAILS(decode("", kMaxValues + 1), "4000001 values", "limit is 4000000");
  EXPECT_FAILS(decode("\0"s, kMaxNodes), "truncated");
  EXPECT_FAILS(decode("\0"s, kMaxNodes + 1), "2000001 nodes", "limit is 2000000");
  // No value and one node, as far as the count of its attributes.
  const std::string node = "\0\2\0\0\0\0\0\0"s;
  EXPECT_FAILS(decode(node, kMaxGraphFields - 1), "truncated");
  EXPECT_FAILS(decode(node, kMaxGraphFields), "50000001 fields", "limit is 50000000");
}

TEST(StageLimitsTest, RankAndBytesOfWeights) {
  const auto with_rank = [](size_t rank) {
    TestGraph graph;
    graph.Input("x", std::vector<Dim>(rank, 1));
    return DecodeGraph(EncodeGraph(graph));
  };
  EXPECT_OK(with_rank(kMaxRank));
  EXPECT_FAILS(with_rank(kMaxRank + 1), "33 dimensions", "limit is 32");

  const auto with_weights = [](int count, int64_t elements) {
    TestGraph graph;
    for (int i = 0; i < count; ++i) graph.Unread("w", {elements});
    return DecodeGraph(EncodeGraph(graph));
  };
  EXPECT_OK(with_weights(2, kMaxWeightBytes / 8));
  EXPECT_FAILS(with_weights(2, (kMaxWeightBytes / 8) + 1), "its weights take", "limit");
  EXPECT_FAILS(with_weights(4, int64_t{1} << 60), "its weights take");  // Their sum wraps to 0.
}

}  // namespace
}  // namespace weft::testing
