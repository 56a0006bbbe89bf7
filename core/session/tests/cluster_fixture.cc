#include "core/session/tests/cluster_fixture.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "absl/time/clock.h"

namespace weft::testing {
namespace {

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }
void Touch(const std::string& path) { std::ofstream(path).close(); }

class GateKernel final : public Kernel {
 public:
  explicit GateKernel(std::string path) : path_(std::move(path)) {}

  absl::Status Compute(KernelContext& context) const override {
    Touch(path_ + ".arrived");
    while (!Exists(path_)) {
      WEFT_RETURN_IF_ERROR(context.cancellation().reason());
      absl::SleepFor(absl::Milliseconds(2));
    }
    context.SetOutput(0, context.input(0));
    return absl::OkStatus();
  }

 private:
  std::string path_;
};

}  // namespace

std::shared_ptr<const KernelRegistry> TestKernels() {
  auto kernels = std::make_shared<KernelRegistry>(BuiltinKernels());
  kernels->Register({
      .op = "Gate",
      .domain = "test",
      .create = [](KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        WEFT_ASSIGN_OR_RETURN(std::string path, setup.attributes().Get<std::string>("path"));
        return std::make_unique<GateKernel>(std::move(path));
      },
      .min_inputs = 1,
  });
  return kernels;
}

Gate::Gate()
    : path_(absl::StrCat(::testing::TempDir(), "gate-", getpid(), "-",
                         absl::GetCurrentTimeNanos())) {}

GraphBuilder::Value Gate::Hold(GraphBuilder& builder, GraphBuilder::Value value, int stage) const {
  return builder.Op("Gate", {value}, {{"path", path_}}, {.domain = "test", .stage = stage});
}

bool Gate::AwaitArrival() const {
  return Eventually([this] { return Exists(path_ + ".arrived"); });
}

void Gate::Open() const { Touch(path_); }

void PrintTo(const ClusterKind& kind, std::ostream* out) { *out << kind.transport; }

Cluster ClusterTest::MakeCluster(int workers, ClusterOptions options) {
  options.transports = {GetParam().transport};
  options.threads = std::max(options.threads, 1);
  options.connect_timeout = options.peer_timeout = kPatience;
  if (options.kernels == nullptr) options.kernels = TestKernels();
  options.worker_command = {"/proc/self/exe"};
  return (GetParam().processes ? Cluster::Local(workers, options)
                               : Cluster::InProcess(workers, options))
      .value();
}

Session ClusterTest::Load(const GraphBuilder& builder, const Cluster& cluster,
                          const SessionOptions& options) {
  return Session::Create(builder.Build(TestKernels()).value(), cluster, options).value();
}

GraphBuilder ClusterTest::TwoStages(const Gate* gate) {
  GraphBuilder builder;
  auto value = builder.InputOfAnyShape("x", DType::kFloat32);
  value = builder.Op("Add", {value, builder.Constant(Tensor::Scalar(1.0F))}, {}, {.stage = 0});
  if (gate != nullptr) value = gate->Hold(builder, value, 1);
  value = builder.Op("Mul", {value, builder.Constant(Tensor::Scalar(2.0F))}, {}, {.stage = 1});
  builder.Output("y", value);
  return builder;
}

Tensor ClusterTest::Filled(Shape shape, float value) {
  Tensor tensor = Tensor::Allocate(DType::kFloat32, std::move(shape)).value();
  std::ranges::fill(tensor.mutable_values<float>(), value);
  return tensor;
}

std::vector<float> ClusterTest::Fetch(const Buffer& buffer) {
  const absl::StatusOr<Tensor> value = buffer.TransferFromServer();
  EXPECT_OK(value);
  return value.ok() ? value->ToVector<float>() : std::vector<float>();
}

std::vector<float> ClusterTest::First(const absl::StatusOr<std::vector<Tensor>>& outputs) {
  EXPECT_OK(outputs);
  return outputs.ok() ? outputs->at(0).ToVector<float>() : std::vector<float>();
}

WorkerStats ClusterTest::StatsOf(const Cluster& cluster, int worker) {
  return cluster.Stats().value().at(worker);
}

PeerStats ClusterTest::TrafficOf(const Cluster& cluster, int worker, int peer) {
  for (const PeerStats& stats : StatsOf(cluster, worker).peers) {
    if (stats.peer == peer) return stats;
  }
  ADD_FAILURE() << "worker " << worker << " is not connected to " << peer;
  return {};
}

INSTANTIATE_TEST_SUITE_P(Threads, ClusterTest,
                         ::testing::Values(ClusterKind{false, "inproc"}, ClusterKind{false, "shm"}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Processes, ClusterTest,
                         ::testing::Values(ClusterKind{true, "shm"}, ClusterKind{true, "tcp"},
                                           ClusterKind{true, "grpc"}),
                         ::testing::PrintToStringParamName());

}  // namespace weft::testing

int main(int argc, char** argv) {
  if (weft::StartedAsLocalWorker()) {
    std::cerr << weft::ServeWorker({.kernels = weft::testing::TestKernels()}) << "\n";
    return 1;
  }
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
