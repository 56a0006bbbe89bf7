#include "core/executor/scheduler.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/executor/guarded_call.h"

namespace weft {
namespace {

using internal::Slot;

class Step : public std::enable_shared_from_this<Step> {
 public:
  Step(std::shared_ptr<const Program> program, StepRequest request)
      : program_(std::move(program)),
        request_(std::move(request)),
        frame_(program_->TakeFrame()),
        state_{request_.id,
               request_.cancellation,
               frame_.get(),
               request_.allocator,
               program_->memory_plan().destinations,
               request_.export_allocators,
               request_.lane,
               request_.service_state},
        unfinished_(program_->instructions().size() + program_->inputs().size()) {}

  void Start() {
    if (request_.inputs.size() != program_->inputs().size()) {
      Fail(InvalidArgument("a step has ", request_.inputs.size(), " inputs, but needs ",
                           program_->inputs().size()));
      request_.inputs.clear();
      ++unfinished_;
    }
    cancel_callback_ = state_.cancellation.OnCancel([weak = weak_from_this()](const absl::Status&) {
      if (const auto self = weak.lock()) self->Post({Event::kCancelled});
    });
    for (int i = 0; const Future<Tensor>& input : std::exchange(request_.inputs, {})) {
      // Weak, since an input may stay pending long after a cancelled step has ended.
      input.OnReady([weak = weak_from_this(), index = i++](const absl::StatusOr<Tensor>& value) {
        if (const auto self = weak.lock()) self->DeliverInput(index, value);
      });
    }
    std::erase_if(frame_->ready, [this](int node) {
      const Program::Instruction& instruction = program_->instructions()[node];
      if (instruction.async == nullptr || !instruction.run_inline) return false;
      LaunchAsync(node);
      return true;
    });
    keep_alive_ = shared_from_this();
    ScheduleDrive();
  }

 private:
  // News from other threads, for the one that drives the step.
  struct Event {
    enum Kind : uint8_t { kInput, kNodeSucceeded, kNodeFailed, kCancelled } kind;
    int index = 0;
    Tensor tensor;
  };

  // Reports a node that runs apart from the driving thread, even if its kernel drops `done`.
  class Completion {
   public:
    Completion(std::shared_ptr<Step> step, int node)
        : context_(std::make_unique<KernelContext>(step->program_->instructions()[node],
                                                   step->state_, /*may_reuse=*/false)),
          step_(std::move(step)),
          node_(node) {}
    Completion(Completion&&) noexcept = default;
    ~Completion() {
      if (step_) (*this)(absl::InternalError("the kernel threw, or dropped its `done` callback"));
    }

    KernelContext& context() const { return *context_; }

    void Begin() const { step_->ObserveBegin(node_); }

    void operator()(const absl::Status& status) {
      if (const auto step = std::move(step_)) {
        step->ObserveEnd(node_);
        step->Post(
            {step->Check(node_, status) ? Event::kNodeSucceeded : Event::kNodeFailed, node_});
      }
    }

   private:
    std::unique_ptr<KernelContext> context_;
    std::shared_ptr<Step> step_;
    int node_;
  };

  // Any thread may call these.

  void Fail(absl::Status error) const { state_.cancellation.Cancel(std::move(error)); }

  void ObserveBegin(int node) const {
    if (request_.observer) request_.observer->OnBegin(node, program_->instructions()[node]);
  }

  void ObserveEnd(int node) const {
    if (request_.observer) request_.observer->OnEnd(node);
  }

  // Fails the step unless the node succeeded and set all its outputs.
  bool Check(int node, absl::Status status) const {
    const Program::Instruction& instruction = program_->instructions()[node];
    for (int i = 0; status.ok() && i < std::ssize(instruction.outputs); ++i) {
      const Slot slot = instruction.outputs[i];
      if (slot != 0 && !frame_->tensors[slot]) {
        status = absl::InternalError(absl::StrCat("the kernel did not set output ", i));
      }
    }
    if (!status.ok()) Fail(Annotate(status, instruction.description));
    return status.ok();
  }

  void DeliverInput(int index, const absl::StatusOr<Tensor>& value) {
    const ValueInfo& info = program_->inputs()[index].info;
    if (!value.ok()) {
      Fail(Annotate(value.status(), absl::StrCat("input \"", info.name, "\"")));
    } else if (absl::Status fit = info.CheckFeed(value->dtype(), value->shape()); !fit.ok()) {
      Fail(std::move(fit));
    } else {
      Post({Event::kInput, index, *value});
    }
  }

  void Post(Event event) {
    {
      std::lock_guard lock(mutex_);
      inbox_.push_back(std::move(event));
      has_mail_.store(true, std::memory_order_relaxed);
      if (std::exchange(driven_, true)) return;
    }
    ScheduleDrive();
  }

  void ScheduleDrive() {
    if (request_.pool == nullptr) return Drive();
    request_.pool->Schedule([self = shared_from_this()] { self->Drive(); });
  }

  // Only the driving thread calls these.

  void Drive() {
    std::optional<ScopedTeam> team;
    if (request_.team != nullptr) team.emplace(request_.team);
    if (!std::exchange(begun_, true)) EmitConstantOutputs();
    while (true) {
      if (has_mail_.load(std::memory_order_relaxed)) ReadMail();
      const bool stopping = state_.cancellation.is_cancelled();
      if (!stopping && !frame_->ready.empty()) {
        RunNode(PopReady());
      } else if (running_apart_ == 0 && (stopping || unfinished_ == 0)) {
        return Finish();
      } else {
        ShowDriven(RunningNodes::kNone);
        std::lock_guard lock(mutex_);
        if (inbox_.empty()) {
          driven_ = false;
          return;
        }
      }
    }
  }

  void ShowDriven(int node) const {
    if (request_.running != nullptr) request_.running->SetDriven(node);
  }

  void EmitConstantOutputs() {
    for (int i = 0; i < std::ssize(program_->outputs()); ++i) {
      if (const Tensor& constant = program_->slots()[program_->outputs()[i]].constant) {
        Emit(i, constant);
      }
    }
  }

  void Emit(int output, const Tensor& value) {
    if (absl::Status status = request_.on_output(output, value); !status.ok()) Fail(status);
  }

  void ReadMail() {
    std::vector<Event> mail;
    {
      std::lock_guard lock(mutex_);
      mail.swap(inbox_);
      has_mail_.store(false, std::memory_order_relaxed);
    }
    for (Event& event : mail) {
      switch (event.kind) {
        case Event::kInput: {
          const Slot slot = program_->inputs()[event.index].slot;
          frame_->tensors[slot] = std::move(event.tensor);
          Publish(slot);
          --unfinished_;
          break;
        }
        case Event::kNodeSucceeded:
          Retire(event.index);
          [[fallthrough]];
        case Event::kNodeFailed:
          --running_apart_;
          break;
        case Event::kCancelled:
          break;
      }
    }
  }

  int PopReady() {
    std::ranges::pop_heap(frame_->ready, std::greater());
    const int node = frame_->ready.back();
    frame_->ready.pop_back();
    return node;
  }

  void RunNode(int node) {
    const Program::Instruction& instruction = program_->instructions()[node];
    ShowDriven(node);
    if (instruction.async != nullptr) return LaunchAsync(node);
    if (!instruction.run_inline && !frame_->ready.empty() && request_.pool != nullptr &&
        request_.pool->has_idle_thread()) {
      return LaunchOnIdleThread(node);
    }
    if (request_.observer ? ComputeObserved(node) : Compute(node)) Retire(node);
  }

  // Returns whether it succeeded.
  bool Compute(int node) {
    const Program::Instruction& instruction = program_->instructions()[node];
    KernelContext context(instruction, state_, /*may_reuse=*/true);
    return Check(node, internal::GuardedCall([&] { return instruction.kernel->Compute(context); }));
  }

  bool ComputeObserved(int node) {
    ObserveBegin(node);
    const bool succeeded = Compute(node);
    ObserveEnd(node);
    return succeeded;
  }

  void LaunchAsync(int node) {
    ++running_apart_;
    Completion done(shared_from_this(), node);
    KernelContext& context = done.context();
    done.Begin();
    // If it throws, the Completion reports that as it is destroyed.
    internal::GuardedCall([&] {
      program_->instructions()[node].async->ComputeAsync(context, std::move(done));
      return absl::OkStatus();
    }).IgnoreError();
  }

  void LaunchOnIdleThread(int node) {
    ++running_apart_;
    request_.pool->Schedule([kernel = program_->instructions()[node].kernel.get(),
                             running = request_.running, node,
                             done = Completion(shared_from_this(), node)]() mutable {
      if (running != nullptr) running->AddApart(node);
      done.Begin();
      const absl::Status status =
          internal::GuardedCall([&] { return kernel->Compute(done.context()); });
      if (running != nullptr) running->RemoveApart(node);
      done(status);
    });
  }

  // Frees the inputs that a finished node was the last to read, and hands on its outputs.
  void Retire(int node) {
    const Program::Instruction& instruction = program_->instructions()[node];
    for (const Slot slot : instruction.inputs) {
      // A constant's count starts at zero, so it never comes down to it.
      if (--frame_->reads_left[slot] == 0) frame_->tensors[slot] = Tensor();
    }
    for (const Slot slot : instruction.outputs) {
      if (slot != 0) Publish(slot);
    }
    --unfinished_;
  }

  void Publish(Slot slot) {
    const Program::SlotInfo& info = program_->slots()[slot];
    for (const int output : info.outputs) Emit(output, frame_->tensors[slot]);
    if (info.readers.empty()) frame_->tensors[slot] = Tensor();
    for (const int reader : info.readers) {
      if (--frame_->inputs_missing[reader] > 0) continue;
      frame_->ready.push_back(reader);
      std::ranges::push_heap(frame_->ready, std::greater());
    }
  }

  // `driven_` stays set, so later events go unread.
  void Finish() {
    const std::shared_ptr<Step> self = std::move(keep_alive_);
    state_.cancellation.Forget(cancel_callback_);
    if (unfinished_ > 0) std::ranges::fill(frame_->tensors, Tensor());
    program_->ReturnFrame(std::move(frame_));
    ShowDriven(RunningNodes::kNone);
    request_.on_output = nullptr;
    std::exchange(request_.on_done, nullptr)(state_.cancellation.reason());
  }

  const std::shared_ptr<const Program> program_;
  StepRequest request_;
  std::unique_ptr<internal::Frame> frame_;
  internal::StepState state_;
  Cancellation::CallbackId cancel_callback_ = 0;
  std::shared_ptr<Step> keep_alive_;  // Until it finishes.
  size_t unfinished_;                 // Nodes and inputs.
  int running_apart_ = 0;             // Nodes with a Completion outstanding.
  bool begun_ = false;

  std::mutex mutex_;
  std::vector<Event> inbox_;
  bool driven_ = true;  // A thread is driving the step, or is about to. At first, Start's.
  std::atomic<bool> has_mail_ = false;
};

}  // namespace

void StartStep(std::shared_ptr<const Program> program, StepRequest request) {
  std::make_shared<Step>(std::move(program), std::move(request))->Start();
}

}  // namespace weft
