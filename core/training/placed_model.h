// A model whose weights are variables on the workers, and the programs that are cut from it.
//
// To make a program, copy PlacedModel::graph, append nodes (a loss, what Differentiate adds, state
// nodes, collectives), and cut it.

#ifndef CORE_TRAINING_PLACED_MODEL_H_
#define CORE_TRAINING_PLACED_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/session/client/deployment.h"
#include "core/training/parameters.h"
#include "core/training/state_nodes.h"

namespace weft::internal {

// Immutable.
struct PlacedModel {
  // A weight that programs read with ReadVariable, so that no pass folds or packs it. Besides the
  // parameters, large frozen weights are variables, which lets all programs share one copy.
  struct Variable {
    ValueId value = kNoValue;
    std::string name;
    bool is_trainable = false;
    // The stages that read it, in order. The first owns it; the others hold copies.
    std::vector<int> stages;

    int owner() const { return stages.front(); }
  };

  // Plans the model, and loads its variables on every replica.
  static absl::StatusOr<std::shared_ptr<const PlacedModel>> Load(
      const Model& model, std::shared_ptr<Deployment> deployment, const ParameterOptions& options);

  StateKey KeyOf(const Variable& variable) const { return {scope, variable.name}; }

  // The trainable variables, in the model's order. One that no node reads is not among them.
  std::vector<const Variable*> parameters() const;

  // Cuts a graph into stages, and drops the pure nodes that nothing needs.
  //
  // A node runs on its `pipeline_stage`, or else on the latest among its inputs'. Constants, and
  // reads of variables, are repeated where they are needed. A stage's inputs and outputs keep their
  // names, which must differ.
  PartitionedGraph Cut(const Graph& whole) const;

  struct Pass {
    size_t first_backward_node = 0;
    std::vector<ValueId> backward_inputs;  // Those of the graph's that are fed to the backward run.
    std::vector<ValueId> backward_outputs;  // The graph's own outputs are the forward run's.
  };
  struct Halves {
    PartitionedGraph forward;
    PartitionedGraph backward;
  };
  // As Cut, into two programs. Each stage saves what its backward nodes read from the forward ones,
  // under its ValueId, so graphs that differ only after their first backward node can share a
  // forward program that saves enough.
  Halves CutPass(const Graph& whole, const Pass& pass) const;

  // A program that sends each parameter from its owner to the other stages that read it. Run it
  // after an update. Its stages are all empty if no parameter is tied.
  PartitionedGraph ShareParameters() const;

  Model model;
  std::shared_ptr<Deployment> deployment;
  ParameterReport report;
  Plan plan;
  // The model's, with the same ids. Each node that runs has its stage as `pipeline_stage`, and the
  // others are gone. Variables are still weights here.
  Graph graph;
  std::vector<Variable> variables;  // In the model's order.
  uint64_t scope = 0;
  ProgramPtr definitions;  // Holds the variables, and their place under the memory limit.
};

// Moves each node from `first` on to just after the last node that it reads from, but not before
// `earliest`. A worker runs the earliest node that is ready, so these then start as soon as they
// can.
void HoistNodes(Graph& graph, size_t first, size_t earliest);

}  // namespace weft::internal

#endif  // CORE_TRAINING_PLACED_MODEL_H_
