// The `weft` command over gdr, with each end in a process of its own.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

// The guest is emulated, and may share its cores.
constexpr absl::Duration kSlowly = absl::Minutes(12);

Outcome RunSlowly(const Words& arguments) {
  return Process(arguments, {.environment = {"WEFT_GDR_TIMEOUT_MS=30000"}}).Wait(kSlowly);
}

TEST(CommandTest, AModelOverTwoWorkersGivesTheOutputsOfOneProcess) {
  const TempFolder folder;
  const RotationModel model;
  const Words run = {"run", model.Write(folder.path()), "--input", "x=" + folder / "x.npy"};
  ASSERT_TRUE(Succeeded(RunSlowly(run + Words{"--output", folder / "one.npy"})));
  const Outcome split = RunSlowly(run + Words{"--output", folder / "two.npy", "--local", "2",
                                              "--transport", "gdr", "--repeat", "3", "--json"});
  ASSERT_TRUE(Succeeded(split));
  EXPECT_TRUE(model.IsRightInFile(folder / "two.npy"));
  EXPECT_TRUE(Contents(folder / "one.npy") == Contents(folder / "two.npy"));

  const nlohmann::json edges = nlohmann::json::parse(split.out)["edges"];
  bool between_workers = false;
  for (const nlohmann::json& edge : edges) {
    EXPECT_EQ(edge["transport"], "gdr");
    between_workers =
        between_workers || (edge["from"] == 0 && edge["to"] == 1 && edge["bytes"] > 1024);
  }
  EXPECT_TRUE(between_workers) << edges;
}

void ExpectConformance(const Words& flags, int at_least) {
  const Outcome outcome =
      RunSlowly(Words{"conformance", "gdr", "--json", "--timeout", "120"} + flags);
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_GE(nlohmann::json::parse(outcome.out)["passed"], at_least) << outcome.out;
}

TEST(CommandTest, ConformsWithHostMemoryBetweenTwoCards) {
  // Just past the card's largest message, and its queues.
  ExpectConformance({"--largest", "8MiB", "--in-flight", "1100", "--env-a", "WEFT_GDR_CARD=rxe0",
                     "--env-b", "WEFT_GDR_CARD=rxe1"},
                    30);
}

// One side's card reaches its GPU, so each case has one end in place and the other staged. The
// link's cases use no GPU, and are slow with short queues.
TEST(CommandTest, ConformsWithSimulatedGpuMemory) {
  ExpectConformance({"--device", "simulated", "--skip", "Link,LeaksNoPin", "--largest", "1MiB",
                     "--in-flight", "100", "--setting", "gdr.queue_depth=16", "--setting",
                     "gdr.verbs_library=" + DataPath("plugins/gdr/tests/libverbs_shim.so"),
                     "--env-a", "WEFT_SHIM_HAS_DMA_BUF=1"},
                    30);
  // That case keeps each of its tensors, and so makes new arenas, which rightly stay registered.
  // The shim's are host pages, so the case would count them as a leak.
  ExpectConformance({"--device", "simulated", "--case", "LeaksNoPin"}, 1);
}

}  // namespace
}  // namespace weft::testing
