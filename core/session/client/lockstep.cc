#include "core/session/lockstep.h"

#include "core/base/status.h"
#include "core/session/client/session_state.h"

namespace weft::internal {

absl::StatusOr<Lockstep> Lockstep::Create(const Model& model, const Cluster& cluster,
                                          const SessionOptions& options) {
  WEFT_ASSIGN_OR_RETURN(
      auto state, Session::State::Load(model, cluster, options, Replication::kLockstep, nullptr));
  return Lockstep(Session(std::move(state)));
}

bool Lockstep::has_collectives() const { return session_.state_->has_collectives; }

absl::StatusOr<std::vector<std::vector<Tensor>>> Lockstep::Run(std::span<const Feeds> feeds,
                                                               const RunOptions& options) const {
  Session::State& state = *session_.state_;
  WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, state.Start(feeds, options));
  WEFT_ASSIGN_OR_RETURN(std::vector<Tensor> all, state.Fetch(buffers, options));
  std::vector<std::vector<Tensor>> outputs(feeds.size());
  for (size_t i = 0; i < all.size(); ++i) {
    outputs[i / model().outputs().size()].push_back(std::move(all[i]));
  }
  return outputs;
}

}  // namespace weft::internal
