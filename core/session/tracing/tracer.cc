#include "core/session/tracing/tracer.h"

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/session/client/cluster_state.h"
#include "core/session/tracing/history.h"

namespace weft::tracing {
namespace {

using internal::Epoch;
using internal::Replies;

// A worker that is silent is lost long before.
constexpr absl::Duration kPatience = absl::Minutes(1);
// The first of a burst wakes threads, and is slow.
constexpr int kTripsInARound = 3;
constexpr int kTripsAtEitherEnd = 16;
// A run that reconnects for ever must not list every loss.
constexpr size_t kMaxFailures = 10;

// A request to one worker.
struct Call {
  int worker = 0;
  int64_t asked = 0;
  Future<int64_t> answered;
  Future<Replies> replies;
};

}  // namespace

class Tracer::Collector {
 public:
  Collector(const Cluster& cluster, TracerOptions options)
      : cluster_(internal::ClusterState::Of(cluster)),
        options_(options),
        history_(options.max_events) {
    CollectRound(/*is_last=*/false);
    thread_ = std::thread([this, stopped = stop_.future()] {
      while (!stopped.WaitFor(options_.period)) CollectRound(/*is_last=*/false);
    });
  }

  void Stop() {
    stop_.Set(absl::OkStatus());
    thread_.join();
    CollectRound(/*is_last=*/true);
  }

  Timeline TakeTimeline() {
    std::vector<std::string> names;
    for (const std::string& address : cluster_->addresses()) {
      names.push_back(absl::StrCat("worker ", names.size(), " (", address, ")"));
    }
    names.emplace_back("client");
    Timeline timeline = std::move(history_).Finish(names);
    timeline.omissions.insert(timeline.omissions.end(), failures_.begin(), failures_.end());
    return timeline;
  }

 private:
  int client() const { return cluster_->size(); }

  void CollectRound(bool is_last) {
    if (epoch_ != nullptr) CollectFromEpoch(is_last, is_last ? kTripsAtEitherEnd : kTripsInARound);
    if (is_last || epoch_ != nullptr) return;
    std::shared_ptr<Epoch> latest = cluster_->epoch();
    if (latest == nullptr || !latest->group().status().ok()) return;
    epoch_ = std::move(latest);
    ++epochs_;
    CollectFromEpoch(/*is_last=*/false, kTripsAtEitherEnd);
    // After the workers, so that each step that the client records has their parts too.
    if (epoch_ != nullptr) epoch_->recorder().Start(options_.max_events);
  }

  // Lets go of the epoch if it has ended.
  void CollectFromEpoch(bool is_last, int trips) {
    Round round{.epoch = epochs_, .shares = std::vector<Round::Share>(client() + 1)};
    // Events first, and from all at once, so that a frozen worker does not cost the others' too.
    absl::Status status = CallAll(round, /*collect=*/true, options_.max_events);
    for (int trip = 0; trip < trips && status.ok(); ++trip) {
      status = CallAll(round, /*collect=*/false, is_last ? 0 : options_.max_events);
    }
    round.SetLog(client(), epoch_->recorder().Collect(epoch_->group()));
    history_.Add(std::move(round));

    const absl::Status end = epoch_->group().status();
    if (!status.ok() && failures_.size() < kMaxFailures) {
      failures_.push_back(absl::StrCat("the trace may lack the workers' last events before this: ",
                                       (end.ok() ? status : end).message()));
    }
    if (is_last || (!status.ok() && !end.ok())) std::exchange(epoch_, nullptr)->recorder().Stop();
  }

  // Returns the first error, but takes what all the others have to give. With no `max_events`, they
  // stop recording.
  absl::Status CallAll(Round& round, bool collect, uint32_t max_events) {
    protocol::Request request;
    request.mutable_trace()->set_collect(collect);
    request.mutable_trace()->set_max_events(max_events);
    absl::Status status;
    std::vector<Call> calls;
    for (int worker = 0; worker < client(); ++worker) status.Update(Ask(worker, request, calls));
    // All, before this thread is busy with any: it may be the one that polls for them.
    for (const Call& call : calls) call.answered.WaitFor(absl::InfiniteDuration());
    for (const Call& call : calls) status.Update(Read(call, collect, round));
    return status;
  }

  // An operation for each worker, as one that fails ends the rest of its own.
  absl::Status Ask(int worker, const protocol::Request& request, std::vector<Call>& calls) {
    WEFT_ASSIGN_OR_RETURN(
        Epoch::Operation operation,
        epoch_->Begin(
            {.description = "collecting the trace", .timeout = kPatience, .is_traced = false}));
    Promise<int64_t> answered(epoch_->driver());
    Call& call = calls.emplace_back(worker, 0, answered.future(), operation.result());
    call.replies.OnReady(
        [answered = std::move(answered)](const auto&) mutable { answered.Set(Now()); });
    call.asked = Now();
    operation.Request(worker, request);
    return absl::OkStatus();
  }

  absl::Status Read(const Call& call, bool collect, Round& round) const {
    WEFT_ASSIGN_OR_RETURN(const Replies replies, call.replies.Await());
    WEFT_ASSIGN_OR_RETURN(const int64_t answered, call.answered.Await());
    const protocol::Reply& reply = replies->begin()->second;
    if (round.AddTrip(call.worker, {call.asked, reply.clock(), answered}) &&
        (!collect || round.SetLog(call.worker, reply.trace()))) {
      return absl::OkStatus();
    }
    return absl::InternalError(epoch_->group().Describe(call.worker) + " sent a malformed trace");
  }

  const std::shared_ptr<internal::ClusterState> cluster_;
  const TracerOptions options_;
  Promise<> stop_;
  std::thread thread_;

  // The thread's, while it runs.
  std::shared_ptr<Epoch> epoch_;  // Null until the cluster has a live one.
  int epochs_ = 0;
  History history_;
  std::vector<std::string> failures_;
};

Tracer::Tracer(const Cluster& cluster, TracerOptions options)
    : collector_(std::make_unique<Collector>(cluster, options)) {}

Tracer::~Tracer() {
  if (collector_ != nullptr) collector_->Stop();
}

Timeline Tracer::Finish() {
  const std::unique_ptr<Collector> collector = std::move(collector_);
  collector->Stop();
  return collector->TakeTimeline();
}

}  // namespace weft::tracing
