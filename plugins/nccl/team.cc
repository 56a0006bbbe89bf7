#include "plugins/nccl/team.h"

#include <pthread.h>

#include <algorithm>
#include <thread>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

// The GPU is polled after a fraction of the time that its work has taken so far, which adds little
// to a short operation's latency, and costs a long one little of the CPU.
constexpr int kPollFraction = 8;
constexpr Clock::duration kLongestPollInterval = std::chrono::milliseconds(1);

// Room for a quarter of a million small messages, each counted with what its place in the mailbox
// takes.
constexpr size_t kMaxUnreadBytes = size_t{64} << 20;
constexpr size_t kBytesToPost = 256;

template <typename Part, typename M>
concept Handles = requires(Part part, const M& message) { part.On(0, message); };

}  // namespace

Team::Team(Environment& environment, const Libraries& libraries, Options options,
           StatusCallback joined)
    : environment_(environment),
      options_(std::move(options)),
      communicator_(libraries),
      schedule_(*this, communicator_),
      formation_(*this, communicator_, schedule_, std::move(joined)),
      transfers_(*this, schedule_),
      collectives_(*this, schedule_),
      sequencer_(ranks(), [this](int to, Message message) { Send(to, std::move(message)); }) {}

void Team::Start(std::shared_ptr<Team> team) {
  // Not joined, since the last `done` that it fires may destroy the transport.
  std::thread([team = std::move(team)] {
    pthread_setname_np(pthread_self(), "weft-nccl");
    team->Serve();
  }).detach();
}

void Team::Offer(int to, TransferId id, const TensorView& source, StatusCallback done) {
  mailbox_.Post([=, this, done = std::move(done)]() mutable {
    const Status status = Usable();
    done(status.ok() ? transfers_.Offer(to, id, source) : status);
  });
}

void Team::Fetch(int from, TransferId id, const TensorView& destination, StatusCallback done) {
  mailbox_.Post([=, this, done = std::move(done)]() mutable {
    if (const Status status = Usable(); !status.ok()) return done(status);
    transfers_.Fetch(from, id, destination, std::move(done));
  });
}

void Team::Release(int to, TransferId id, StatusCallback done) {
  mailbox_.Post([=, this, done = std::move(done)]() mutable {
    end_ ? done({}) : transfers_.Release(to, id, std::move(done));
  });
}

void Team::Run(const Collective& collective, StatusCallback done) {
  mailbox_.Post([=, this, done = std::move(done)]() mutable {
    if (const Status status = Usable(); !status.ok()) return done(status);
    collectives_.Run(collective, std::move(done));
  });
}

void Team::Cancel(uint64_t id) {
  mailbox_.Post([=, this] {
    if (!end_) collectives_.Cancel(id);
  });
}

bool Team::HasRoomFor(size_t size) const { return unread_bytes_ + size < kMaxUnreadBytes; }

void Team::Deliver(int from, Message message, size_t size) {
  unread_bytes_ += size + kBytesToPost;
  mailbox_.Post([this, from, message = std::move(message), size] {
    unread_bytes_ -= size + kBytesToPost;
    if (!end_) Dispatch(from, message);
  });
}

void Team::Leave(Callback<> done) {
  options_.gpu_claim->MarkLeaving();
  mailbox_.Post([this] {
    Stop({Code::kCancelled, absl::StrCat("rank ", rank(), " left the NCCL team")}, End::kNobody);
  });
  mailbox_.Post(std::move(done));
}

void Team::Lose(int lost, Callback<> done) {
  options_.gpu_claim->MarkLeaving();
  mailbox_.Post([=, this] {
    Stop({Code::kUnavailable,
          absl::StrCat("rank ", rank(), " of the NCCL team lost its connection to rank ", lost)},
         lost);
  });
  mailbox_.Post(std::move(done));
}

void Team::Send(int to, Message message) {
  if (to == rank()) return Deliver(to, std::move(message));
  const Member& member = options_.members[to];
  environment_.SendToTwin(member.peer, Encode({member.join, std::move(message)}));
}

StatusCallback Team::Resume(StatusCallback then) {
  return [this, then = std::move(then), held = device_calls_](Status status) mutable {
    mailbox_.Post([this, then = std::move(then), status = std::move(status)]() mutable {
      if (!end_) then(std::move(status));
    });
  };
}

void Team::Fail(const Status& cause) {
  Stop({cause.code(), absl::StrCat("on rank ", rank(), " of the NCCL team: ", cause.message())},
       rank());
}

void Team::Serve() {
  std::deque<Callback<>> tasks;
  while (!end_) {
    if (!has_gpu_ && options_.gpu_claim->granted()) {
      has_gpu_ = true;
      formation_.Begin();
      continue;
    }
    for (tasks = mailbox_.Take(WakeTime()); !tasks.empty() && !end_; tasks.pop_front()) {
      tasks.front()();
    }
    if (end_) break;
    sequencer_.Flush();
    if (const Status status = schedule_.Poll(); !status.ok()) Fail(status);
    CheckDeadline();
  }
  Shutdown();
  for (Callback<>& task : tasks) task();
  mailbox_.Close();
}

std::optional<Clock::time_point> Team::Deadline() const {
  if (!schedule_.empty()) return schedule_.waiting_since() + options_.timeout;
  if (!formation_.joined()) return std::max(began_, schedule_.waiting_since()) + options_.timeout;
  return std::nullopt;
}

std::optional<Clock::time_point> Team::WakeTime() const {
  if (!has_gpu_) return Clock::now() + kLongestPollInterval;
  if (!schedule_.needs_polling()) return Deadline();
  const Clock::time_point now = Clock::now();
  return now + std::min((now - schedule_.waiting_since()) / kPollFraction, kLongestPollInterval);
}

void Team::CheckDeadline() {
  const std::optional<Clock::time_point> deadline = Deadline();
  if (!deadline || Clock::now() < *deadline) return;
  const bool on_gpu = !schedule_.empty();
  const std::string awaited = !has_gpu_ ? absl::StrCat("an earlier team to leave GPU ", device())
                              : on_gpu  ? schedule_.DescribeWait()
                                        : formation_.DescribeWait();
  Stop({Code::kDeadlineExceeded,
        absl::StrCat("rank ", rank(), " of the NCCL team waited ", options_.timeout.count(),
                     " ms for ", awaited,
                     "; if that is merely slow, raise the setting nccl.timeout_ms")},
       on_gpu ? schedule_.Suspect() : rank());
}

void Team::Dispatch(int from, const Message& message) {
  const Status status = std::visit(
      [&]<typename M>(const M& body) -> Status {
        if constexpr (Handles<Formation, M>) {
          return formation_.On(from, body);
        } else if constexpr (Handles<Transfers, M>) {
          return transfers_.On(from, body);
        } else if constexpr (Handles<CollectiveCalls, M>) {
          return collectives_.On(from, body);
        } else if constexpr (Handles<Sequencer, M>) {
          if (rank() != kSequencerRank) return Violation("it took another rank for the sequencer");
          return sequencer_.On(from, body);
        } else if constexpr (std::is_same_v<M, Finished>) {
          schedule_.OnFinished(from, body.number);
          return {};
        } else if constexpr (std::is_same_v<M, End>) {
          return On(from, body);
        } else {
          return Violation("it said hello twice");
        }
      },
      message);
  if (!status.ok()) Stop({status.code(), absl::StrCat("rank ", from, " ", status.message())}, from);
}

Status Team::On(int from, const End& end) {
  if (end.culprit < End::kNobody || end.culprit >= ranks()) return Violation("it blamed no rank");
  // A rank may leave as soon as a collective completes, before we have heard from all the others.
  schedule_.OnConfirmed(end.confirmed);
  Stop(end.cause, end.culprit);
  return {};
}

Status Team::Usable() const {
  if (end_) return end_->cause;
  if (formation_.warm()) return {};
  return {Code::kFailedPrecondition, "the NCCL team has not been joined yet"};
}

void Team::Stop(Status cause, int culprit) {
  options_.gpu_claim->MarkLeaving();
  if (!end_) end_ = End{std::move(cause), culprit, schedule_.confirmed()};
}

void Team::Shutdown() {
  // First, because an abort may wait until the other ranks abort too.
  for (int to = 0; to < ranks(); ++to) {
    if (to != rank()) Send(to, *end_);
  }
  communicator_.Abort();
  Drain::Await(std::move(device_calls_));
  options_.gpu_claim->Release();
  ended_ = true;

  const Status& cause = end_->cause;
  // A team that never formed has cost its connections nothing: the host can stage instead.
  const bool report = formation_.joined() && end_->culprit != End::kNobody;
  formation_.Abandon(cause);
  transfers_.Abandon(cause);
  collectives_.Abandon(cause);
  // The culprit comes first, since the host remembers only the first failure.
  for (int i = 0; report && i < ranks(); ++i) {
    const int member = (end_->culprit + i) % ranks();
    if (member != rank()) environment_.ReportFailure(options_.members[member].peer, cause);
  }
}

}  // namespace weft::plugin::nccl
