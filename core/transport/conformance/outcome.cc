#include "core/transport/conformance/outcome.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "core/transport/registry.h"

namespace weft::conformance {

struct Outcome::State {
  void Fire(const plugin::Status& result, std::string_view bytes) {
    referee->Close(ticket);
    std::unique_lock lock(mutex);
    if (status) {
      lock.unlock();
      return referee->Fault("the `done` of ", call, " fired twice");
    }
    status = ToAbslStatus(result);
    options = bytes;
    changed.notify_all();
  }

  std::shared_ptr<Referee> referee = Referee::Default();
  const char* call = "a call";
  uint64_t ticket = 0;

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<absl::Status> status;
  std::string options;
};

Outcome::Outcome() : state_(std::make_shared<State>()) {}

Outcome::Outcome(std::shared_ptr<Referee> referee, const char* call) : Outcome() {
  state_->ticket = referee->Open(call);
  state_->referee = std::move(referee);
  state_->call = call;
}

plugin::StatusCallback Outcome::Done() const {
  return [state = state_](const plugin::Status& status) { state->Fire(status, {}); };
}

plugin::OptionsCallback Outcome::DoneWithOptions() const {
  return [state = state_](const plugin::Status& status, std::string_view options) {
    state->Fire(status, options);
  };
}

const char* Outcome::call() const { return state_->call; }

bool Outcome::fired() const {
  const std::lock_guard lock(state_->mutex);
  return state_->status.has_value();
}

bool Outcome::WaitFor(std::chrono::milliseconds limit) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock, limit, [this] { return state_->status.has_value(); });
}

absl::Status Outcome::Wait() const {
  if (!WaitFor(absl::ToChronoMilliseconds(state_->referee->patience()))) {
    state_->referee->Fault("the `done` of ", call(), " never fired");
    return absl::DeadlineExceededError("`done` never fired");
  }
  const std::lock_guard lock(state_->mutex);
  return *state_->status;
}

std::string Outcome::options() const {
  if (const absl::Status status = Wait(); !status.ok()) {
    state_->referee->Fault(call(), " failed: ", status.message());
  }
  const std::lock_guard lock(state_->mutex);
  return state_->options;
}

}  // namespace weft::conformance
