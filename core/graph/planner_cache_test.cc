// Plans for decoders, whose caches must stay on their workers.

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "absl/strings/match.h"
#include "core/base/testing.h"
#include "core/base/units.h"
#include "core/graph/planner.h"
#include "core/graph/test_graphs.h"

namespace weft::testing {
namespace {

constexpr int64_t kWidth = 64;

// Layers of attention, of which the first needs the length of the last one's cache. Each also
// attends to a cache that is never replaced, and to one that is passed through.
TestGraph Decoder(int layers, const std::string& past = "past_key_values",
                  const std::string& present = "present") {
  TestGraph graph;
  ValueId x = graph.Input("x", {"sequence", kWidth});
  const ValueId mask = graph.Input("mask", {"past + sequence"});
  std::map<std::string, ValueId> caches;
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* kind : {"key", "value", "fixed", "passed"}) {
      const std::string name = absl::StrCat(".", layer, ".", kind);
      const bool grows = kind[0] == 'k' || kind[0] == 'v';
      caches[name] = graph.Input(past + name, {grows ? "past" : "source", kWidth});
    }
  }
  const ValueId copy =
      graph.Op("copy", "Identity", {caches[absl::StrCat(".", layers - 1, ".key")]});
  const ValueId length = graph.Op("length", "Shape", {copy}, {{"start", 1}});
  x = graph.Op("start", "Add", {x, graph.Op("zeros", "ConstantOfShape", {length})});

  for (int layer = 0; layer < layers; ++layer) {
    const auto name = [&](const char* part) { return absl::StrCat(".", layer, ".", part); };
    const auto op = [&](const char* part, const char* type, std::vector<ValueId> inputs) {
      return graph.Op("layer" + name(part), type, std::move(inputs));
    };
    const auto project = [&](const char* part, ValueId input) {
      return op(part, "MatMul", {input, graph.Unread("w" + name(part), {kWidth, kWidth})});
    };
    const auto extend = [&](const char* kind) {
      graph.outputs.push_back(graph.Op(present + name(kind), "Concat",
                                       {caches[name(kind)], project(kind, x)}, {{"axis", 0}}));
      return graph.outputs.back();
    };
    const ValueId keys = op("inner.flip", "Transpose", {extend("key")});
    const ValueId scores = op("inner.scores", "MatMul", {project("query", x), keys});
    const ValueId weights = op("inner.soft", "Softmax", {op("inner.mask", "Add", {scores, mask})});
    x = op("sum", "Add", {x, project("out", op("mix", "MatMul", {weights, extend("value")}))});

    const ValueId source = op("inner.source", "Transpose", {caches[name("fixed")]});
    const ValueId cross = op("inner.cross", "MatMul", {x, source});
    x = project("end", op("read", "MatMul", {cross, caches[name("passed")]}));
    graph.outputs.push_back(
        graph.Op(present + name("passed"), "Identity", {caches[name("passed")]}));
  }
  graph.outputs.push_back(x);
  return graph;
}

// The stages that have each input or output.
std::map<std::string, std::set<int>> Homes(const PartitionedGraph& cut) {
  std::map<std::string, std::set<int>> homes;
  for (int stage = 0; const Graph& graph : cut.stages) {
    for (const ValueId id : graph.inputs) homes[graph.values[id].name].insert(stage);
    for (const ValueId id : graph.outputs) homes[graph.values[id].name].insert(stage);
    ++stage;
  }
  return homes;
}

void ExpectCachesStay(const PartitionedGraph& cut, size_t count) {
  EXPECT_EQ(cut.caches.size(), count);
  auto homes = Homes(cut);
  for (const auto& [input, output] : cut.caches) {
    EXPECT_EQ(homes[input].size(), 1) << input;
    if (!output.empty()) {
      EXPECT_EQ(homes[input], homes[output]) << input;
    }
  }
  for (const Plan::Edge& edge : cut.plan.edges) {
    EXPECT_FALSE(absl::StrContains(edge.value, "inner") || edge.value == "copy" ||
                 homes.contains(edge.value))
        << edge.value;
  }
}

absl::StatusOr<PartitionedGraph> Cut(const Graph& graph, int stages,
                                     const PlanOptions& options = {}, uint64_t limit = 0) {
  return PlanGraph(graph, std::vector<uint64_t>(stages, limit), options, FakeKernels());
}

TEST(PlannerCacheTest, NoAutomaticCutMovesACache) {
  for (int stages = 1; stages <= 12; ++stages) {
    // With no past, cutting a cache looks free.
    for (const int64_t past : {0, 1, 4096}) {
      ASSERT_OK_AND_ASSIGN(const auto cut, Cut(Decoder(4), stages, {.dims = {{"past", past}}}));
      ExpectCachesStay(cut, 16);
      for (const Plan::Stage& stage : cut.plan.stages) EXPECT_FALSE(stage.nodes.empty());
    }
  }
}

TEST(PlannerCacheTest, OnlyTheLengthCrossesAtEachLayerBoundary) {
  for (int boundary = 1; boundary < 4; ++boundary) {
    PlanOptions options{.pins = {{"*", 0}}};
    for (int layer = boundary; layer < 4; ++layer)
      options.pins[absl::StrCat("*.", layer, ".*")] = 1;
    ASSERT_OK_AND_ASSIGN(const auto cut, Cut(Decoder(4), 2, options));
    ExpectCachesStay(cut, 16);
    std::set<std::string> crossing;
    for (const Plan::Edge& edge : cut.plan.edges) crossing.insert(edge.value);
    EXPECT_EQ(crossing,
              (std::set<std::string>{"length", absl::StrCat("layer.", boundary - 1, ".end")}));
  }
}

TEST(PlannerCacheTest, APinOrAnAnnotationTakesTheWholeCacheWithIt) {
  std::mt19937 random(1);
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    TestGraph graph = Decoder(3);
    PlanOptions options;
    for (int layer = 0; layer < 3; ++layer) {
      std::vector<Node*> nodes;
      for (Node& node : graph.nodes) {
        if (absl::StrContains(node.name, absl::StrCat(".", layer, "."))) nodes.push_back(&node);
      }
      Node& node = *nodes[random() % nodes.size()];
      const int stage = static_cast<int>(random() % 3);
      if (round % 2 == 0) {
        options.pins[node.name] = stage;
      } else {
        node.pipeline_stage = stage;
      }
    }
    ASSERT_OK_AND_ASSIGN(const auto cut, Cut(graph, 3, options));
    ExpectCachesStay(cut, 12);
    for (const auto& [name, stage] : options.pins) {
      EXPECT_EQ(std::ranges::count(cut.plan.stages[stage].nodes, name), 1) << name;
    }
  }
}

TEST(PlannerCacheTest, OtherNamesAreGivenAsFeedback) {
  const TestGraph graph = Decoder(2, "old", "new");
  ASSERT_OK_AND_ASSIGN(PartitionedGraph cut, Cut(graph, 3));
  EXPECT_TRUE(cut.caches.empty());

  PlanOptions options;
  for (const std::string layer : {".0", ".1"}) {
    for (const char* kind : {".key", ".value", ".passed"}) {
      options.feedback[absl::StrCat("old", layer, kind)] = absl::StrCat("new", layer, kind);
    }
    options.feedback[absl::StrCat("old", layer, ".fixed")] = "";
  }
  ASSERT_OK_AND_ASSIGN(cut, Cut(graph, 3, options));
  EXPECT_EQ(cut.caches, options.feedback);
  ExpectCachesStay(cut, 8);

  EXPECT_FAILS(Cut(graph, 2, {.feedback = {{"old.0.kye", "new.0.key"}}}), "input \"old.0.kye\"",
               "\"old.0.key\"");
  EXPECT_FAILS(Cut(graph, 2, {.feedback = {{"old.0.key", "x"}}}), "output \"x\"", "\"new.0.key\"");
}

TEST(PlannerCacheTest, TheOldAndTheNewCacheCountAgainstTheLimit) {
  const TestGraph graph = Decoder(8);
  // Each key or value takes 1 MiB, so a layer holds 4, and one at a time transposes its keys.
  const PlanOptions options{.dims = {{"past", 4095}, {"sequence", 1}, {"source", 1}}};
  ASSERT_OK_AND_ASSIGN(const auto cut, Cut(graph, 2, options, 18 * kMiB));
  for (const Plan::Stage& stage : cut.plan.stages)
    EXPECT_GT(stage.activation_bytes, 15 * kMiB + kMiB / 2);
  EXPECT_FAILS(Cut(graph, 2, options, 15 * kMiB), "does not fit", "of activations");
  EXPECT_OK(Cut(graph, 4, options, 10 * kMiB));
}

TEST(PlannerCacheTest, ADimensionMayBeAFormulaOfOthers) {
  const auto size_of = [](const std::string& formula, PlanOptions options) -> int64_t {
    TestGraph graph;
    const ValueId mask = graph.Input("mask", {formula}, DType::kInt8);
    graph.Input("other", {"past_sequence_length", "sequence_length"});
    graph.outputs = {graph.Op("b", "Neg", {graph.Op("a", "Neg", {mask})})};
    options.dims.insert({{"past_sequence_length", 1000}, {"sequence_length", 7}});
    return static_cast<int64_t>(Cut(graph, 2, options).value().plan.edges.at(0).bytes);
  };
  EXPECT_EQ(size_of("past_sequence_length + 1", {}), 1001);
  EXPECT_EQ(size_of("2*sequence_length*3 - 2 + past_sequence_length", {}), 1040);
  EXPECT_EQ(size_of("total_sequence_length", {}), 1007);
  EXPECT_EQ(size_of("sequence_length + 1", {.dims = {{"sequence_length + 1", 5}}}), 5);
  // These are plain names, and get the size that a sequence is assumed to have.
  for (const char* name : {"sequence-length", "sequence_length - 8", "sequence_length +",
                           "sequence_length * 9223372036854775807"}) {
    EXPECT_EQ(size_of(name, {}), 128) << name;
  }
}

TEST(PlannerCacheTest, AnInputIsNotFedToALaterStageForItsShape) {
  TestGraph graph;
  const ValueId x = graph.Input("x", {8, 8});
  const ValueId shape = graph.Op("late/shape", "Shape", {x});
  graph.outputs = {graph.Op("late/reshape", "Reshape", {graph.Op("early", "Neg", {x}), shape})};
  ASSERT_OK_AND_ASSIGN(const auto cut, Cut(graph, 2, {.pins = {{"early", 0}, {"late/*", 1}}}));
  EXPECT_EQ(Homes(cut).at("x"), std::set{0});
}

}  // namespace
}  // namespace weft::testing
