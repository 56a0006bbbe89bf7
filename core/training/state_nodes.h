// The nodes through which training's programs reach what a worker keeps between steps. They work on
// the host and on a GPU, and copy no elements unless they say so.

#ifndef CORE_TRAINING_STATE_NODES_H_
#define CORE_TRAINING_STATE_NODES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/graph/graph.h"

namespace weft::internal {

// The operators, in kStateDomain. Each has one input and no output, or the reverse.
namespace state_op {

// A variable belongs to one worker, and lives as long as a loaded program there names it.
//
// These make a constant the variable's value as the stage loads, so the stage need never run. The
// second leaves it in its file, if it is in one.
inline constexpr std::string_view kDefine = "DefineVariable";
inline constexpr std::string_view kDefineFrozen = "DefineFrozenVariable";
inline constexpr std::string_view kRead = "ReadVariable";
// Leaves it with no value, so that the next node may overwrite the tensor if nobody else holds it.
inline constexpr std::string_view kTake = "TakeVariable";
// Gives it a value, whether or not it had one. On the host, it copies the elements over the old
// ones if nobody else holds those, or else if they are a peer's.
inline constexpr std::string_view kAssign = "AssignVariable";

// Keeps a tensor in the run's pass, or does nothing if the run has no context.
inline constexpr std::string_view kSave = "Save";
inline constexpr std::string_view kRestore = "Restore";  // Takes it back.

// Adds to a sum in the run's context. The first tensor is only kept. Order the runs to fix the sum.
inline constexpr std::string_view kAccumulate = "Accumulate";
inline constexpr std::string_view kReadSum = "ReadSum";
inline constexpr std::string_view kTakeSum = "TakeSum";
// Has an input too, which it adds to the sum, if there is one, before it takes that.
inline constexpr std::string_view kFinishSum = "FinishSum";

// Has two inputs, a gradient and the shape that it must have, and fails the step if it has another.
inline constexpr std::string_view kCheckGradient = "CheckGradient";

}  // namespace state_op

// The attributes that hold a StateKey.
inline constexpr char kStateScope[] = "scope";
inline constexpr char kStateName[] = "name";

// Names a variable, a sum or a saved tensor. Each of the three has its own names.
struct StateKey {
  uint64_t scope = 0;  // From Epoch::NewName. It keeps one model's state from another's.
  std::string name;
};

// `input` and `output` are kNoValue where the operator has none.
Node StateNode(std::string_view op, const StateKey& key, ValueId input, ValueId output, int stage);

// A node that checks the gradient of the model's output `name`. If that is empty, the shape is
// another gradient's.
Node CheckGradientNode(const std::string& name, ValueId gradient, ValueId shape, int stage);
// The check that it makes.
absl::Status CheckGradientType(std::string_view name, const Tensor& gradient, const Shape& shape);

}  // namespace weft::internal

#endif  // CORE_TRAINING_STATE_NODES_H_
