#include "core/training/parameters.h"

#include <gmock/gmock.h>

#include "core/base/glob.h"
#include "core/base/testing.h"
#include "core/graph/test_models.h"

namespace weft {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Names = std::vector<std::string>;

static_assert(MatchesGlob("a*b*c", "a.c.b.c") && MatchesGlob("*", "") && MatchesGlob("[0]", "[0]"));
static_assert(!MatchesGlob("a*a", "a") && !MatchesGlob("*b*c", "cb") && !MatchesGlob("a", "ab"));

absl::StatusOr<ParameterReport> List(const std::string& graph,
                                     const ParameterOptions& options = {}) {
  WEFT_ASSIGN_OR_RETURN(const Model model,
                        Model::FromBytes(testing::ParseModel(graph).SerializeAsString()));
  return ListParameters(model, options);
}

Names Trained(const absl::StatusOr<ParameterReport>& report) {
  EXPECT_OK(report);
  Names names;
  for (const ParameterInfo& info : report.value_or(ParameterReport()).initializers) {
    if (info.trainable) names.push_back(info.name);
  }
  return names;
}

constexpr char kMixed[] = R"(
    g (float[n,2] x, float[n,1] position) => (float[n,2] y)
    <float[2] mean = {0.1, 0.2}, float[2,2] "fc.weight" = {1, 2, 3, 4}, float "fc.half" = {0.5},
     float[2] gain = {1, 1}, float[2] shift = {0, 0}, float[2] m = {0, 1}, float[2] v = {1, 2},
     float[2] additive = {0, -3e38}, float[2] keep = {1, 0}, float[1,2] frequencies = {1, 0.01},
     float[2,2] siren = {1, -2, 3, 1}, float[2,2] table = {0, 1, 0.84147098, 0.54030231},
     float[2] threshold = {3, 4}, int64[2] shape = {-1, 2}, float[2,1] column = {5, 6},
     float[1] offset = {0}> {
      a = Sub(x, mean)
      b = MatMul(a, "fc.weight")
      c = Mul(b, "fc.half")
      d = BatchNormalization(c, gain, shift, m, v)
      e = Mul(d, keep)
      angles = MatMul(position, frequencies)
      rotary = Cos(angles)
      f = MatMul(x, siren)
      wave = Sin(f)
      large = Greater(x, threshold)
      g = Where(large, e, wave)
      h = Reshape(g, shape)
      i = MatMul(h, column)
      j = Add(i, offset)
      y = Sum(j, additive, rotary, table)
    })";

TEST(ParametersTest, TellsWeightsFromConstantsAndSaysWhy) {
  ASSERT_OK_AND_ASSIGN(const ParameterReport report, List(kMixed));
  EXPECT_EQ(Trained(report), (Names{"fc.weight", "gain", "shift", "siren", "column", "offset"}));
  EXPECT_THAT(report.warnings, IsEmpty());
  std::map<std::string, ParameterInfo> infos;
  for (const ParameterInfo& info : report.initializers) infos[info.name] = info;
  for (const auto& [name, words] : {std::pair("mean", "subtracted"),
                                    {"fc.half", "single number"},
                                    {"m", "running statistic"},
                                    {"v", "running statistic"},
                                    {"additive", "mask"},
                                    {"keep", "mask"},
                                    {"frequencies", "rotary"},
                                    {"table", "sines"},
                                    {"threshold", "conditions"},
                                    {"shape", "int64"}}) {
    EXPECT_THAT(infos[name].reason, HasSubstr(words)) << name;
  }
  EXPECT_EQ(infos["fc.weight"].module, "fc");
  EXPECT_THAT(infos["fc.weight"].users, ElementsAre(HasSubstr("MatMul")));
}

TEST(ParametersTest, AGlobReachesConstantsOnlyIfItMatchesNoWeight) {
  EXPECT_EQ(Trained(List(kMixed, {.train = {"fc"}})), Names{"fc.weight"});
  EXPECT_EQ(Trained(List(kMixed, {.train = {"*"}})), Trained(List(kMixed)));
  EXPECT_EQ(Trained(List(kMixed, {.train = {"fc.*", "fc.half", "freq*"}})),
            (Names{"fc.weight", "fc.half", "frequencies"}));
  EXPECT_EQ(Trained(List(kMixed, {.train = {"s*", "mean"}, .freeze = {"siren", "mean"}})),
            Names{"shift"});
}

TEST(ParametersTest, RefusesAGlobThatCanDoNothing) {
  EXPECT_FAILS(List(kMixed, {.train = {"weight"}}), "train \"weight\"", "mean \"*weight*\"");
  EXPECT_FAILS(List(kMixed, {.freeze = {"head"}}), "freeze \"head\"", "weft plan --trainable");
  EXPECT_FAILS(List(kMixed, {.train = {"shape"}}), "cannot train", "int64");
  EXPECT_FAILS(List(kMixed, {.train = {"v"}}), "cannot train", "running statistic");
}

TEST(ParametersTest, WarnsOfMergedWeights) {
  ASSERT_OK_AND_ASSIGN(const ParameterReport report, List(R"(
      g (float[n,2] x) => (float[n,2] y)
      <float[2] ones = {1, 1}, float[2] zeros = {0, 0}, float[2] m = {1, 2},
       float[2,2] cloned = {1, 2, 3, 4}, float[2,2] shared = {5, 6, 7, 8}> {
        variance = Identity(ones)
        a = BatchNormalization(x, ones, zeros, m, variance)
        clone = Identity(cloned)
        b = Gemm(a, cloned, zeros)
        c = MatMul(b, clone)
        d = MatMul(c, shared)
        y = MatMul(d, shared)
      })"));
  EXPECT_EQ(Trained(report), (Names{"zeros", "cloned", "shared"}));
  EXPECT_THAT(
      report.warnings,
      ElementsAre(AllOf(HasSubstr("\"ones\" looks merged"), HasSubstr("none of which")),
                  HasSubstr("\"zeros\" looks merged"), HasSubstr("\"cloned\" looks merged")));
}

TEST(ParametersTest, WarnsOfAnUntiedHeadButNotOfATiedOne) {
  constexpr char kHeads[] = R"(
      g (int64[n] ids) => (float[n,3] y)
      <float[3,2] table = {1, 2, 3, 4, 5, 6}, float[2,3] val_9 = {1, 3, 5, 2, 4, 6},
       float[2,3] other = {1, 3, 5, 2, 4, 7}> {
        h = Gather(table, ids)
        turned = Transpose(table)
        tied = MatMul(h, turned)
        untied = MatMul(h, val_9)
        separate = MatMul(h, other)
        y = Sum(tied, untied, separate)
      })";
  ASSERT_OK_AND_ASSIGN(const ParameterReport report, List(kHeads));
  EXPECT_THAT(report.warnings,
              ElementsAre(HasSubstr("\"val_9\" looks like an untied copy of \"table\"")));
  ASSERT_OK_AND_ASSIGN(const ParameterReport frozen, List(kHeads, {.train = {"other"}}));
  EXPECT_THAT(frozen.warnings, IsEmpty());
}

}  // namespace
}  // namespace weft
