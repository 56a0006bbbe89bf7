#include "core/session/local/local_workers.h"

#include <mutex>
#include <numeric>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/session/access.h"
#include "core/session/local/lifeline.h"
#include "core/session/local/worker_process.h"
#include "core/transport/install_paths.h"
#include "core/transport/registry.h"

namespace weft::internal {
namespace {

std::vector<std::string> DefaultCommand() {
  return {FindInstalledFile("weft", "tools/weft/weft").value_or("weft"), "worker"};
}

class Processes final : public LocalWorkers {
 public:
  explicit Processes(Options options) : options_(std::move(options)), workers_(options_.count) {}

  absl::Status StartAll() {
    std::vector<int> all(workers_.size());
    std::iota(all.begin(), all.end(), 0);
    const std::lock_guard lock(mutex_);
    return Launch(all);
  }

  std::vector<std::string> addresses() const override {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> addresses;
    addresses.reserve(workers_.size());
    for (const Slot& worker : workers_) addresses.push_back(worker.address);
    return addresses;
  }

  const std::string& token() const override { return token_; }

  absl::Status ReplaceLost() override {
    const std::lock_guard lock(mutex_);
    const std::vector<absl::Status> answers = AskAll({std::string(lifeline::kPing)});
    std::vector<int> lost;
    for (int i = 0; i < answers.size(); ++i) {
      if (absl::IsCancelled(answers[i])) return answers[i];  // An interrupted wait proves nothing.
      if (!answers[i].ok()) lost.push_back(i);
    }
    if (lost.empty()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(Launch(lost));
    for (const std::string& folder : model_roots_) {
      // A folder may have been removed since. If a model needs it, its weights stream instead.
      if (const absl::Status status = Allow(folder); !absl::IsNotFound(status)) {
        WEFT_RETURN_IF_ERROR(status);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllowModelRoot(const std::string& folder) override {
    const std::lock_guard lock(mutex_);
    WEFT_RETURN_IF_ERROR(Allow(folder));
    model_roots_.insert(folder);
    return absl::OkStatus();
  }

 private:
  struct Slot {
    std::unique_ptr<WorkerProcess> process;  // Null if its replacement failed to start.
    std::string address;
  };

  lifeline::Message StartRequest(int index) const {
    lifeline::Message start = {
        std::string(lifeline::kStart),       token_,          absl::StrCat(options_.threads),
        absl::StrCat(options_.memory_limit), options_.device, absl::StrCat(index)};
    for (const auto& [key, value] : options_.settings) start.insert(start.end(), {key, value});
    return start;
  }

  // Fills all these slots with new workers, or none.
  absl::Status Launch(const std::vector<int>& indices) {
    const auto failure = [&](int index, const absl::Status& cause) {
      return Annotate(
          cause, absl::StrCat("local worker ", index, " (`", absl::StrJoin(options_.command, " "),
                              "`) did not start"));
    };

    std::vector<Slot> started(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      workers_[indices[i]].process.reset();
      auto process = WorkerProcess::Spawn(options_.command);
      if (!process.ok()) return failure(indices[i], process.status());
      started[i].process = *std::move(process);
      started[i].process->Ask(StartRequest(indices[i]));
    }
    // Loads this process's plugins while the workers load theirs.
    TransportRegistry::Default()->Names();
    const absl::Time deadline = absl::Now() + options_.timeout;
    for (size_t i = 0; i < indices.size(); ++i) {
      absl::StatusOr<std::string> address = started[i].process->AwaitAnswer(deadline);
      if (!address.ok()) return failure(indices[i], address.status());
      started[i].address = *std::move(address);
    }
    for (size_t i = 0; i < indices.size(); ++i) workers_[indices[i]] = std::move(started[i]);
    return absl::OkStatus();
  }

  std::vector<absl::Status> AskAll(const lifeline::Message& request) {
    for (const Slot& worker : workers_) {
      if (worker.process) worker.process->Ask(request);
    }
    const absl::Time deadline = absl::Now() + options_.timeout;
    std::vector<absl::Status> answers;
    answers.reserve(workers_.size());
    for (const Slot& worker : workers_) {
      answers.push_back(worker.process ? worker.process->AwaitAnswer(deadline).status()
                                       : absl::UnavailableError("it is not running"));
    }
    return answers;
  }

  absl::Status Allow(const std::string& folder) {
    const std::vector<absl::Status> answers =
        AskAll({std::string(lifeline::kAllowModelRoot), folder});
    for (size_t i = 0; i < answers.size(); ++i) {
      WEFT_RETURN_IF_ERROR(
          Annotate(answers[i], absl::StrCat("worker ", i, " (", workers_[i].address, ")")));
    }
    return absl::OkStatus();
  }

  const Options options_;
  const std::string token_ = MakeToken();
  // Held for a whole exchange, which has a deadline and needs no other thread of this process.
  mutable std::mutex mutex_;
  std::vector<Slot> workers_;
  std::set<std::string> model_roots_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LocalWorkers>> LocalWorkers::Start(Options options) {
  if (options.count < 1) {
    return InvalidArgument("a cluster needs at least 1 worker, not ", options.count);
  }
  // Otherwise a program that is its own worker command, and forgets this, would spawn without end.
  if (lifeline::Inherited()) {
    return absl::FailedPreconditionError(
        "this process was started as a local worker, so it cannot start workers; call ServeWorker "
        "if StartedAsLocalWorker()");
  }
  if (options.command.empty()) options.command = DefaultCommand();
  auto workers = std::make_unique<Processes>(std::move(options));
  WEFT_RETURN_IF_ERROR(workers->StartAll());
  return workers;
}

}  // namespace weft::internal
