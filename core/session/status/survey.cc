#include "core/session/status/survey.h"

#include <memory>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/comm/host.h"
#include "core/session/access.h"
#include "core/session/server/snapshot_codec.h"

namespace weft::internal {
namespace {

// "ADDRESS: why", without the words in which a Host says the address again and again.
absl::Status Blame(const std::string& address, const absl::Status& cause) {
  std::string_view why = cause.message();
  absl::ConsumePrefix(&why, absl::StrCat(kObserverName, " cannot reach ", address, ": "));
  absl::ConsumePrefix(&why, absl::StrCat("cannot connect to ", address, ": "));
  if (why.starts_with(address)) return {cause.code(), why};
  return Annotate({cause.code(), why}, address);
}

// The question to one worker, which forming the Group asks.
class Question final : public comm::GroupHandler {
 public:
  static std::shared_ptr<Question> Ask(comm::Host& host, comm::GroupOptions options) {
    auto question = std::make_shared<Question>();
    question->formed_ = host.FormGroup(std::move(options), [=](const auto&) { return question; });
    return question;
  }

  absl::StatusOr<WorkerSnapshot> Await(absl::Time deadline) const {
    WEFT_RETURN_IF_ERROR(formed_.Await().status());
    if (answer_.WaitFor(deadline - absl::Now())) return answer_.Await();
    return absl::DeadlineExceededError("it is alive, but gave no answer");
  }

  // The Group makes these calls one at a time.
  void OnMessage(int, std::string_view message) override {
    if (promise_.is_pending()) promise_.Set(DecodeSnapshot(message));
  }
  void OnEnd(const absl::Status& cause) override {
    if (promise_.is_pending()) promise_.Set(cause);
  }

 private:
  Future<std::shared_ptr<comm::Group>> formed_{absl::UnknownError("it was never asked")};
  Promise<WorkerSnapshot> promise_;
  const Future<WorkerSnapshot> answer_ = promise_.future();
};

}  // namespace

absl::StatusOr<std::vector<SurveyedWorker>> Survey(std::span<const std::string> addresses,
                                                   absl::Duration timeout,
                                                   const Credentials& credentials,
                                                   std::map<std::string, std::string> settings) {
  WEFT_ASSIGN_OR_RETURN(const Access access, Access::Resolve(credentials, std::move(settings)));
  return Survey(addresses, timeout, {.settings = access.settings, .token = access.token});
}

absl::StatusOr<std::vector<SurveyedWorker>> Survey(std::span<const std::string> addresses,
                                                   absl::Duration timeout,
                                                   const comm::HostOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<comm::Host> host, comm::Host::Create(options));
  const absl::Time deadline = absl::Now() + 2 * timeout;
  std::vector<std::shared_ptr<Question>> questions;
  for (const std::string& address : addresses) {
    // Any other transport would have the worker set up rings or queue pairs.
    questions.push_back(Question::Ask(*host, {.addresses = {address},
                                              .transports = {options.bootstrap},
                                              .connect_timeout = timeout,
                                              .peer_timeout = timeout,
                                              .names = {address, kObserverName}}));
  }
  std::vector<SurveyedWorker> workers;
  for (size_t i = 0; i < addresses.size(); ++i) {
    absl::StatusOr<WorkerSnapshot> snapshot = questions[i]->Await(deadline);
    if (!snapshot.ok()) snapshot = Blame(addresses[i], snapshot.status());
    workers.push_back({addresses[i], std::move(snapshot)});
  }
  return workers;
}

}  // namespace weft::internal
