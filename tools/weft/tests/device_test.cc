// --device, with a plugin for simulated GPUs that has kernels for Add and Mul.

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

class DeviceFlagTest : public ::testing::Test {
 protected:
  std::string OutputOf(const Words& arguments) const {
    const Outcome outcome = Weft(arguments, with_plugin_);
    EXPECT_TRUE(Succeeded(outcome));
    return outcome.out;
  }

  const TempFolder folder_;
  const std::string plugins_ = std::filesystem::absolute("core/session/tests");
  const ProcessOptions with_plugin_ = {.environment = {"WEFT_PLUGIN_PATH=" + plugins_}};
  const std::string model_ = WriteModel(folder_ / "model.onnx", R"(
      g (float[2] x) => (float[2] y) {
        [add] sum = Add(x, x)
        [negate] negative = Neg(sum)
        [square] y = Mul(negative, negative)
      })");
  const Words run_ = {"run", model_, "--input",
                      WriteTensor(folder_ / "x.npy", Tensor::Of<float>({2}, {1, 2}))};
};

TEST_F(DeviceFlagTest, RunsHereAndOnWorkers) {
  const Words run = run_ + Words{"--device", "simulated"};
  EXPECT_EQ(OutputOf(run), "y: float32 [2]\n  4 16\n");
  const Json report = Json::parse(OutputOf(run + Words{"--local", "2", "--json"}));
  EXPECT_EQ(report["workers"][0]["device"], "simulated:0");
  EXPECT_EQ(report["workers"][1]["device"], "simulated:1");
}

TEST_F(DeviceFlagTest, PlanShowsWhatStaysOnTheCpu) {
  const Words plan = {"plan", model_, "--device", "simulated"};
  const Json stage = Json::parse(OutputOf(plan + Words{"--json"}))["stages"][0];
  EXPECT_EQ(stage["host_nodes"],
            Json::parse(R"([{"name": "negate", "op": "Neg", "reason": "unsupported"}])"));
  EXPECT_EQ(stage["copies"], Json::parse(R"([{"value": "x", "to": "device"},
                                             {"value": "sum", "to": "host"},
                                             {"value": "negative", "to": "device"}])"));
  const std::string text = OutputOf(plan);
  for (const char* part : {"Neg       negate\n", "cpu        sum\n", "simulated  negative\n"}) {
    EXPECT_TRUE(absl::StrContains(text, part)) << text;
  }
}

TEST_F(DeviceFlagTest, SaysWhyADeviceCannotBeUsed) {
  EXPECT_TRUE(Failed(Weft(run_ + Words{"--device", "cuda 0"}), 2, {"is not a device"}));
  EXPECT_TRUE(Failed(Weft({"worker", "--device", "simulated"}), 2, {"not installed"}));
  EXPECT_TRUE(Failed(Weft(run_ + Words{"--device", "simulated:9", "--local", "1"}, with_plugin_), 2,
                     {"local worker 0", "simulated:9", "simulated:2"}));
  const WorkerProcess worker;
  EXPECT_TRUE(Failed(Weft(run_ + Words{"--device", "cuda", "--cluster", worker.address()}), 2,
                     {worker.address(), "has no GPU"}));

  const std::string whole = Contents(plugins_ + "/libweft-device-simulated.so");
  WriteFile(folder_ / "libweft-device-cuda.so", whole.substr(0, 5000));
  const Outcome listed =
      Weft({"plugins", "--json"}, {.environment = {"WEFT_PLUGIN_PATH=" + folder_.path()}});
  ASSERT_TRUE(Succeeded(listed));
  const Json cuda = Json::parse(listed.out).back();
  EXPECT_EQ(cuda["kind"], "device");
  EXPECT_EQ(cuda["available"], false);
  EXPECT_TRUE(absl::StrContains(cuda["reason"].get<std::string>(), "truncated")) << cuda;
}

TEST_F(DeviceFlagTest, AFileWithACollectiveLoadsButNeedsRanks) {
  const std::string model = WriteModel(folder_ / "sum.onnx", R"(
      g (float[2] x) => (float[2] y) { [sum] y = tensorweft.AllReduce<reduction = "max">(x) })");
  EXPECT_TRUE(absl::StrContains(OutputOf({"plan", model}), "sum"));
  EXPECT_TRUE(Failed(Weft({"run", model, "--input", folder_ / "x.npy"}), 2,
                     {"node \"sum\" (AllReduce) is a collective", "ParallelExecutor"}));
}

}  // namespace
}  // namespace weft::testing
