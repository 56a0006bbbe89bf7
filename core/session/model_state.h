#ifndef CORE_SESSION_MODEL_STATE_H_
#define CORE_SESSION_MODEL_STATE_H_

#include <memory>
#include <string>
#include <vector>

#include "core/graph/graph.h"
#include "core/session/model.h"

namespace weft::internal {

// What a Model's copies share.
struct ModelState {
  static const ModelState& Of(const Model& model) { return *model.state_; }

  Graph graph;
  std::shared_ptr<const KernelRegistry> kernels;
  // Where it came from. Both are empty for a GraphBuilder's.
  std::string path;  // Absolute, with its symbolic links kept.
  std::string bytes;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_MODEL_STATE_H_
