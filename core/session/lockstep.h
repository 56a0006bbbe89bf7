#ifndef CORE_SESSION_LOCKSTEP_H_
#define CORE_SESSION_LOCKSTEP_H_

#include <span>
#include <utility>
#include <vector>

#include "core/session/session.h"

namespace weft::internal {

// A session whose replicas share the first one's weights, and take each step together. If it fails
// on one, it fails on all. Collective nodes run across them. A cheap handle, and thread-safe.
class Lockstep {
 public:
  static absl::StatusOr<Lockstep> Create(const Model& model, const Cluster& cluster,
                                         const SessionOptions& options);

  const Model& model() const { return session_.model(); }

  // If so, every replica must take part in every step.
  bool has_collectives() const;

  // Replica r runs feeds[r], and those beyond sit the step out. Returns the outputs of each.
  absl::StatusOr<std::vector<std::vector<Tensor>>> Run(std::span<const Feeds> feeds,
                                                       const RunOptions& options) const;

 private:
  explicit Lockstep(Session session) : session_(std::move(session)) {}

  Session session_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_LOCKSTEP_H_
