// Gradients of passes that run across workers, and across Sessions.

#ifndef CORE_TRAINING_AUTOGRAD_H_
#define CORE_TRAINING_AUTOGRAD_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/session/session.h"
#include "core/training/parameters.h"

namespace weft::autograd {

// A Session whose steps the current Context records. Outside one it runs like any other. An
// operator that lacks a gradient is named here.
absl::StatusOr<Session> CreateSession(const Model& model, const Cluster& cluster,
                                      const SessionOptions& options = {},
                                      const ParameterOptions& parameters = {});
// Runs the model in this process.
absl::StatusOr<Session> CreateSession(const Model& model, const SessionOptions& options = {},
                                      const ParameterOptions& parameters = {});

// Records one forward pass: the steps of trainable Sessions that start while it is current, and the
// Buffers that join them. Its gradients are its own, so passes that run at once never mix.
//
// A cheap handle, and thread-safe. The last one to go releases it.
class Context {
 public:
  // Makes a context this thread's current one, for as long as it lives. Scopes nest.
  class Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    struct Entry;
    std::unique_ptr<Entry> entry_;
  };

  Context();

  static std::optional<Context> Current();

  // Unique among all clients of a worker.
  uint64_t id() const;

  // Sends the gradient of each root, which is an output of a recorded step, back along the pass,
  // and waits. The parameters' gradients add to those that the context already has.
  absl::Status Backward(const std::vector<Buffer>& roots,
                        const std::vector<std::variant<Tensor, Buffer>>& gradients,
                        const RunOptions& options = {}) const;

  // By name, for each of the session's parameters that a gradient has reached. Each is on the
  // worker that owns the parameter, and outlives the context.
  absl::StatusOr<std::map<std::string, Buffer>> Gradients(const Session& session) const;

  // Frees what it holds on every worker that it reached, without waiting. Later use is an error.
  void Release() const;

 private:
  struct State;
  explicit Context(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace weft::autograd

#endif  // CORE_TRAINING_AUTOGRAD_H_
