#include "core/graph/graph_codec.h"

#include <random>

#include "core/base/testing.h"
#include "core/graph/subgraphs.h"
#include "core/graph/test_graphs.h"

namespace weft::testing {
namespace {

TestGraph RandomGraph(std::mt19937_64& random, bool is_body = false) {
  const auto number = [&] { return static_cast<int64_t>(random()) >> (random() % 64); };
  const auto attribute = [&]() -> Attribute {
    const std::vector<Attribute> choices = {number(),
                                            static_cast<float>(number()) / 7,
                                            std::string(random() % 4, static_cast<char>(random())),
                                            Tensor::Of<bool>({2, 1}, {true, random() % 2 == 0}),
                                            std::vector<int64_t>{INT64_MIN, number(), INT64_MAX},
                                            std::vector<float>(random() % 3, -0.5f),
                                            std::vector<std::string>(random() % 3, "text")};
    return choices[random() % choices.size()];
  };
  TestGraph graph;
  graph.Input("x", {"batch", Dim(), 3});
  graph.Input("scalar", {}, DType::kBfloat16);
  graph.Constant(Tensor::Of<int64_t>({2}, {number(), number()}));
  graph.Constant(*Tensor::Allocate(DType::kFloat32, {3, 0}));
  if (!is_body) graph.Unread("large", {1 << 20, 1 << 12});
  const auto any_value = [&] { return static_cast<ValueId>(random() % graph.values.size()); };
  for (int i = static_cast<int>(random() % 8); i > 0; --i) {
    graph.Op(absl::StrCat("n", i), i % 2 == 0 ? "Add" : "user.Op", {any_value(), kNoValue},
             {{"a", attribute()}, {"b", attribute()}});
    if (random() % 2 == 0) graph.nodes.back().pipeline_stage = i - 2;
    if (random() % 8 == 0) {
      graph.nodes.back().subgraphs["body"] =
          std::make_shared<Graph>(RandomGraph(random, /*is_body=*/true));
    }
  }
  graph.outputs = {any_value(), any_value()};
  return graph;
}

TEST(GraphCodecTest, RoundTripsRandomGraphs) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 200; ++i) {
    const Graph graph = RandomGraph(random);
    ASSERT_OK_AND_ASSIGN(const Graph decoded, DecodeGraph(EncodeGraph(graph)));
    ASSERT_EQ(Dump(decoded), Dump(graph));
  }
}

TEST(GraphCodecTest, WithholdsLargeWeightsThatAreInMemory) {
  TestGraph graph;
  graph.Constant(Tensor::Of<float>({256}, std::vector<float>(256)));
  graph.Constant(Tensor::Of<float>({257}, std::vector<float>(257)));
  ASSERT_OK_AND_ASSIGN(const Graph decoded, DecodeGraph(EncodeGraph(graph)));
  EXPECT_NE(decoded.values[0].weight->tensor(), nullptr);
  EXPECT_TRUE(std::holds_alternative<std::monostate>(decoded.values[1].weight->data));
  EXPECT_EQ(decoded.values[1].weight->shape, Shape{257});
}

TEST(GraphCodecTest, RefusesInconsistentGraphs) {
  const auto decode = [](auto spoil) {
    TestGraph graph;
    graph.Constant(Tensor::Scalar(1.0f));
    graph.outputs = {graph.Op("y", "Relu", {0})};
    spoil(graph);
    return DecodeGraph(EncodeGraph(graph));
  };
  EXPECT_FAILS(decode([](Graph& g) { g.nodes[0].inputs = {7}; }), "no value 7");
  EXPECT_FAILS(decode([](Graph& g) { g.nodes[0].inputs = {1}; }), "before it is produced");
  EXPECT_FAILS(decode([](Graph& g) { g.values[0].weight->shape = {9}; }), "not of its type");
  EXPECT_FAILS(decode([](Graph& g) { g.values[0].dtype = DType::kInt64; }), "not of its type");
  EXPECT_FAILS(decode([](TestGraph& g) { g.Unread("w", {INT64_MAX, 2}); }), "too large");
  EXPECT_FAILS(decode([](TestGraph& g) { g.Unread("w", {2}); }), "without its elements");
}

TEST(GraphCodecTest, RefusesBodiesThatAreInvalidNameFilesOrNestTooDeeply) {
  const auto decode = [](Graph graph, int depth) {
    for (; depth > 0; --depth) {
      TestGraph outer;
      outer.Op("loop", "Loop", {});
      outer.nodes[0].subgraphs["body"] = std::make_shared<Graph>(std::move(graph));
      graph = std::move(outer);
    }
    return DecodeGraph(EncodeGraph(graph));
  };
  EXPECT_OK(decode({}, kMaxBodyDepth));
  EXPECT_FAILS(decode({}, kMaxBodyDepth + 1), "nest too deeply");
  EXPECT_FAILS(decode({.outputs = {7}}, 2), "\"loop\"", "no value 7");
  TestGraph body;
  body.Unread("w", {1024});
  EXPECT_FAILS(decode(body, 1), "\"w\"", "too large for a body");
}

TEST(GraphCodecTest, RefusesEveryTruncationAndTrailingBytes) {
  std::mt19937_64 random(2);
  const std::string bytes = EncodeGraph(RandomGraph(random));
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FAILS(DecodeGraph(bytes.substr(0, size)), "cannot decode");
  }
  EXPECT_FAILS(DecodeGraph(bytes + "x"), "follow its end");
}

TEST(GraphCodecTest, MutatedBytesGiveAnErrorOrASoundGraph) {
  std::mt19937_64 random(3);
  int accepted = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string bytes = EncodeGraph(RandomGraph(random));
    for (int n = 0; n <= i % 3; ++n) bytes[random() % bytes.size()] = static_cast<char>(random());
    const absl::StatusOr<Graph> graph = DecodeGraph(bytes);
    if (!graph.ok()) continue;
    ++accepted;
    ASSERT_OK(graph->Validate());
    ASSERT_OK_AND_ASSIGN(const Graph again, DecodeGraph(EncodeGraph(*graph)));
    ASSERT_EQ(Dump(again), Dump(*graph));
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 3000);
}

}  // namespace
}  // namespace weft::testing
