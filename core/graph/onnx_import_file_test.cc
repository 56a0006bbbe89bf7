// Where the importer finds weights, and what it makes of damaged files.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>

#include "core/base/file.h"
#include "core/base/testing.h"
#include "core/base/units.h"
#include "core/graph/onnx_import.h"
#include "core/graph/planner.h"
#include "core/graph/rewrite/optimize.h"
#include "core/graph/test_graphs.h"
#include "core/graph/test_models.h"

namespace weft::testing {
namespace {

constexpr int kCount = 1000;

std::vector<float> Ramp() {
  std::vector<float> ramp(kCount);
  std::iota(ramp.begin(), ramp.end(), 0.0f);
  return ramp;
}

std::string RampBytes() {
  const std::vector<float> ramp = Ramp();
  return {reinterpret_cast<const char*>(ramp.data()), kCount * sizeof(float)};
}

onnx::TensorProto& Declare(onnx::TensorProto& tensor, const std::string& name, int64_t count) {
  tensor.Clear();
  tensor.set_name(name);
  tensor.set_data_type(onnx::TensorProto::FLOAT);
  tensor.add_dims(count);
  return tensor;
}

// A model whose weight "w" has the given `external_data`.
std::string ExternalModel(const std::map<std::string, std::string>& entries,
                          int64_t count = kCount) {
  onnx::ModelProto model = ParseModel("g () => (y) { [n] y = Sin(w) }");
  onnx::TensorProto& tensor = Declare(*model.mutable_graph()->add_initializer(), "w", count);
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    auto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

// A model with the ramp in each form that may stay in the file.
std::string InlineModel() {
  onnx::ModelProto model = ParseModel(R"(g () => (raw, packed, constant) {
    constant = Constant<value = float {0}>() })");
  onnx::GraphProto& graph = *model.mutable_graph();
  Declare(*graph.add_initializer(), "raw", kCount).set_raw_data(RampBytes());
  onnx::TensorProto& packed = Declare(*graph.add_initializer(), "packed", kCount);
  for (const float value : Ramp()) packed.add_float_data(value);
  Declare(*graph.mutable_node(0)->mutable_attribute(0)->mutable_t(), "", kCount)
      .set_raw_data(RampBytes());
  return model.SerializeAsString();
}

class ImportFileTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = ::testing::TempDir() + "import-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    ASSERT_OK_AND_ASSIGN(root_, RealPath(pattern));
    for (const char* folder : {"model", "model/sub", "blobs"}) {
      ASSERT_EQ(mkdir(Path(folder).c_str(), 0700), 0);
    }
  }

  std::string Path(const std::string& name) const { return root_ + "/" + name; }

  std::string Write(const std::string& name, const std::string& bytes) const {
    std::ofstream(Path(name), std::ios::binary) << bytes;
    return Path(name);
  }

  void Link(const std::string& name, const std::string& target) const {
    ASSERT_EQ(symlink(target.c_str(), Path(name).c_str()), 0);
  }

  absl::StatusOr<Graph> Import(const std::string& bytes, std::set<std::string> missing = {}) const {
    return ImportOnnxFile(Write("model/m.onnx", bytes), FakeKernels(std::move(missing)));
  }

  void ExpectRampIn(const Graph& graph, const std::string& name, const std::string& file) const {
    const Weight& weight = ValueNamed(graph, name).weight.value();
    ASSERT_TRUE(std::holds_alternative<FileLocation>(weight.data)) << name;
    EXPECT_EQ(std::get<FileLocation>(weight.data).path, Path(file));
    ASSERT_OK_AND_ASSIGN(const Tensor tensor, weight.Load());
    EXPECT_EQ(tensor.ToVector<float>(), Ramp());
  }

  std::string root_;
};

TEST_F(ImportFileTest, ABodysWeightStaysInTheFileUntilAWorkerBindsIt) {
  onnx::ModelProto model = ParseModel(R"(g (bool c, float[1000] x) => (y) {
    y = If(c) <then_branch = t () => (r) { same = Identity(x) r = Add(same, w) },
               else_branch = e () => (x) {}> })");
  onnx::GraphProto& branch =
      *model.mutable_graph()->mutable_node(0)->mutable_attribute(0)->mutable_g();
  Declare(*branch.add_initializer(), "w", kCount).set_raw_data(RampBytes());
  ASSERT_OK_AND_ASSIGN(
      Graph graph,
      ImportOnnxFile(Write("model/if.onnx", model.SerializeAsString()), FakeKernels()));
  const auto body = [&](const char* name) { return graph.nodes[0].subgraphs.at(name); };
  EXPECT_TRUE(std::holds_alternative<FileLocation>(ValueNamed(graph, "w").weight.value().data));
  EXPECT_EQ(body("then_branch")->weight_bytes(), 0);

  ASSERT_OK(Optimize(graph, FakeKernels()));
  EXPECT_EQ(graph.weight_bytes(), 0);
  EXPECT_EQ(body("else_branch")->weight_bytes(), 0);
  EXPECT_EQ(body("then_branch")->nodes.size(), 1);
  EXPECT_EQ(ValueNamed(*body("then_branch"), "w").weight.value().Load()->ToVector<float>(), Ramp());
}

TEST_F(ImportFileTest, LeavesLargeWeightsInTheModelFile) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Import(InlineModel()));
  for (const char* name : {"raw", "packed", "constant"}) ExpectRampIn(graph, name, "model/m.onnx");
}

TEST_F(ImportFileTest, CopiesTheWeightsOfAModelInMemory) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, ImportOnnxBytes(InlineModel(), FakeKernels()));
  for (const ValueId id : graph.outputs) {
    ASSERT_NE(graph.values[id].weight->tensor(), nullptr);
    EXPECT_EQ(graph.values[id].weight->tensor()->ToVector<float>(), Ramp());
  }
  EXPECT_FAILS(ImportOnnxBytes(ExternalModel({{"location", "w"}}), FakeKernels()), "in memory");
}

TEST_F(ImportFileTest, FindsExternalData) {
  Write("model/sub/w.bin", "pad" + RampBytes());
  for (const char* location : {"sub/w.bin", "./sub/../sub/w.bin"}) {
    ASSERT_OK_AND_ASSIGN(const Graph graph,
                         Import(ExternalModel({{"location", location}, {"offset", "3"}})));
    ExpectRampIn(graph, "w", "model/sub/w.bin");
  }
  ASSERT_OK_AND_ASSIGN(const Graph small,
                       Import(ExternalModel({{"location", "sub/w.bin"}, {"offset", "7"}}, 2)));
  ASSERT_NE(ValueNamed(small, "w").weight->tensor(), nullptr);
  EXPECT_EQ(ValueNamed(small, "w").weight->tensor()->ToVector<float>(), (std::vector<float>{1, 2}));
}

TEST_F(ImportFileTest, TakesExternalDataBeyondFourGibibytes) {
  const std::string data = Write("model/w.bin", "");
  ASSERT_EQ(truncate(data.c_str(), 8 * kGiB), 0);  // A hole, which takes no space.
  const absl::StatusOr<Graph> graph = Import(ExternalModel(
      {{"location", "w.bin"}, {"offset", absl::StrCat(5 * kGiB)}}, 3 * kGiB / sizeof(float)));
  unlink(data.c_str());
  ASSERT_OK(graph);
  EXPECT_EQ(graph->weight_bytes(), 3 * kGiB);
  EXPECT_EQ(std::get<FileLocation>(ValueNamed(*graph, "w").weight->data).offset, 5 * kGiB);
}

TEST_F(ImportFileTest, ChecksExternalDataAtLoad) {
  Write("model/w.bin", RampBytes());
  const auto import = [&](const std::string& key, const std::string& value) {
    return Import(ExternalModel({{key, value}, {"location", "w.bin"}}));
  };
  EXPECT_FAILS(import("offset", "4"), "weight \"w\"", "w.bin is truncated");
  EXPECT_FAILS(import("offset", "18446744073709551615"), "w.bin is truncated");
  EXPECT_FAILS(import("offset", "-4"), "\"-4\"");
  EXPECT_FAILS(import("length", "8"), "takes 4000 bytes");
  EXPECT_FAILS(import("location", ""), "no location");
  EXPECT_FAILS(import("location", "sub"), "is a folder");
  EXPECT_FAILS(import("location", "gone.bin"), "gone.bin", "beside the model");
  EXPECT_FAILS(Import(ExternalModel({{"location", "gone.bin"}}), {"Sin"}), "unsupported operator");
}

TEST_F(ImportFileTest, RefusesExternalDataOutsideTheModelsFolder) {
  Write("secret", RampBytes());
  Write("model/w.bin", RampBytes());
  Link("model/link", "../secret");
  Link("model/up", "..");
  for (const std::string& location : std::vector<std::string>{
           "../secret", "sub/../../secret", Path("model/w.bin"), "link", "up/secret"}) {
    EXPECT_FAILS(Import(ExternalModel({{"location", location}})), "outside the model's folder");
  }
}

TEST_F(ImportFileTest, LoadsFromADownloadCacheOfLinks) {
  Write("blobs/1111", ExternalModel({{"location", "w.bin"}}));
  Write("blobs/2222", RampBytes());
  Link("model/cached.onnx", "../blobs/1111");
  Link("model/w.bin", "../blobs/2222");
  Link("alias", "model");
  for (const char* path : {"model/cached.onnx", "alias/cached.onnx"}) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, ImportOnnxFile(Path(path), FakeKernels()));
    ExpectRampIn(graph, "w", "blobs/2222");
  }
}

TEST_F(ImportFileTest, SaysWhatIsWrongWithAFileThatIsNoModel) {
  EXPECT_FAILS(ImportOnnxFile(Path("absent.onnx"), FakeKernels()), "absent.onnx");
  EXPECT_FAILS(Import(""), "m.onnx is empty");
  EXPECT_FAILS(Import(InlineModel().substr(0, 5000)), "m.onnx is truncated");
  EXPECT_FAILS(Import("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_FAILS(Import("PK\x03\x04"), "zip archive");
  EXPECT_FAILS(Import("Some notes on a model.\n"), "not an ONNX model");
}

TEST(DamagedModelTest, GivesAnErrorOrAGraphThatCanBePlanned) {
  onnx::ModelProto model = ParseModel(R"(g (float[n,2,6,6] x, int64[n] ids) => (float[n,?] y, e)
    <float[2,2,1,1] w = {1, 2, 3, 4}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] all = {-1}> {
      c = Conv<strides = [1, 1], pads = [0, 0, 0, 0], group = 1>(x, w)
      p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
      a, b = Split<axis = 1, num_outputs = 2>(p)
      t = Transpose<perm = [0, 1, 3, 2]>(a)
      m = MatMul(t, b)
      s = Shape(m)
      n = Slice(s, zero, one)
      target = Concat<axis = 0>(n, all)
      r = Reshape(m, target)
      y = local.F<k = 1>(r)
      e = Gather<axis = 0>(table, ids) }
    <domain: "local", opset_import: ["" : 21]> F <k> (a) => (b) {
      g = Gelu(a)
      b = Softmax<axis: int = @k>(g) })");
  Declare(*model.mutable_graph()->add_initializer(), "table", 300)
      .set_raw_data(std::string(1200, '\0'));
  const std::string intact = model.SerializeAsString();
  const KernelCatalog kernels = FakeKernels({"F", "Gelu", "Softmax"});
  ASSERT_OK(ImportOnnxBytes(intact, kernels));

  int accepted = 0;
  const auto check = [&](const std::string& bytes) {
    const absl::StatusOr<Graph> graph = ImportOnnxBytes(bytes, kernels);
    if (!graph.ok()) return;
    ++accepted;
    EXPECT_OK(PlanGraph(*graph, std::vector<uint64_t>(2), {}, kernels));
  };
  for (size_t size = 0; size < intact.size(); ++size) check(intact.substr(0, size));
  EXPECT_EQ(accepted, 0);

  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string bytes = intact;
    for (int n = 0; n <= i % 3; ++n) {
      bytes[random() % bytes.size()] = static_cast<char>(random() % (i % 2 == 0 ? 256 : 8));
    }
    check(bytes);
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace weft::testing
