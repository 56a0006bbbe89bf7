// `weft conformance` itself: that it can fail, and that no plugin can harm it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <string>

#include "core/base/testing.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

std::string Plugin(std::string_view name) {
  return DataPath(absl::StrCat("core/transport/conformance/tests/libweft_", name, ".so"));
}

std::string Example() { return DataPath("examples/transport/libweft_example.so"); }

Words Broken(const std::string& fault) {
  return {"conformance", Plugin("broken"),       "--setting", "broken.inner=" + Example(),
          "--setting",   "broken.fault=" + fault};
}

struct Fault {
  std::string name;
  std::string caught_by;
  std::string reason;  // A regular expression.
  // Short where the fault is found by a wait that runs out.
  std::string timeout = "20";
};

void PrintTo(const Fault& fault, std::ostream* out) { *out << fault.name; }

class BrokenPlugin : public ::testing::TestWithParam<Fault> {};

TEST_P(BrokenPlugin, IsCaughtByName) {
  const Fault& fault = GetParam();
  const Outcome outcome = Weft(
      Broken(fault.name) + Words{"--json", "--case", fault.caught_by, "--timeout", fault.timeout});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("--case " + fault.caught_by));
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report["failed"], 1);
  const auto& result = report["cases"].at(0);
  EXPECT_EQ(result["name"], fault.caught_by);
  EXPECT_EQ(result["result"], "failed");
  EXPECT_THAT(result["reason"].get<std::string>(), ContainsRegex(fault.reason));
}

const Fault kFaults[] = {
    {"early_done", "FiresDoneOnlyOnceTheBytesHaveArrived", "`done` fired early"},
    {"double_done", "FiresEachDoneExactlyOnce", "of TensorFromTransportOptions fired twice"},
    {"short_copy", "MovesEverySizeInBothDirections", "byte 16384 of 16385 is wrong"},
    {"lost_completion", "HasMoreInFlightThanAnyQueueBothWaysWithTheSameIds",
     "`done` of TensorFromTransportOptions did not fire", "5"},
    {"blocking", "ReturnsAtOnceFromTensorFromTransportOptions",
     "TensorFromTransportOptions blocks: it has not returned", "5"},
    {"slow_call", "ReturnsAtOnceFromTensorFromTransportOptions",
     "TensorFromTransportOptions blocks: it took"},
    {"overrun", "MovesBetweenOddOffsets", "side b: the guard bytes"},
    {"early_release", "StopsReadingASourceThatIsReleasedEarly", "called wrong bytes a success"},
    {"leaked_descriptor", "LeaksNoPin", "descriptors stay open", "5"},
// AddressSanitizer makes mlock do nothing.
#ifndef __SANITIZE_ADDRESS__
    {"leaked_pin", "LeaksNoPin", "stays pinned", "5"},
#endif
    {"crash", "MovesBetweenOddOffsets", "side a: the process crashed with signal 9"},
    {"exit", "MovesBetweenOddOffsets", "side a: the process exited early"},
    {"crash_at_exit", "MovesBetweenOddOffsets", "after the case, the process crashed"},
};

INSTANTIATE_TEST_SUITE_P(Each, BrokenPlugin, ::testing::ValuesIn(kFaults),
                         [](const auto& info) { return info.param.name; });

TEST(ConformanceCommand, PassesTheSamePluginWithNoFault) {
  Words words = Broken("none");
  for (const Fault& fault : kFaults) words = words + Words{"--case", fault.caught_by};
  const Outcome outcome = Weft(words + Words{"--case", "LinkQueues", "--timeout", "60"});
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_THAT(outcome.out, ContainsRegex("passed .* LeaksNoPin\n"));
  EXPECT_THAT(outcome.out, ContainsRegex("skipped .*Busy: the transport has no link\n"));
  EXPECT_THAT(outcome.out, HasSubstr("broken: 8 passed, 0 failed, 1 skipped\n"));
}

TEST(ConformanceCommand, GoesOnAfterACrash) {
  const Outcome outcome = Weft(Broken("crash") + Words{"--case", "OddOffsets,InsideDone"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("FAILED .*OddOffsets: .*\npassed .*InsideDone\n"));
}

TEST(ConformanceCommand, RunsNothingMoreIfTheSidesDoNotConnect) {
  const Outcome outcome = Weft(Broken("no_connection"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("FAILED .*Connects: .*the cable is out"));
  EXPECT_THAT(outcome.out, HasSubstr("LeaksNoPin: not run"));
  EXPECT_THAT(outcome.out, HasSubstr("broken: 0 passed"));
}

TEST(ConformanceCommand, OutlivesAPluginThatCrashesOrFreezesAsItIsMade) {
  EXPECT_TRUE(Failed(Weft(Broken("crash_in_create")), 1, {"libweft_broken.so", "crashed"}));
  EXPECT_TRUE(Failed(Weft(Broken("stop_in_create") + Words{"--timeout", "1"}), 1,
                     {"libweft_broken.so", "stopped answering"}));
}

TEST(ConformanceCommand, GivesEachSideItsOwnVariables) {
  for (const std::string side : {"a", "b"}) {
    const Outcome outcome =
        Weft({"conformance", Plugin("broken"), "--case", "KeepsConnectionsApart", "--env-" + side,
              "WEFT_BROKEN_FAULT=crash"},
             {.environment = {"WEFT_BROKEN_INNER=" + Example()}});
    // In this case only side a releases anything.
    EXPECT_EQ(outcome.status, side == "a" ? 1 : 0) << outcome.out;
  }
}

TEST(ConformanceCommand, LeavesNoProcessWhenItIsKilled) {
  Process weft(Broken("blocking") + Words{"--case", "Connects,ReturnsAtOnce", "--timeout", "600"});
  ASSERT_TRUE(Eventually([&] { return !weft.output_so_far().empty(); }));
  const std::vector<pid_t> sides = ChildrenOf(weft.pid());
  ASSERT_EQ(sides.size(), 2);
  kill(weft.pid(), SIGKILL);
  weft.Wait();
  for (const pid_t side : sides) {
    EXPECT_TRUE(Eventually([&] { return waitpid(side, nullptr, WNOHANG) == side; }));
  }
}

TEST(ConformanceCommand, RefusesWhatItCannotTest) {
  const auto run = [](const Words& words) { return Weft(Words{"conformance"} + words); };
  EXPECT_TRUE(Failed(run({}), 2, {"no plugin was given"}));
  EXPECT_TRUE(Failed(run({"owl"}), 2, {"\"owl\"", "WEFT_PLUGIN_PATH"}));
  EXPECT_TRUE(Failed(run({"inproc"}), 2, {"two processes"}));
  EXPECT_TRUE(Failed(run({"no/such.so"}), 2, {"no/such.so", "No such file"}));
  EXPECT_TRUE(Failed(run({"shm", "--case", "Nonsense"}), 2, {"--case", "Nonsense"}));
  EXPECT_TRUE(Failed(run({"shm", "--skip", "*"}), 2, {"no case to run"}));
  EXPECT_TRUE(Failed(run({"shm", "--largest", "5"}), 2, {"--largest", "1MiB"}));
  EXPECT_TRUE(Failed(run({"shm", "--env-a", "X"}), 2, {"--env-a"}));
  EXPECT_TRUE(
      Failed(run({"shm", "--setting", "shm.rnig_bytes=1"}), 2, {"rnig_bytes", "ring_bytes"}));
  EXPECT_TRUE(Failed(run({"shm", "--device", "simulated"}), 2, {"moves no GPU memory"}));
  EXPECT_TRUE(Failed(run({"shm", "--device", "cpu,simulated"}), 2, {"both sides"}));
  EXPECT_TRUE(Failed(run({Example(), "--setting", "example.chunk_bytes=0"}), 2,
                     {"example is unavailable here", "from 1 to"}));
}

TEST(ConformanceCommand, ExplainsAWrongVersionAndAMissingSymbolWhichHarmNothingElse) {
  const TempFolder folder;
  WriteFile(folder / "libweft_future.so", Contents(Plugin("future")));
  WriteFile(folder / "libweft_mute.so", Contents(Plugin("mute")));
  const ProcessOptions options = {.environment = {"WEFT_PLUGIN_PATH=" + folder.path()}};
  EXPECT_TRUE(Failed(Weft({"conformance", "future"}, options), 2,
                     {"libweft_future.so", "version 2", "rebuild"}));
  EXPECT_TRUE(Failed(Weft({"conformance", "mute"}, options), 2,
                     {"libweft_mute.so", "does not export WeftGetTransportPlugin"}));

  const std::string listing = Weft({"plugins"}, options).out;
  EXPECT_THAT(listing, ContainsRegex("future is unavailable: [^\n]*version 2"));
  EXPECT_THAT(listing, ContainsRegex("mute is unavailable: [^\n]*does not export"));
  EXPECT_TRUE(Succeeded(Weft({"run", DataPath("examples/digits/model.onnx"), "--input",
                              DataPath("examples/digits/images.npy"), "--local", "2"},
                             options)));
}

}  // namespace
}  // namespace weft::testing
