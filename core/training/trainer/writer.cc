#include "core/training/trainer/writer.h"

#include <utility>

namespace weft::internal {

ValueId Writer::Get(std::string_view op, const KeptTensor& kept, ValueId input) {
  const ValueId value = Emit(StateNode(op, kept.key, input, kNoValue, kept.stage), 1)[0];
  Declare(value, {.dtype = DType::kFloat32,
                  .shape = std::vector<Dim>(kept.shape.begin(), kept.shape.end())});
  return value;
}

void Writer::Put(std::string_view op, const KeptTensor& kept, ValueId value) {
  Emit(StateNode(op, kept.key, value, kNoValue, kept.stage), 0);
}

std::vector<ValueId> Writer::Internal(std::string_view op, std::vector<ValueId> inputs,
                                      Attributes attributes, std::span<const ValueInfo> results) {
  std::vector<ValueId> outputs = Emit({.op = std::string(op),
                                       .domain = std::string(kInternalDomain),
                                       .opset = 1,
                                       .inputs = std::move(inputs),
                                       .attributes = std::move(attributes)},
                                      static_cast<int>(results.size()));
  for (size_t i = 0; i < outputs.size(); ++i) Declare(outputs[i], results[i]);
  return outputs;
}

void Writer::Output(std::string name, ValueId value) {
  graph_.values[value].name = std::move(name);
  graph_.outputs.push_back(value);
}

void Writer::Declare(ValueId value, const ValueInfo& info) {
  graph_.values[value].dtype = info.dtype;
  graph_.values[value].shape = info.shape;
}

absl::StatusOr<ProgramPtr> LoadWritten(Deployment& deployment,
                                       absl::FunctionRef<void(Writer&, int stage)> write) {
  PartitionedGraph parts;
  for (int stage = 0; stage < deployment.stages(); ++stage) {
    Writer writer(parts.stages.emplace_back());
    write(writer, stage);
  }
  return deployment.Load(std::move(parts), /*optimize=*/false);
}

}  // namespace weft::internal
