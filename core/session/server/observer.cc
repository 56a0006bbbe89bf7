#include "core/session/server/observer.h"

#include <string>
#include <utility>
#include <vector>

#include "core/comm/host.h"
#include "core/session/server/snapshot_codec.h"

namespace weft::internal {
namespace {

class ObserverHandler final : public comm::GroupHandler {
 public:
  explicit ObserverHandler(std::shared_ptr<comm::Group> group) : group_(std::move(group)) {}

  void OnMessage(int, std::string_view) override {
    group_->Close(absl::InvalidArgumentError("an observer may make no request"));
  }
  void OnEnd(const absl::Status&) override {}
  bool moves_tensors() const override { return false; }

 private:
  const std::shared_ptr<comm::Group> group_;
};

}  // namespace

bool IsObserver(const comm::Group& group) {
  const std::vector<std::string>& names = group.options().names;
  return !names.empty() && names.back() == kObserverName;
}

std::shared_ptr<comm::GroupHandler> ServeObserver(std::shared_ptr<comm::Group> group,
                                                  std::function<WorkerSnapshot()> take) {
  // Reading /proc is too slow for a polling thread, and the worker's own threads may be stuck.
  group->Defer(
      [group, take = std::move(take)] { group->Post(group->size() - 1, EncodeSnapshot(take())); });
  return std::make_shared<ObserverHandler>(std::move(group));
}

}  // namespace weft::internal
