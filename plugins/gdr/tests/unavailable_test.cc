// The `weft` command on a machine that cannot use gdr.

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;

void ExpectOnlyGdrToBeUnavailable(const ProcessOptions& options, const std::string& reason) {
  const Outcome listed = Weft({"plugins", "--json"}, options);
  ASSERT_TRUE(Succeeded(listed));
  std::map<std::string, nlohmann::json> plugins;
  for (const auto& plugin : nlohmann::json::parse(listed.out)) plugins[plugin["name"]] = plugin;
  EXPECT_EQ(plugins["gdr"]["available"], false);
  EXPECT_GT(plugins["shm"]["priority"], plugins["gdr"]["priority"]);
  EXPECT_GT(plugins["gdr"]["priority"], plugins["grpc"]["priority"]);
  EXPECT_THAT(Weft({"plugins"}, options).out, HasSubstr(reason));

  const Words run = {"run",     "examples/digits/model.onnx",
                     "--input", "images=examples/digits/images.npy",
                     "--local", "2"};
  const Outcome unforced = Weft(run, options);
  EXPECT_TRUE(Succeeded(unforced));
  EXPECT_THAT(unforced.out, HasSubstr("0 1 2 3 4 5 6 7 8 9"));
  const Outcome forced = Weft(run + Words{"--transport", "gdr"}, options);
  EXPECT_GT(forced.status, 0);
  EXPECT_THAT(forced.err, HasSubstr(reason));
}

TEST(UnavailableTest, WithNoCard) {
  std::error_code missing;
  if (!std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing) {
    GTEST_SKIP() << "this machine has an RDMA card";
  }
  ExpectOnlyGdrToBeUnavailable({}, "there is no RDMA card");
}

TEST(UnavailableTest, WithNoRdmaCore) {
  ExpectOnlyGdrToBeUnavailable({.environment = {"WEFT_GDR_VERBS_LIBRARY=/missing/libibverbs.so.1"}},
                               "install rdma-core");
}

}  // namespace
}  // namespace weft::testing
