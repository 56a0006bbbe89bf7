// Each mistake gets one line that names its cause, the right exit status, and no output file.

#include <sys/stat.h>
#include <unistd.h>

#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

class BadInputTest : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(ListFolder(results_.path()), Words{});
    EXPECT_FALSE(unused_.was_dialled());
  }

  // With a worker that nobody may dial: these faults must be found first.
  Outcome RunEarly(const std::string& model, const Words& flags) const {
    return Weft(Words{"run", model, "--output", output_, "--cluster", unused_.address()} + flags);
  }

  std::string Input(std::string_view name, const Tensor& tensor) const {
    return absl::StrCat("--input=", name, "=",
                        WriteTensor(folder_ / absl::StrCat(name, ".npy"), tensor));
  }

  const TempFolder folder_;
  const TempFolder results_;
  const std::string output_ = results_ / "out.npz";
  const HeldPort unused_{/*listening=*/true};
  const std::string digits_ = "examples/digits/model.onnx";
  const std::string images_ = "--input=images=examples/digits/images.npy";
};

TEST_F(BadInputTest, BadUsage) {
  EXPECT_TRUE(Failed(Weft({}), 2, {"no command", "weft --help"}));
  EXPECT_TRUE(Failed(Weft({"run", digits_, "--ouput", output_}), 2, {"--ouput", "\"--output\"?"}));
}

TEST_F(BadInputTest, AModelThatIsMissingOrDamaged) {
  const std::string whole = Contents(digits_);
  const std::string model = folder_ / "cut.onnx";
  EXPECT_TRUE(Failed(RunEarly(model, {images_}), 2, {model, "No such file"}));
  for (const size_t size : {size_t{100}, whole.size() / 2, whole.size() - 1}) {
    WriteFile(model, whole.substr(0, size));
    EXPECT_TRUE(Failed(RunEarly(model, {images_}), 2, {model, "truncated"}));
  }
  WriteFile(model, "");
  EXPECT_TRUE(Failed(RunEarly(model, {images_}), 2, {model}));
  EXPECT_TRUE(Failed(RunEarly("examples/digits/images.npy", {images_}), 2, {"images.npy", "ONNX"}));
}

TEST_F(BadInputTest, ExternalDataThatIsTruncatedOrMissing) {
  const std::string model = RotationModel().Write(folder_.path());
  const std::string data = folder_ / "weights.data";
  ASSERT_EQ(truncate(data.c_str(), 1000), 0);
  EXPECT_TRUE(Failed(RunEarly(model, {}), 2, {"weights.data", "truncated"}));
  ASSERT_EQ(unlink(data.c_str()), 0);
  EXPECT_TRUE(Failed(RunEarly(model, {}), 2, {"weights.data"}));
}

TEST_F(BadInputTest, ExternalDataOutsideTheModelsFolder) {
  ASSERT_EQ(mkdir((folder_ / "model").c_str(), 0700), 0);
  const std::string model = RotationModel{.data_location = "../secret"}.Write(folder_ / "model");
  EXPECT_TRUE(Failed(RunEarly(model, {"--input", folder_ / "model/x.npy"}), 2, {"../secret"}));
}

TEST_F(BadInputTest, AllUnknownOperatorsComeBeforeAnyOtherComplaint) {
  const std::string model = WriteModel(folder_ / "unknown.onnx", R"(
      g (float[2] x) => (float[2] y) {
        a = Add(x, undefined)
        [first] b = Frobnicate(a)
        [second] y = example.Twiddle(b)
      })");
  EXPECT_TRUE(Failed(RunEarly(model, {"--input=absent.npy"}), 2,
                     {"Frobnicate", "first", "Twiddle", "second"}));
}

TEST_F(BadInputTest, InputsThatAreMissingMisnamedOrRepeated) {
  const Tensor image =
      *Tensor::FromBytes(DType::kFloat32, {1, 1, 8, 8}, std::vector<std::byte>(256));
  EXPECT_TRUE(Failed(RunEarly(digits_, {}), 2, {"missing", "\"images\"", "float32 [batch,1,8,8]"}));
  EXPECT_TRUE(Failed(RunEarly(digits_, {Input("imgaes", image)}), 2,
                     {"\"imgaes\"", "did you mean \"images\"?"}));
  ASSERT_OK(WriteTensorFile(folder_ / "in.npz", {{{"arr_0", image}}}));
  EXPECT_TRUE(Failed(RunEarly(digits_, {"--input", folder_ / "in.npz"}), 2,
                     {"in.npz", "\"arr_0\"", "\"images\""}));
  EXPECT_TRUE(Failed(RunEarly(digits_, {images_, images_}), 2, {"\"images\"", "twice"}));
}

TEST_F(BadInputTest, AnInputOfTheWrongTypeOrShape) {
  EXPECT_TRUE(Failed(RunEarly(digits_, {Input("images", Tensor::Of<double>({0, 1, 8, 8}, {}))}), 2,
                     {"\"images\"", "float64 [0,1,8,8]", "float32 [batch,1,8,8]"}));
  EXPECT_TRUE(Failed(RunEarly(digits_, {Input("images", Tensor::Of<float>({2}, {1, 2}))}), 2,
                     {"\"images\"", "float32 [2]", "float32 [batch,1,8,8]"}));
}

TEST_F(BadInputTest, AnInputFileThatIsMissingOrTruncated) {
  const std::string file = folder_ / "cut.npy";
  EXPECT_TRUE(Failed(RunEarly(digits_, {"--input", "images=" + file}), 2, {file, "No such file"}));
  WriteFile(file, Contents("examples/digits/images.npy").substr(0, 200));
  EXPECT_TRUE(Failed(RunEarly(digits_, {"--input", "images=" + file}), 2, {file, "truncated"}));
}

TEST_F(BadInputTest, AnOutputThatCannotBeWritten) {
  EXPECT_TRUE(Failed(RunEarly(digits_, {images_, "--output", results_ / "no/out.npz"}), 2,
                     {results_ / "no", "does not exist"}));
  EXPECT_TRUE(Failed(RunEarly(digits_, {images_, "--output", results_ / "out.npy"}), 2,
                     {"one tensor, not 2"}));
}

TEST_F(BadInputTest, PlacementThatCannotBeDone) {
  const Words run = {"run", digits_, images_, "--output", output_, "--local", "2"};
  EXPECT_TRUE(Failed(Weft(run + Words{"--pin", "nowhere=0"}), 2, {"nowhere"}));
  EXPECT_TRUE(Failed(Weft(run + Words{"--pin", "*=2"}), 2, {"stage 2"}));
  EXPECT_TRUE(Failed(Weft(run + Words{"--dim", "bacth=2"}), 2, {"bacth", "batch"}));
  EXPECT_TRUE(Failed(Weft(run + Words{"--transport", "pigeon"}), 2, {"pigeon", "shm"}));
  EXPECT_TRUE(Failed(Weft(run + Words{"--memory-limit", "1KiB"}), 1, {"limit"}));
  EXPECT_TRUE(ChildrenOf(getpid()).empty());
}

TEST_F(BadInputTest, AWorkerThatWasNeverStarted) {
  const WorkerProcess running;
  for (const bool listening : {false, true}) {
    const HeldPort port(listening);
    EXPECT_TRUE(Failed(Weft({"run", digits_, images_, "--output", output_, "--timeout", "5",
                             "--cluster", running.address() + "," + port.address()}),
                       1, {"worker 1", port.address()}));
  }
  EXPECT_TRUE(Succeeded(Weft({"run", digits_, images_, "--cluster", running.address()})));
}

TEST_F(BadInputTest, AWorkerThatCannotStart) {
  EXPECT_TRUE(Failed(Weft({"worker", "--listen", "0.0.0.0:0"}), 2, {"0.0.0.0", "--insecure"}));
  EXPECT_TRUE(Failed(Weft({"worker", "--listen", "7070"}), 2, {"7070"}));
  EXPECT_TRUE(Failed(Weft({"worker", "--model-root", folder_ / "no"}), 2, {folder_ / "no"}));
  EXPECT_TRUE(Failed(Weft({"worker", "--listen", unused_.address()}), 1, {unused_.address()}));
}

class BadStepTest : public BadInputTest, public ::testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(All, BadStepTest, ::testing::Values("shm", "tcp", "grpc"),
                         [](const auto& info) { return info.param; });

TEST_P(BadStepTest, NamesTheNodeAndLeavesTheWorkersUsable) {
  const std::string model = WriteModel(folder_ / "lookup.onnx", R"(
      g (int64[n] ids, float[m] bias) => (float[n] y) <float[3] table = {10, 20, 30}> {
        [lookup] rows = Gather(table, ids)
        [shift] y = Add(rows, bias)
      })");
  const WorkerProcess first;
  const WorkerProcess second;
  const auto run = [&](std::initializer_list<int64_t> ids, const Words& flags) {
    return Weft(Words{"run", model, Input("ids", Tensor::Of<int64_t>({std::ssize(ids)}, ids)),
                      Input("bias", Tensor::Of<float>({2}, {1, 2})), "--pin=lookup=0",
                      "--pin=shift=1", "--transport", GetParam(), "--cluster",
                      first.address() + "," + second.address()} +
                flags);
  };
  EXPECT_TRUE(Failed(run({0, 77}, {"--output", output_}), 2,
                     {"lookup", "77", "worker 0", first.address()}));
  EXPECT_TRUE(Failed(run({0, 1, 2}, {"--output", output_, "--repeat", "5", "--json"}), 2,
                     {"shift", "[3]", "[2]", "worker 1", second.address()}));
  EXPECT_EQ(run({2, 0}, {}).out, "y: float32 [2]\n  31 12\n");
}

}  // namespace
}  // namespace weft::testing
