#include "core/graph/graph.h"

#include <utility>

#include "core/base/status.h"

namespace weft {

std::string Node::Describe() const { return absl::StrCat("node \"", name, "\" (", op, ")"); }

ValueId Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

absl::Status Graph::Validate() const {
  std::vector<bool> defined(values.size());
  for (size_t id = 0; id < values.size(); ++id) defined[id] = values[id].weight.has_value();

  const auto visit = [&](std::span<const ValueId> ids, bool defining, bool optional) {
    for (const ValueId id : ids) {
      if (optional && id == kNoValue) continue;
      if (id < 0 || id >= std::ssize(values)) return InvalidArgument("there is no value ", id);
      if (defined[id] == defining) {
        return InvalidArgument(
            "\"", values[id].name,
            defining ? "\" has two sources" : "\" is used before it is produced");
      }
      defined[id] = true;
    }
    return absl::OkStatus();
  };

  WEFT_RETURN_IF_ERROR(visit(inputs, /*defining=*/true, /*optional=*/false));
  for (const Node& node : nodes) {
    absl::Status status = visit(node.inputs, /*defining=*/false, /*optional=*/true);
    status.Update(visit(node.outputs, /*defining=*/true, /*optional=*/true));
    for (const auto& [name, body] : node.subgraphs) {
      status.Update(Annotate(body ? body->Validate() : InvalidArgument("it is null"), name));
    }
    if (!status.ok()) return Annotate(status, node.Describe());
  }
  return Annotate(visit(outputs, /*defining=*/false, /*optional=*/false), "the graph's outputs");
}

uint64_t Graph::weight_bytes() const {
  uint64_t total = 0;
  for (const Value& value : values) total += value.weight ? value.weight->byte_size() : 0;
  return total;
}

}  // namespace weft
