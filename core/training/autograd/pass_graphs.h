// The graphs of a Session's recorded steps, and of their backward passes.

#ifndef CORE_TRAINING_AUTOGRAD_PASS_GRAPHS_H_
#define CORE_TRAINING_AUTOGRAD_PASS_GRAPHS_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/graph/gradients/differentiate.h"
#include "core/training/placed_model.h"

namespace weft::internal {

// A choice among a model's inputs, its outputs or its parameters.
using Mask = std::vector<bool>;

// What a backward program calls the gradient of one of the model's inputs or outputs.
std::string GradientName(std::string_view value);

// A model, differentiated by its parameters and by some of its inputs. Immutable.
class PassGraphs {
 public:
  struct Cut {
    PlacedModel::Halves programs;
    Mask parameters;  // Those that a gradient reaches.
    Mask inputs;
  };

  // `placed` must outlive the result.
  static absl::StatusOr<PassGraphs> Make(const PlacedModel& placed, const Mask& inputs);

  // The outputs from which a gradient can flow. One that is repeated counts only the first time.
  Mask differentiable_outputs() const;

  // For a backward pass that is given the gradients of `outputs`, which must be differentiable. The
  // forward program that is cut for all of those serves the backward one of any choice.
  Cut CutFor(const Mask& outputs) const;

 private:
  struct Output {
    ValueId shape = kNoValue;
    ValueId seed = kNoValue;
    int stage = 0;
  };

  explicit PassGraphs(const PlacedModel& placed) : placed_(&placed) {}

  // Returns, by value, whether it depends on the seeds that are given.
  std::vector<bool> Seed(const Mask& outputs, Graph& graph, PlacedModel::Pass& pass) const;

  const PlacedModel* placed_;
  Differentiated whole_;
  std::vector<Output> outputs_;
  std::vector<ValueId> input_gradients_;
};

// Two gradients of one output, which must have one shape, and their sum.
inline constexpr char kFirstTerm[] = "gradient";
inline constexpr char kSecondTerm[] = "further gradient";
inline constexpr char kSumOfTerms[] = "sum";
Graph SumGraph();

// Its outputs are the context's gradients of `parameters`, under their names.
PartitionedGraph CutGradientReads(const PlacedModel& placed, const Mask& parameters);

}  // namespace weft::internal

#endif  // CORE_TRAINING_AUTOGRAD_PASS_GRAPHS_H_
