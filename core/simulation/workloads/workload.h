#ifndef CORE_SIMULATION_WORKLOADS_WORKLOAD_H_
#define CORE_SIMULATION_WORKLOADS_WORKLOAD_H_

#include <memory>
#include <string>

#include "core/simulation/trial.h"

namespace weft::simulation {

// What a user's program does with the nodes of a Trial. It tells the Trial of every outcome.
class Workload {
 public:
  virtual ~Workload() = default;

  // Sets up what it lacks, starts some operations, and returns once all have ended.
  virtual void Play(Dice dice) = 0;

  // Drops all that the loss of a member makes useless, as a user would before trying again.
  virtual void Reset() = 0;

  // Drops every value and model, but stays connected.
  virtual void Finish() {}
  // What the nodes say that they still hold after that, or empty.
  virtual std::string Leftovers() { return ""; }
};

// Overlapping steps of a random graph, which feed on each other's Buffers. Some are cancelled, run
// out of time, or are never read.
std::unique_ptr<Workload> MakeInference(Trial& trial);
// A Trainer with stages and replicas, which must match a run with no faults bit for bit.
std::unique_ptr<Workload> MakeTraining(Trial& trial);
// Autograd contexts that overlap. Some are abandoned or cancelled.
std::unique_ptr<Workload> MakeAutograd(Trial& trial);
// A public Group's sends, receives and collectives, and ranks that leave.
std::unique_ptr<Workload> MakeRanks(Trial& trial);
// comm::Group's sends, loans, withdrawals and aborts, with each `done` counted.
std::unique_ptr<Workload> MakeChannels(Trial& trial);

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_WORKLOADS_WORKLOAD_H_
