#ifndef CORE_SIMULATION_TRIAL_H_
#define CORE_SIMULATION_TRIAL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/simulation/dice.h"
#include "core/simulation/journal.h"
#include "core/simulation/network/network.h"
#include "core/simulation/scenario.h"
#include "core/tensor/memory_pool.h"
#include "core/tensor/tensor.h"

namespace weft::simulation {

// Workloads compute with whole numbers that float32 holds exactly, so a right value is an equal
// one.
using Values = std::vector<float>;

Values RollValues(Dice& dice, int64_t count, int largest = 100);

// How `actual` differs from what it should be, or empty.
std::string Difference(const Tensor& actual, const Shape& shape, std::span<const float> expected);

// Overwrites a tensor that the library has said it is done with.
void Spoil(Tensor tensor);

// Whether a workload itself gave an operation cause to fail.
enum class Stopped : bool { kNo, kPerhaps };

// One run of a scenario: its network, and the judge of each operation's outcome. Only the journal
// and the network are thread-safe.
class Trial {
 public:
  explicit Trial(Scenario scenario) : scenario_(std::move(scenario)) {}

  const Scenario& scenario() const { return scenario_; }
  Journal& journal() { return journal_; }
  Network& network() { return network_; }

  // From a pool of the trial's own, which must be empty when the work is over.
  Tensor MakeTensor(Shape shape, std::span<const float> values);
  Tensor Copy(const Tensor& tensor);
  uint64_t bytes_in_use() const { return memory_.stats().bytes_in_use; }

  // Judges the end of an operation of the kind `what`, and returns whether it succeeded.
  bool Succeeded(std::string_view what, const absl::Status& status, Stopped stopped = Stopped::kNo);
  // Judges the value of one that has.
  void Expect(std::string_view what, const std::string& difference);
  // Both.
  void Expect(std::string_view what, const absl::StatusOr<Tensor>& actual, const Shape& shape,
              std::span<const float> expected, Stopped stopped = Stopped::kNo);

  // Whether a Group may have ended.
  bool may_have_lost_a_member() const;

  // The errors that the workload did not ask for: how many, and the latest.
  int failures() const { return failures_; }
  const std::string& last_failure() const { return last_failure_; }

 private:
  const Scenario scenario_;
  Journal journal_;
  Network network_{scenario_, journal_};
  MemoryPool memory_;
  int failures_ = 0;
  std::string last_failure_;
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_TRIAL_H_
