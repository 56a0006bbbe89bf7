#include "core/session/status/test_workers.h"

#include <utility>

#include "core/session/client/cluster_state.h"
#include "core/session/server/start_worker.h"

namespace weft::testing {

TestWorkers::TestWorkers(int count, uint64_t memory_limit) {
  const WorkerOptions options{
      .listen = "thread", .memory_limit = memory_limit, .threads = 1, .kernels = TestKernels()};
  for (int i = 0; i < count; ++i) {
    workers_.push_back(internal::StartWorker(options, host_).value());
    addresses_.push_back(workers_.back()->address());
  }
}

absl::StatusOr<Cluster> TestWorkers::Connect(ClusterOptions options) const {
  options.connect_timeout = options.peer_timeout = kPatience;
  WEFT_ASSIGN_OR_RETURN(auto state, internal::ClusterState::Create(std::move(options), host_,
                                                                   {.addresses = addresses_}));
  return internal::ClusterState::Handle(std::move(state));
}

std::vector<internal::SurveyedWorker> TestWorkers::Survey() const {
  return internal::Survey(addresses_, kPatience, host_).value();
}

Model Pipeline(int stages, const Gate* gate, const std::string& name) {
  GraphBuilder builder;
  auto value = builder.InputOfAnyShape("x", DType::kFloat32);
  if (gate != nullptr) value = gate->Hold(builder, value, 0);
  value = builder.Op("Abs", {value}, {}, {.name = name, .stage = 0});
  for (int stage = 1; stage < stages - 1; ++stage) {
    value = builder.Op("Abs", {value}, {}, {.stage = stage});
  }
  builder.Output("y", builder.Op("Neg", {value}, {}, {.stage = stages - 1}));
  return builder.Build(TestKernels()).value();
}

Tensor Ones() { return Tensor::Of<float>({1, 2}, {1, 1}); }

}  // namespace weft::testing
