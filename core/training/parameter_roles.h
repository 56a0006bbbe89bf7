// Tells a model's learned weights from the constants that exporters store beside them. An ONNX file
// does not say which is which, so this goes by how each is used, by its name and by its elements.

#ifndef CORE_TRAINING_PARAMETER_ROLES_H_
#define CORE_TRAINING_PARAMETER_ROLES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace weft::internal {

// An input of a node.
struct Use {
  const Node* node = nullptr;
  int index = 0;
};

struct Role {
  enum Kind : uint8_t {
    kWeight,      // It trains by default.
    kConstant,    // It trains only on request.
    kNoGradient,  // It cannot train.
  };

  const Value* initializer = nullptr;
  std::vector<const Node*> readers;
  // Where its elements are computed with, after any nodes that only rearrange them.
  std::vector<Use> uses;
  Kind kind = kNoGradient;
  std::string reason;
  // A sign that the exporter made it out of several equal parameters.
  bool looks_merged = false;
  // It is a constant, but one of those parameters was a weight.
  bool hides_weight = false;
};

// One for each initializer, in order. They point into `graph`.
absl::StatusOr<std::vector<Role>> FindRoles(const Graph& graph);

}  // namespace weft::internal

#endif  // CORE_TRAINING_PARAMETER_ROLES_H_
