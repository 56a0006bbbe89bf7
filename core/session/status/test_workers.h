#ifndef CORE_SESSION_STATUS_TEST_WORKERS_H_
#define CORE_SESSION_STATUS_TEST_WORKERS_H_

#include <memory>
#include <string>
#include <vector>

#include "core/comm/fragile_transport.h"
#include "core/comm/host.h"
#include "core/session/server/worker_control.h"
#include "core/session/status/survey.h"
#include "core/session/tests/cluster_fixture.h"
#include "core/transport/registry.h"

namespace weft::testing {

// Workers of one thread each in this process, for any number of clients.
class TestWorkers {
 public:
  explicit TestWorkers(int count, uint64_t memory_limit = 0);

  Worker& operator[](int index) { return *workers_[index]; }
  void Destroy(int index) { workers_[index].reset(); }

  // A new client of them all.
  absl::StatusOr<Cluster> Connect(ClusterOptions options = {}) const;
  std::vector<internal::SurveyedWorker> Survey() const;

  // The transport "fragile", for clients that name it.
  comm::FragileTransport& fragile() { return fragile_; }

 private:
  const comm::HostOptions host_{.registry = std::make_shared<TransportRegistry>(),
                                .bootstrap = "inproc"};
  comm::FragileTransport fragile_{*host_.registry, "fragile", "inproc"};
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::string> addresses_;
};

// y = -|x|, with a stage for each of `stages`. The first is held at `gate`, if there is one, and
// sends `name`:0.
Model Pipeline(int stages, const Gate* gate = nullptr, const std::string& name = "hidden");

// One row of two ones.
Tensor Ones();

}  // namespace weft::testing

#endif  // CORE_SESSION_STATUS_TEST_WORKERS_H_
