// The order in which the stages of a pipeline take the micro-batches of a step.
//
// A stage runs a few forward passes ahead, and then alternates: one forward, one backward. So it
// holds the activations of a fixed number of micro-batches, and adds up gradients in a fixed order.

#ifndef CORE_TRAINING_TRAINER_PIPELINE_ORDER_H_
#define CORE_TRAINING_TRAINER_PIPELINE_ORDER_H_

#include <span>
#include <vector>

namespace weft::internal {

// Stage `to` needs something of stage `from` in the forward pass, or the reverse in the backward.
struct StageLink {
  int from = 0;
  int to = 0;
};

// By stage: how many micro-batches its forward pass runs ahead of its backward pass. No stage is
// further ahead than one that feeds it, which rules out a deadlock; so stages that feed each other
// keep in step.
std::vector<int> LeadsOf(int stages, std::span<const StageLink> links);

struct Turn {
  int stage = 0;
  int micro_batch = 0;
  bool is_backward = false;
};

// Each stage's turns, in its own order. They are interleaved so that every forward pass of a
// micro-batch precedes its backward passes, which follow one another directly.
std::vector<Turn> OneForwardOneBackward(std::span<const int> leads, int micro_batches);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_PIPELINE_ORDER_H_
