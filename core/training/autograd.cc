#include "core/training/autograd.h"

#include <algorithm>
#include <mutex>

#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/graph/collective_ops.h"
#include "core/session/client/session_delegate.h"
#include "core/session/model_state.h"
#include "core/training/autograd/tape.h"

namespace weft::autograd {
namespace {

// One thread's scopes, innermost last. It has a lock because a scope may end on another thread.
struct ScopeStack {
  static const std::shared_ptr<ScopeStack>& OfThisThread() {
    thread_local const auto stack = std::make_shared<ScopeStack>();
    return stack;
  }

  static std::shared_ptr<internal::Tape> Current() {
    ScopeStack& stack = *OfThisThread();
    std::lock_guard lock(stack.mutex);
    return stack.tapes.empty() ? nullptr : *stack.tapes.back();
  }

  std::mutex mutex;
  std::vector<const std::shared_ptr<internal::Tape>*> tapes;  // Each is a scope's own.
};

class Recorder final : public internal::SessionDelegate {
 public:
  explicit Recorder(std::shared_ptr<internal::SessionPrograms> session)
      : session_(std::move(session)) {}

  internal::SessionPrograms& session() const { return *session_; }

  absl::StatusOr<internal::NamedBuffers> Run(internal::Dispatch& step, int replica,
                                             const Feeds& feeds) override {
    if (const auto tape = ScopeStack::Current()) return tape->Record(session_, step, feeds);
    return step.Run(*session_->inference(), replica, feeds);
  }

  std::vector<internal::ProgramPtr> programs() const override { return session_->loaded(); }

 private:
  const std::shared_ptr<internal::SessionPrograms> session_;
};

absl::Status CheckTrainable(const Model& model, const SessionOptions& options) {
  if (options.replicas != 1 || options.group) {
    return InvalidArgument(
        "a trainable session has one replica and no Group; use a Trainer to train replicas");
  }
  const std::vector<Node>& nodes = internal::ModelState::Of(model).graph.nodes;
  const auto collective = std::ranges::find_if(nodes, IsCollective);
  if (collective == nodes.end()) return absl::OkStatus();
  return InvalidArgument(collective->Describe(),
                         " is a collective, but a trainable session has no ranks to run it among");
}

}  // namespace

absl::StatusOr<Session> CreateSession(const Model& model, const Cluster& cluster,
                                      const SessionOptions& options,
                                      const ParameterOptions& parameters) {
  WEFT_RETURN_IF_ERROR(CheckTrainable(model, options));
  WEFT_ASSIGN_OR_RETURN(
      const auto deployment,
      internal::Deployment::Create(cluster, options, internal::Replication::kIndependent));
  WEFT_ASSIGN_OR_RETURN(auto placed, internal::PlacedModel::Load(model, deployment, parameters));
  WEFT_ASSIGN_OR_RETURN(const auto programs, internal::SessionPrograms::Load(std::move(placed)));
  return internal::SessionDelegate::MakeSession(model, deployment, programs->inference(),
                                                std::make_shared<Recorder>(programs));
}

absl::StatusOr<Session> CreateSession(const Model& model, const SessionOptions& options,
                                      const ParameterOptions& parameters) {
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster,
                        Cluster::InProcess(1, {.kernels = internal::ModelState::Of(model).kernels,
                                               .device = options.device}));
  return CreateSession(model, cluster, options, parameters);
}

struct Context::State : internal::Tape {};

struct Context::Scope::Entry {
  std::shared_ptr<internal::Tape> tape;
  std::shared_ptr<ScopeStack> stack;
};

Context::Scope::Scope(const Context& context)
    : entry_(std::make_unique<Entry>(context.state_, ScopeStack::OfThisThread())) {
  std::lock_guard lock(entry_->stack->mutex);
  entry_->stack->tapes.push_back(&entry_->tape);
}

Context::Scope::~Scope() {
  std::lock_guard lock(entry_->stack->mutex);
  std::erase(entry_->stack->tapes, &entry_->tape);
}

Context::Context() : state_(internal::MakeForkSafe<State>()) {}

std::optional<Context> Context::Current() {
  const std::shared_ptr<internal::Tape> tape = ScopeStack::Current();
  if (tape == nullptr) return std::nullopt;
  return Context(std::static_pointer_cast<State>(tape));
}

uint64_t Context::id() const { return state_->id(); }

absl::Status Context::Backward(const std::vector<Buffer>& roots,
                               const std::vector<std::variant<Tensor, Buffer>>& gradients,
                               const RunOptions& options) const {
  return state_->Backward(roots, gradients, options);
}

absl::StatusOr<std::map<std::string, Buffer>> Context::Gradients(const Session& session) const {
  const auto* recorder = dynamic_cast<Recorder*>(internal::SessionDelegate::Of(session));
  if (recorder == nullptr) return InvalidArgument("the session was not made trainable");
  return state_->Gradients(recorder->session());
}

void Context::Release() const { state_->Release(); }

}  // namespace weft::autograd
