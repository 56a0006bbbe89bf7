// Gets a stage's large weights from the first replica to the others, without a way to hang: each
// replica allocates all that it needs, and none starts until all have said that they could.

#ifndef CORE_SESSION_SERVER_PARAMETERS_H_
#define CORE_SESSION_SERVER_PARAMETERS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/future.h"
#include "core/base/thread_pool.h"
#include "core/comm/group.h"
#include "core/graph/graph.h"

namespace weft::internal {

// For the loader's thread. Call the methods in this order.
class ParameterBroadcast {
 public:
  // `replicas` are the workers that hold the stage, this one among them.
  ParameterBroadcast(std::shared_ptr<comm::Group> group, std::vector<int> replicas)
      : group_(std::move(group)), replicas_(std::move(replicas)) {}

  // `on_device` says, by value, which weights to keep on the Group's device.
  absl::Status Allocate(const Graph& graph, const std::vector<bool>& on_device);

  // Tells all the Group's workers whether this one is `ready`. Fails on all, unless all are.
  Future<> Vote(uint64_t operation, absl::Status ready) const;

  // On the first replica, `graph` must have its weights. On the others, it has them once the result
  // is ready. `pool` must last until then.
  Future<> Start(uint64_t operation, Graph& graph, ThreadPool& pool);

 private:
  bool is_first() const { return group_->rank() == replicas_.front(); }
  absl::StatusOr<std::vector<Tensor>> TakeTensors(Graph& graph);

  const std::shared_ptr<comm::Group> group_;
  const std::vector<int> replicas_;
  // Null where the first replica sends the weight from where it is.
  std::map<ValueId, Tensor> destinations_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_PARAMETERS_H_
