// RNN, GRU and LSTM. One product gives the input's share of every gate at every time, so each step
// has only the state's share left to do.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/gate_function.h"
#include "core/kernels/dnn/onednn.h"
#include "core/kernels/dnn/rows.h"

namespace weft::dnn {
namespace {

// Each is its number of gates.
enum class Cell : uint8_t { kRnn = 1, kGru = 3, kLstm = 4 };

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

struct Options {
  int64_t gates() const { return static_cast<int64_t>(cell); }

  Cell cell;
  int64_t directions = 1;
  bool reverse = false;
  bool batch_first = false;
  bool input_forget = false;
  bool linear_before_reset = false;
  std::optional<int64_t> hidden;
  std::optional<float> clip;
  std::vector<GateFunction> functions;
};

struct Sizes {
  int64_t steps;
  int64_t batch;
  int64_t hidden;
};

// One direction's walk through the sequences.
class Pass {
 public:
  // `outputs` are Y, Y_h and Y_c, or null where they are left out.
  Pass(const Options& options, const Sizes& sizes, const KernelContext& context, int64_t direction,
       std::span<float* const> outputs)
      : options_(options),
        context_(context),
        outputs_(outputs),
        direction_(direction),
        steps_(sizes.steps),
        batch_(sizes.batch),
        hidden_(sizes.hidden),
        width_(options.gates() * hidden_),
        functions_(&options.functions[direction * options.functions.size() / options.directions]) {}

  absl::Status Run() {
    WEFT_RETURN_IF_ERROR(Start());
    for (int64_t step = 0; step < steps_; ++step) {
      if (context_.cancellation().is_cancelled()) return context_.cancellation().reason();
      WEFT_RETURN_IF_ERROR(Advance(step));
    }
    for (int64_t b = 0; b < batch_; ++b) {
      for (const int i : {0, 1}) {
        if (outputs_[i + 1] == nullptr) continue;
        std::copy_n(State(i, b), hidden_, outputs_[i + 1] + StateOffset(b));
      }
    }
    return absl::OkStatus();
  }

 private:
  // This direction's part of an input of `size` floats for each, or null.
  const float* Part(Input input, int64_t size) const {
    const Tensor& tensor = context_.input(input);
    return tensor ? tensor.data<float>() + (direction_ * size) : nullptr;
  }

  // 0 is the hidden state. 1 is an LSTM's cell, or a GRU's hidden state after its reset.
  float* State(int which, int64_t b) {
    return states_.mutable_data<float>() + (((which * batch_) + b) * hidden_);
  }

  int64_t StateOffset(int64_t b) const {
    return hidden_ * (options_.batch_first ? (b * options_.directions) + direction_
                                           : (direction_ * batch_) + b);
  }

  // Where a sequence is at this step, or nothing if it has ended.
  std::optional<int64_t> TimeOf(int64_t b, int64_t step) const {
    const Tensor& lengths = context_.input(kLengths);
    const int64_t length = lengths ? lengths.data<int32_t>()[b] : steps_;
    if (step >= length) return std::nullopt;
    return options_.reverse || direction_ == 1 ? length - 1 - step : step;
  }

  absl::Status Start() {
    const auto allocate = [&](Shape shape) {
      return Tensor::Allocate(DType::kFloat32, std::move(shape), context_.allocator());
    };
    WEFT_ASSIGN_OR_RETURN(gates_, allocate({steps_, batch_, width_}));
    WEFT_ASSIGN_OR_RETURN(recurrent_, allocate({batch_, width_}));
    WEFT_ASSIGN_OR_RETURN(states_, allocate({2, batch_, hidden_}));
    std::ranges::fill(states_.mutable_values<float>(), 0.0f);
    for (const int i : {0, 1}) {
      const Tensor& initial = context_.input(kInitialH + i);
      for (int64_t b = 0; b < batch_ && initial; ++b) {
        // ONNX leaves open how an empty sequence ends. ONNX Runtime mostly gives zeros.
        if (!TimeOf(b, 0)) continue;
        std::copy_n(initial.data<float>() + StateOffset(b), hidden_, State(i, b));
      }
    }
    const Tensor& x = context_.input(kX);
    const int64_t depth = x.dim(2);
    return MultiplyMatrices(1, {x.data<float>(), steps_ * batch_, depth, depth, 1},
                            {Part(kW, width_ * depth), depth, width_, 1, depth},
                            gates_.mutable_data<float>(), width_);
  }

  // Sets `count` gates of recurrent_ from number `first` on, from a state and with their bias.
  absl::Status Recur(int state, int64_t first, int64_t count) {
    const int64_t start = first * hidden_;
    const int64_t size = count * hidden_;
    float* out = recurrent_.mutable_data<float>() + start;
    WEFT_RETURN_IF_ERROR(MultiplyMatrices(
        1, {State(state, 0), batch_, hidden_, hidden_, 1},
        {Part(kR, width_ * hidden_) + (start * hidden_), hidden_, size, 1, hidden_}, out, width_));
    const float* bias = Part(kBias, 2 * width_);
    for (int64_t b = 0; b < batch_ && bias != nullptr; ++b, out += width_) {
      AddRows(out, bias + width_ + start, out, size);
    }
    return absl::OkStatus();
  }

  // Calls `visit(b, time, gates, recurrent)` for each sequence that has not ended.
  template <typename Visit>
  void ForEachRunning(int64_t step, Visit visit) {
    for (int64_t b = 0; b < batch_; ++b) {
      const std::optional<int64_t> time = TimeOf(b, step);
      if (!time) continue;
      const int64_t row = options_.batch_first ? (b * steps_) + *time : (*time * batch_) + b;
      visit(b, *time, gates_.mutable_data<float>() + (row * width_),
            recurrent_.mutable_data<float>() + (b * width_));
    }
  }

  void Activate(int function, float* values, int64_t size) const {
    if (const std::optional<float> clip = options_.clip) {
      for (int64_t i = 0; i < size; ++i) values[i] = std::clamp(values[i], -*clip, *clip);
    }
    functions_[function].Apply(values, size);
  }

  absl::Status Advance(int64_t step) {
    const bool is_gru = options_.cell == Cell::kGru;
    const bool resets_first = is_gru && !options_.linear_before_reset;
    WEFT_RETURN_IF_ERROR(Recur(0, 0, resets_first ? 2 : options_.gates()));
    ForEachRunning(step, [&](int64_t b, int64_t, float* gates, const float* recurrent) {
      if (const float* bias = Part(kBias, 2 * width_)) AddRows(gates, bias, gates, width_);
      AddRows(gates, recurrent, gates, is_gru ? 2 * hidden_ : width_);
      if (is_gru) Activate(0, gates, 2 * hidden_);
      if (resets_first) MultiplyRows(gates + hidden_, State(0, b), State(1, b), hidden_);
    });
    if (resets_first) WEFT_RETURN_IF_ERROR(Recur(1, 2, 1));
    ForEachRunning(step, [&](int64_t b, int64_t time, float* gates, float* recurrent) {
      float* h = State(0, b);
      if (is_gru) {
        FinishGru(gates, recurrent + (2 * hidden_), h);
      } else if (options_.cell == Cell::kLstm) {
        FinishLstm(gates, h, State(1, b));
      } else {
        Activate(0, gates, hidden_);
        std::copy_n(gates, hidden_, h);
      }
      if (outputs_[0] == nullptr) return;
      const int64_t directions = options_.directions;
      const int64_t row = options_.batch_first ? (((b * steps_) + time) * directions) + direction_
                                               : (((time * directions) + direction_) * batch_) + b;
      std::copy_n(h, hidden_, outputs_[0] + (row * hidden_));
    });
    return absl::OkStatus();
  }

  // The gates are update, reset and candidate. `recurrent` is the state's share of the last.
  void FinishGru(float* gates, float* recurrent, float* h) const {
    float* candidate = gates + (2 * hidden_);
    if (options_.linear_before_reset) MultiplyRows(gates + hidden_, recurrent, recurrent, hidden_);
    AddRows(candidate, recurrent, candidate, hidden_);
    Activate(1, candidate, hidden_);
    for (int64_t i = 0; i < hidden_; ++i)
      h[i] = ((1 - gates[i]) * candidate[i]) + (gates[i] * h[i]);
  }

  // The gates are input, output, forget and candidate.
  void FinishLstm(float* gates, float* h, float* c) const {
    const float* peepholes = Part(kPeepholes, 3 * hidden_);
    const auto open = [&](int64_t number) {
      float* gate = gates + (number * hidden_);
      for (int64_t i = 0; i < hidden_ && peepholes != nullptr; ++i) {
        gate[i] += peepholes[(number * hidden_) + i] * c[i];
      }
      Activate(0, gate, hidden_);
      return gate;
    };
    const float* input = open(0);
    float* forget = open(2);
    if (options_.input_forget) AffineRow(input, 1, -1, 0, forget, hidden_);
    float* candidate = gates + (3 * hidden_);
    Activate(1, candidate, hidden_);
    MultiplyRows(forget, c, c, hidden_);
    MultiplyRows(input, candidate, candidate, hidden_);
    AddRows(c, candidate, c, hidden_);
    std::copy_n(c, hidden_, h);
    functions_[2].Apply(h, hidden_);
    MultiplyRows(open(1), h, h, hidden_);
  }

  const Options& options_;
  const KernelContext& context_;
  const std::span<float* const> outputs_;
  const int64_t direction_;
  const int64_t steps_;
  const int64_t batch_;
  const int64_t hidden_;
  const int64_t width_;  // Of all the gates.
  const GateFunction* const functions_;
  Tensor gates_;      // A row for each of X's.
  Tensor recurrent_;  // A row for each sequence.
  Tensor states_;
};

Shape StateShape(const Options& options, const Sizes& sizes) {
  if (options.batch_first) return {sizes.batch, options.directions, sizes.hidden};
  return {options.directions, sizes.batch, sizes.hidden};
}

absl::StatusOr<Sizes> CheckInputs(const Options& options, const KernelContext& context) {
  const Tensor& x = context.input(kX);
  const Tensor& r = context.input(kR);
  if (x.rank() != 3 || r.rank() != 3) {
    return InvalidArgument("X is ", FormatShape(x.shape()), " and R is ", FormatShape(r.shape()),
                           ", but each must have rank 3");
  }
  const Sizes sizes = {x.dim(options.batch_first), x.dim(!options.batch_first), r.dim(2)};
  if (options.hidden.value_or(sizes.hidden) != sizes.hidden || r.size() == 0) {
    return InvalidArgument("R is ", FormatShape(r.shape()),
                           ", but must not be empty, and must end with hidden_size");
  }
  const int64_t directions = options.directions;
  const int64_t width = options.gates() * sizes.hidden;
  const std::pair<std::string_view, Shape> expected[] = {{"X", x.shape()},
                                                         {"W", {directions, width, x.dim(2)}},
                                                         {"R", {directions, width, sizes.hidden}},
                                                         {"B", {directions, 2 * width}},
                                                         {"sequence_lens", {sizes.batch}},
                                                         {"initial_h", StateShape(options, sizes)},
                                                         {"initial_c", StateShape(options, sizes)},
                                                         {"P", {directions, 3 * sizes.hidden}}};
  for (int i = 0; i < context.num_inputs(); ++i) {
    if (!context.input(i)) continue;
    const auto& [name, shape] = expected[i];
    WEFT_RETURN_IF_ERROR(kernels::RequireType(
        context.input(i), i == kLengths ? DType::kInt32 : DType::kFloat32, name));
    WEFT_RETURN_IF_ERROR(RequireShape(context.input(i), shape, name));
  }
  const Tensor& lengths = context.input(kLengths);
  for (const int32_t length : std::span(lengths.data<int32_t>(), lengths.size())) {
    if (length < 0 || length > sizes.steps) {
      return InvalidArgument("sequence_lens has ", length, ", but X has ", sizes.steps, " steps");
    }
  }
  return sizes;
}

absl::Status Compute(const Options& options, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Sizes sizes, CheckInputs(options, context));
  const Shape state = StateShape(options, sizes);
  Shape all = state;
  all.insert(all.begin() + options.batch_first, sizes.steps);
  float* outputs[3] = {};
  for (const int i : {0, 1, 2}) {
    WEFT_ASSIGN_OR_RETURN(outputs[i], AllocateIfWanted(context, i, i == 0 ? all : state));
  }
  if (sizes.batch == 0) return absl::OkStatus();
  if (outputs[0] != nullptr && context.input(kLengths)) {
    std::fill_n(outputs[0], NumElements(all), 0.0f);
  }
  for (int64_t direction = 0; direction < options.directions; ++direction) {
    WEFT_RETURN_IF_ERROR(Pass(options, sizes, context, direction, outputs).Run());
  }
  return absl::OkStatus();
}

KernelOr Create(KernelSetup& setup, Cell cell) {
  const Attributes& attributes = setup.attributes();
  Options options{cell};
  WEFT_ASSIGN_OR_RETURN(const auto direction, attributes.Get<std::string>("direction", "forward"));
  options.reverse = direction == "reverse";
  options.directions = direction == "bidirectional" ? 2 : 1;
  if (direction != "forward" && !options.reverse && options.directions == 1) {
    return InvalidArgument("direction is \"", direction,
                           "\", but must be forward, reverse or bidirectional");
  }
  WEFT_ASSIGN_OR_RETURN(options.batch_first,
                        kernels::ReadFlag(setup, "layout", /*fallback=*/false));
  WEFT_ASSIGN_OR_RETURN(options.input_forget,
                        kernels::ReadFlag(setup, "input_forget", /*fallback=*/false));
  WEFT_ASSIGN_OR_RETURN(options.linear_before_reset,
                        kernels::ReadFlag(setup, "linear_before_reset", /*fallback=*/false));
  if (attributes.Has("hidden_size")) {
    WEFT_ASSIGN_OR_RETURN(options.hidden, attributes.Get<int64_t>("hidden_size"));
  }
  if (attributes.Has("clip")) {
    WEFT_ASSIGN_OR_RETURN(const float clip, attributes.Get<float>("clip"));
    if (!(clip > 0)) return InvalidArgument("clip is ", clip, ", but must be positive");
    options.clip = clip;
  }
  static constexpr std::string_view kUsual[] = {"Sigmoid", "Tanh", "Tanh"};
  const auto usual =
      cell == Cell::kRnn ? std::span(kUsual).last(1) : std::span(kUsual).first(options.gates() - 1);
  WEFT_ASSIGN_OR_RETURN(options.functions,
                        GateFunction::Read(attributes, usual, options.directions));
  return kernels::MakeKernel(
      [options](KernelContext& context) { return Compute(options, context); });
}

}  // namespace

void RegisterRecurrent(KernelRegistry& registry) {
  const auto define = [&](std::string_view op, Cell cell, Arity arity) {
    Define(registry, op, Form::kStandard, arity,
           [cell](KernelSetup& setup) { return Create(setup, cell); });
  };
  define("RNN", Cell::kRnn, {3, 6, 2});
  define("GRU", Cell::kGru, {3, 6, 2});
  define("LSTM", Cell::kLstm, {3, 8, 3});
}

}  // namespace weft::dnn
