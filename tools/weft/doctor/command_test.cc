// Runs `weft doctor`. What it finds of the real machine is not asserted, as that may be any.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// One check's findings, as "VERDICT: DETAIL". The exit status must agree with the report.
Words Find(const std::string& check, const Words& environment = {}) {
  const Outcome outcome = Weft({"doctor", "--json"}, {.environment = environment});
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(outcome.status, report["failures"] == 0 ? 0 : 1) << outcome.err;
  Words lines;
  for (const auto& finding : report["findings"]) {
    if (finding["check"] != check) continue;
    lines.push_back(absl::StrCat(finding["verdict"].get<std::string>(), ": ",
                                 finding["detail"].get<std::string>()));
  }
  return lines;
}

TEST(DoctorCommandTest, CoversEachPartOfTheMachine) {
  const std::string text = Weft({"doctor"}).out;
  for (const char* check : {"plugins", "rdma", "locked-memory", "gpus", "gpudirect", "numa"}) {
    EXPECT_THAT(text, ContainsRegex(absl::StrCat("(ok|absent|warning|failed) +", check, " ")));
  }
  EXPECT_THAT(Find("plugins"), ElementsAre(AllOf(StartsWith("ok: "), HasSubstr("grpc"))));
}

TEST(DoctorCommandTest, FailsForAPluginThatCannotLoad) {
  const TempFolder folder;
  WriteFile(folder / "libweft_cut.so", "half a download");
  const Words environment = {"WEFT_PLUGIN_PATH=relative:" + folder.path()};
  EXPECT_THAT(Find("plugins", environment), AllOf(Contains(StartsWith("failed: cut: ")),
                                                  Contains(StartsWith("warning: \"relative\""))));
  const Outcome outcome = Weft({"doctor"}, {.environment = environment});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("remove " + folder / "libweft_cut.so"));
  EXPECT_THAT(outcome.err, StartsWith("error: this machine failed the check of "));
}

TEST(DoctorCommandTest, FailsForABadSetting) {
  EXPECT_THAT(Find("plugins", {"WEFT_SHM_RING_BYTES=lots"}),
              Contains(AllOf(StartsWith("failed: shm: "), HasSubstr("ring_bytes"))));
}

TEST(DoctorCommandTest, ChecksCredentialsAndShowsNone) {
  EXPECT_THAT(Find("credentials", {"WEFT_TOKEN=0123456789abcdef"}),
              ElementsAre("ok: WEFT_TOKEN is well formed"));
  EXPECT_THAT(Find("credentials", {"WEFT_TOKEN=hunter2"}),
              ElementsAre(AllOf(StartsWith("failed: "), Not(HasSubstr("hunter2")))));
  const TempFolder folder;
  WriteFile(folder / "present", "");
  EXPECT_THAT(Find("credentials",
                   {"WEFT_TLS_CERT=" + folder / "present", "WEFT_TLS_CA=" + folder / "present",
                    "WEFT_TLS_KEY=" + folder / "absent"}),
              ElementsAre(AllOf(StartsWith("failed: "), HasSubstr(folder / "absent"))));
}

TEST(DoctorCommandTest, OpensEachGpuOfTheDouble) {
  const char* library = std::getenv("WEFT_CUDA_RUNTIME_LIBRARY");
  if (library == nullptr) GTEST_SKIP() << "this build has no CUDA toolkit";
  const std::string path = std::filesystem::absolute(library);
  EXPECT_THAT(Find("gpus", {"WEFT_CUDA_RUNTIME_LIBRARY=" + path, "WEFT_CUDA_DOUBLE_DEVICES=2",
                            "WEFT_CUDA_DOUBLE_MEMORY_MIB=512,0"}),
              ElementsAre(AllOf(StartsWith("ok: cuda:0: "), HasSubstr("of 512")),
                          AllOf(StartsWith("warning: "), HasSubstr("cuda:1"))));
}

}  // namespace
}  // namespace weft::testing
