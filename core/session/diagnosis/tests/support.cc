#include "core/session/diagnosis/tests/support.h"

#include <utility>

#include "core/session/client/cluster_state.h"
#include "core/session/server/start_worker.h"
#include "core/transport/registry.h"

namespace weft::testing {
namespace {

Cluster Start(int size, const std::shared_ptr<const KernelRegistry>& kernels,
              std::vector<std::unique_ptr<Worker>>& workers) {
  const comm::HostOptions host{.registry = TransportRegistry::Default(), .bootstrap = "inproc"};
  internal::ClusterState::Workers started;
  for (int i = 0; i < size; ++i) {
    workers.push_back(
        internal::StartWorker({.listen = "thread", .threads = 1, .kernels = kernels}, host)
            .value());
    started.addresses.push_back(workers.back()->address());
  }
  return internal::ClusterState::Handle(
      internal::ClusterState::Create({.connect_timeout = kPatience, .peer_timeout = kPatience},
                                     host, std::move(started))
          .value());
}

}  // namespace

::testing::AssertionResult TimesOutWith(absl::FunctionRef<absl::Status()> attempt,
                                        std::initializer_list<std::string_view> words) {
  absl::Status last;
  Eventually([&] {
    last = attempt();
    return !absl::IsDeadlineExceeded(last) || static_cast<bool>(FailsWith(last, words));
  });
  if (absl::IsDeadlineExceeded(last)) return FailsWith(last, words);
  return ::testing::AssertionFailure() << "it ran into no deadline: " << last.ToString();
}

MortalCluster::MortalCluster(int size, const std::shared_ptr<const KernelRegistry>& kernels)
    : cluster(Start(size, kernels, workers)) {}

Tensor Ones() { return Tensor::Of<float>({1, 2}, {1, 1}); }

}  // namespace weft::testing
