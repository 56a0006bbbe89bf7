#ifndef CORE_TRAINING_TRAINER_WRITER_H_
#define CORE_TRAINING_TRAINER_WRITER_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/emitter.h"
#include "core/training/placed_model.h"

namespace weft::internal {

// A float32 tensor that the replicas of one stage keep.
struct KeptTensor {
  StateKey key;
  Shape shape;
  int stage = 0;
};

// An Emitter that also writes state nodes, and nodes of the internal domain with several outputs.
class Writer : public Emitter {
 public:
  explicit Writer(Graph& graph) : Emitter(graph), graph_(graph) {}

  // `op` is one of state_op's that has an output. `input` is for one that has an input too.
  ValueId Get(std::string_view op, const KeptTensor& kept, ValueId input = kNoValue);
  void Put(std::string_view op, const KeptTensor& kept, ValueId value);

  std::vector<ValueId> Internal(std::string_view op, std::vector<ValueId> inputs,
                                Attributes attributes, std::span<const ValueInfo> results);

  // Renames `value`, and makes it an output of the graph.
  void Output(std::string name, ValueId value);

  const ValueInfo& InfoOf(ValueId value) const { return graph_.values[value]; }

 private:
  void Declare(ValueId value, const ValueInfo& info);

  Graph& graph_;
};

// Loads a program whose stages exchange nothing, and that runs as `write` has written it.
absl::StatusOr<ProgramPtr> LoadWritten(Deployment& deployment,
                                       absl::FunctionRef<void(Writer&, int stage)> write);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_WRITER_H_
