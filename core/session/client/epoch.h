#ifndef CORE_SESSION_CLIENT_EPOCH_H_
#define CORE_SESSION_CLIENT_EPOCH_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/time/time.h"
#include "core/base/cancellation.h"
#include "core/base/future.h"
#include "core/base/timer.h"
#include "core/comm/group.h"
#include "core/session/client/parts.h"
#include "core/session/diagnosis/roll_calls.h"
#include "core/session/protocol.pb.h"
#include "core/session/tracing/recorder.h"

namespace weft::internal {

// The final replies to an operation's requests, by worker.
using Replies = std::shared_ptr<const std::multimap<int, protocol::Reply>>;

// Whether this thread is inside a callback from an Epoch. It must then not destroy the Host.
bool InEpochCallback();

// The client's side of one Group: the operations in flight, until a member is lost. Thread-safe.
//
// An operation is a set of requests and transfers under one id, such as a step. Its result is ready
// when all have ended, or at its first error, which aborts the rest on every worker involved.
class Epoch final : public comm::GroupHandler, public std::enable_shared_from_this<Epoch> {
 public:
  struct Options {
    // Names the operation in errors that no worker reported, as in "step 41".
    std::string description;
    bool is_step = false;  // Only steps count towards the limit of steps in flight.
    // The error comes once the workers have said what they are doing: see Inquire.
    absl::Duration timeout = absl::InfiniteDuration();
    std::optional<Cancellation> cancellation;
    // It is the rest of a step that has begun, so a draining worker does not refuse it. The caller
    // has had a Hold since then.
    bool is_sequel = false;
    bool is_traced = true;  // False for the tracer's own.
  };

  // A worker that drains has new steps refused, and ends the epoch once there is no operation and
  // no Hold. One stands for what is still to come of a step: its next operation, or the fetch of an
  // output. The epoch must outlive it.
  class Hold {
   public:
    // Null holds nothing.
    explicit Hold(Epoch* epoch) : epoch_(epoch) {
      if (epoch != nullptr) ++epoch->holds_;
    }
    ~Hold() { Release(); }

    // Thread-safe, and may be repeated.
    void Release() {
      Epoch* const epoch = epoch_.exchange(nullptr);
      if (epoch != nullptr && --epoch->holds_ == 0) epoch->LetWorkerGoIfIdle();
    }

   private:
    std::atomic<Epoch*> epoch_;
  };

  // Collects an operation's parts. The operation cannot succeed until it is sealed.
  class Operation {
   public:
    Operation(Operation&&) noexcept = default;
    ~Operation() { Seal(); }

    uint64_t id() const { return id_; }
    const Future<Replies>& result() const { return result_; }

    // `products` are for errors.
    void Request(int worker, protocol::Request request, Products products = nullptr);
    // The future is ready once the offer has left.
    Future<> Send(int worker, uint64_t key, Tensor tensor);
    Future<Tensor> Recv(int worker, uint64_t key, std::shared_ptr<Allocator> allocator);
    // The operation succeeds only once `other` has, and fails with it. If `input` is not empty, the
    // error names it as the input that failed.
    void DependOn(const Future<>& other, std::string input);
    void Fail(absl::Status error);

    // Says that no more parts will follow, and returns the result.
    Future<Replies> Seal();

   private:
    friend class Epoch;
    Operation(std::shared_ptr<Epoch> epoch, uint64_t id, Future<Replies> result)
        : epoch_(std::move(epoch)), id_(id), result_(std::move(result)) {}

    std::shared_ptr<Epoch> epoch_;
    uint64_t id_;
    Future<Replies> result_;
  };

  // `timer` must last until the Group has ended and every Operation is destroyed.
  Epoch(std::shared_ptr<comm::Group> group, int max_steps, Timer& timer)
      : group_(tracing::Recorded(std::move(group), recorder_)),
        max_steps_(max_steps),
        timer_(timer) {}

  comm::Group& group() const { return *group_; }
  tracing::Recorder& recorder() const { return *recorder_; }

  // For the Promises of what a user may wait for.
  const std::weak_ptr<Driver>& driver() const { return driver_; }

  // A number that is unique in this epoch, and never 0: for a program or a buffer.
  uint64_t NewName() { return ++last_name_; }

  // A step waits here while the most steps are in flight, within its timeout and cancellation.
  absl::StatusOr<Operation> Begin(const Options& options);

  // OK unless a worker is draining.
  absl::Status refusal();

  // Tells the workers who their client is.
  void Introduce();

  // Sends a request that has no reply.
  void Notify(int worker, const protocol::Request& request);

  // Asks what `workers` are doing for the operations from `first` to `last`. It is ready within
  // RollCalls::kPatience, and fails only if the epoch has ended.
  Future<Activities> Inquire(std::span<const int> workers, uint64_t first = 0,
                             uint64_t last = std::numeric_limits<uint64_t>::max());

  // For steps whose nodes wait for others than these workers. Says why a late step does, or gives
  // an empty text if it does not.
  using OutsideWaits = std::function<Future<std::string>(uint64_t operation)>;
  void SetOutsideWaits(OutsideWaits explain);

  void OnMessage(int from, std::string_view message) override;
  void OnEnd(const absl::Status& cause) override;

 private:
  struct Pending {
    Options options;
    Promise<Replies> promise;  // No longer pending once the operation has failed.
    absl::Status error;        // The first.
    std::multimap<int, protocol::Reply> replies;
    absl::InlinedVector<Part, 4> parts;
    int unfinished = 1;    // Open parts, and one until it is sealed.
    int dependencies = 0;  // Unlike parts, they do not hold up one that has failed.
    bool sealed = false;   // No request will follow.
    bool aborts_sent = false;
    std::optional<Timer::Id> deadline;
    Cancellation::CallbackId cancel_callback = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  absl::Status AwaitAdmission(const Options& options, Lock& lock);
  void Watch(uint64_t id, const Options& options, absl::Duration time_left);
  // Returns its place among the operation's parts.
  size_t AddTransfer(uint64_t id, int worker, Part::Kind kind);
  void EndTransfer(uint64_t id, size_t part, const absl::Status& status);
  void EndDependency(uint64_t id, const absl::Status& status);
  void Fail(uint64_t id, absl::Status error);
  // Sends the aborts or the result that are now due, with the lock released.
  void Settle(uint64_t id, Lock lock);
  void StopWatching(const Pending& pending);
  Pending* Find(uint64_t id);

  // In epoch_workers.cc.
  void OnDraining(int worker, absl::Status refusal);
  void LetWorkerGoIfIdle();
  // Requires the lock.
  bool Refuses(const Options& options) const {
    return !refusal_.ok() && options.is_step && !options.is_sequel;
  }

  // In epoch_deadlines.cc.
  std::vector<int> AllWorkers() const;
  absl::Status NeverAdmitted(const Options& options);
  void Expire(uint64_t id);
  void FailLate(uint64_t id, bool awaits_others, const Activities& workers);

  const std::shared_ptr<tracing::Recorder> recorder_ = std::make_shared<tracing::Recorder>();
  const std::shared_ptr<comm::Group> group_;
  const std::weak_ptr<Driver> driver_ = group_->driver();
  const int max_steps_;
  Timer& timer_;
  const std::shared_ptr<RollCalls> roll_calls_ = std::make_shared<RollCalls>();
  std::atomic<uint64_t> last_name_ = 0;
  std::atomic<int64_t> holds_ = 0;
  // One that is draining, and has yet to be told that it may go. It changes under the lock.
  static constexpr int kNobody = -1;
  std::atomic<int> draining_worker_ = kNobody;

  std::mutex mutex_;
  std::condition_variable admission_changed_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_id_ = 0;
  int steps_in_flight_ = 0;
  absl::Status end_cause_;
  absl::Status refusal_;
  OutsideWaits outside_waits_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_EPOCH_H_
