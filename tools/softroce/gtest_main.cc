// The `main` of tests that need RDMA: it boots the Soft-RoCE guest, and runs them there.
//
// Where the guest cannot be booted they are skipped, with the reason. With WEFT_REQUIRE_GUEST=1
// they fail instead.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

constexpr char kRun[] = "tools/softroce/run";

bool IsOn(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

std::optional<std::string> WhyThereIsNoGuest() {
  FILE* check = popen((std::string(kRun) + " --check 2>&1").c_str(), "r");
  if (check == nullptr) return std::string("cannot start ") + kRun;
  std::string reason(4096, '\0');
  reason.resize(std::fread(reason.data(), 1, reason.size(), check));
  return pclose(check) == 0 ? std::nullopt : std::optional(reason);
}

int RunInGuest(int argc, char** argv) {
  if (const char* report = std::getenv("XML_OUTPUT_FILE")) {
    setenv("SOFTROCE_OUT", std::filesystem::path(report).parent_path().c_str(), 1);
  }
  if (const char* limit = std::getenv("TEST_TIMEOUT")) setenv("SOFTROCE_TIMEOUT", limit, 1);
  std::vector<char*> arguments = {const_cast<char*>(kRun)};
  arguments.insert(arguments.end(), argv, argv + argc + 1);
  execv(kRun, arguments.data());
  std::perror(kRun);
  return 1;
}

class Skipped : public testing::Test {
 public:
  explicit Skipped(std::string reason) : reason_(std::move(reason)) {}
  void TestBody() override { GTEST_SKIP() << reason_; }

 private:
  const std::string reason_;
};

// Runs a stand-in for each test. A skip in a global environment would report them all as passed,
// and one in a listener would still build their fixtures.
void SkipEachTest(const std::string& reason) {
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int i = 0, suites = all.total_test_suite_count(); i < suites; ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const testing::TestInfo& test = *suite.GetTestInfo(j);
      testing::RegisterTest((std::string("NoGuest/") + suite.name()).c_str(), test.name(), nullptr,
                            nullptr, test.file(), test.line(),
                            [reason] { return new Skipped(reason); });
    }
  }
  GTEST_FLAG_SET(filter, "NoGuest/*");
}

}  // namespace

int main(int argc, char** argv) {
  const bool in_guest = IsOn("WEFT_IN_GUEST");
  const std::optional<std::string> obstacle = in_guest ? std::nullopt : WhyThereIsNoGuest();
  if (!in_guest && !obstacle) return RunInGuest(argc, argv);
  if (obstacle && IsOn("WEFT_REQUIRE_GUEST")) {
    std::fprintf(stderr, "WEFT_REQUIRE_GUEST is 1, but %s", obstacle->c_str());
    return 1;
  }
  testing::InitGoogleMock(&argc, argv);
  if (obstacle) SkipEachTest(*obstacle);
  return RUN_ALL_TESTS();
}
