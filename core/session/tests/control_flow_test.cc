// If, Loop and Scan in sessions. python/tests/onnx_suite compares them with ONNX Runtime.

#include <atomic>

#include "absl/strings/str_cat.h"
#include "core/kernels/builtin.h"
#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"
#include "onnx/defs/parser.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

// `text` is a graph in ONNX's textual syntax. It may read `w`, which doubles a row of 32.
Model Parse(const std::string& text, std::shared_ptr<const KernelRegistry> kernels = nullptr) {
  const std::string whole = R"(<ir_version: 10, opset_import: ["" : 21]>)" + text;
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, whole.c_str());
  EXPECT_TRUE(parsed.IsOK()) << parsed.ErrorMessage();
  onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(onnx::TensorProto::FLOAT);
  weight.add_dims(32);
  weight.add_dims(32);
  for (int i = 0; i < 32 * 32; ++i) weight.add_float_data(i % 33 == 0 ? 2 : 0);
  return Model::FromBytes(model.SerializeAsString(), std::move(kernels)).value();
}

// y = 2x * 2^n + 2x if `c`, and otherwise 2x * 2 + 2x.
constexpr char kNested[] = R"(g (bool c, int64 n, float[1,32] x) => (y) {
  [first] h = Add(x, x)
  [choice] k = If(c) <
    then_branch = t () => (r) {
      r = Loop(n, , h) <body = b (i, go, v) => (go, next) { next = MatMul(v, w) }> },
    else_branch = e () => (r) { r = MatMul(h, w) }>
  [last] y = Add(k, h) })";

void ExpectNestedResults(const Session& session) {
  const auto run = [&](bool c, int64_t n) {
    const absl::StatusOr<std::vector<Tensor>> outputs =
        session.Run({{"c", Tensor::Scalar(c)},
                     {"n", Tensor::Scalar(n)},
                     {"x", Tensor::Of<float>({1, 32}, Floats(32, 1))}});
    EXPECT_OK(outputs);
    return outputs.ok() ? outputs->front().ToVector<float>() : Floats();
  };
  EXPECT_EQ(run(true, 3), Floats(32, 18));
  EXPECT_EQ(run(true, 0), Floats(32, 4));
  EXPECT_EQ(run(false, 3), Floats(32, 6));
}

TEST_P(ClusterTest, BodiesReadValuesFromOtherWorkersAndTheirWeightsCountOnce) {
  const Cluster cluster = MakeCluster(2);
  for (const bool optimize : {true, false}) {
    SessionOptions options{.optimize = optimize};
    options.plan.pins = {{"first", 0}, {"choice", 1}, {"last", 0}};
    ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Parse(kNested), cluster, options));
    EXPECT_EQ(session.plan().stages[0].weight_bytes, 0);
    EXPECT_EQ(session.plan().stages[1].weight_bytes, 32 * 32 * sizeof(float));
    ExpectNestedResults(session);
  }
}

TEST_P(ClusterTest, BodiesRunOnTheCpuOfAWorkerWithAGpu) {
  const Cluster cluster = MakeCluster(1, {.device = kTestDevice});
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Parse(kNested), cluster));
  ASSERT_EQ(session.plan().stages[0].host_nodes.size(), 1);
  EXPECT_EQ(session.plan().stages[0].host_nodes[0].op, "If");
  ExpectNestedResults(session);
}

TEST_P(ClusterTest, ScansAcrossAndBackwards) {
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Parse(R"(
    g (float[2] start, float[2,n] x) => (sums) {
      total, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1],
        body = b (sum, column) => (next, next) { next = Add(sum, column) }> })"),
                                                              MakeCluster(1)));
  const Tensor start = Tensor::Of<float>({2}, {0, 100});
  EXPECT_EQ(
      First(session.Run({{"start", start}, {"x", Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6})}})),
      (Floats{3, 5, 6, 106, 111, 115}));
  EXPECT_EQ(
      First(session.Run({{"start", start}, {"x", *Tensor::Allocate(DType::kFloat32, {2, 0})}})),
      Floats{});
}

class Count final : public Kernel {
 public:
  explicit Count(std::atomic<int>& calls) : calls_(calls) {}

  absl::Status Compute(KernelContext& context) const override {
    ++calls_;
    context.SetOutput(0, context.input(0));
    return absl::OkStatus();
  }

 private:
  std::atomic<int>& calls_;
};

class Wait final : public AsyncKernel {
  void ComputeAsync(KernelContext&, Done done) const override { done(absl::OkStatus()); }
};

TEST(ControlFlowTest, KeepsABodyThatIsNotPureAndRefusesOneThatWaits) {
  std::atomic<int> calls = 0;
  const auto kernels = std::make_shared<KernelRegistry>(BuiltinKernels());
  kernels->Register({.op = "Count", .domain = "user", .create = [&](KernelSetup&) {
                       return absl::StatusOr<std::unique_ptr<Kernel>>(
                           std::make_unique<Count>(calls));
                     }});
  kernels->Register({.op = "Wait", .domain = "user", .create = [](KernelSetup&) {
                       return absl::StatusOr<std::unique_ptr<Kernel>>(std::make_unique<Wait>());
                     }});
  const auto load = [&](const std::string& op) {
    const std::string loop =
        "Loop(n, , x) <body = b (i, go, v) => (go, float next) { [inner] next = user." + op +
        "(v) }>";
    return Session::Create(Parse(
        absl::StrCat("g (float x) => (y) <int64 n = {3}> { y = ", loop, " unread = ", loop, " }"),
        kernels));
  };
  ASSERT_OK_AND_ASSIGN(const Session session, load("Count"));
  EXPECT_OK(session.Run({{"x", Tensor::Scalar(1.0F)}}));
  EXPECT_EQ(calls, 6);
  EXPECT_FAILS(load("Wait"), "\"inner\"", "asynchronous");
}

}  // namespace
}  // namespace weft::testing
