// `weft bench`. What it measures is not checked here, only that it measures.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

TEST(BenchTest, TimesEveryTransportThatConnects) {
  const Outcome outcome = Weft({"bench", "--largest", "1MiB", "--json"});
  ASSERT_TRUE(Succeeded(outcome));
  const nlohmann::json report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report["ranks"], 2);
  Words names;
  for (const nlohmann::json& transport : report["transports"]) {
    if (transport["name"] == "gdr") continue;  // Only some machines have it.
    names.push_back(transport["name"]);
    ASSERT_EQ(transport["sizes"].size(), 4);
    EXPECT_EQ(transport["sizes"].back()["bytes"], 1 << 20);
    for (const char* figure : {"one_way_us", "gigabytes_per_second", "all_reduce_us"}) {
      for (const nlohmann::json& size : transport["sizes"]) EXPECT_GT(size[figure], 0);
    }
  }
  EXPECT_EQ(names, (Words{"shm", "tcp", "grpc"}));
}

TEST(BenchTest, PrintsOneTableForAnyNumberOfRanks) {
  const Outcome outcome = Weft({"bench", "-n", "3", "--transport", "tcp", "--largest", "1MiB"});
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_TRUE(absl::StrContains(outcome.out, "All-reduce of 3")) << outcome.out;
  EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 5) << outcome.out;
}

TEST(BenchTest, FailsForATransportThatWasAskedForAndCannotBeUsed) {
  const Outcome outcome = Weft({"bench", "--transport", "pigeon"});
  EXPECT_NE(outcome.status, 0);
  EXPECT_TRUE(absl::StrContains(outcome.err, "pigeon")) << outcome.err;
}

}  // namespace
}  // namespace weft::testing
