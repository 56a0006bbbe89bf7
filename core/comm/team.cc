#include "core/comm/team.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/transport/device_table.h"

namespace weft::comm {
namespace {

// No step of a program gets this far, so none aborts or retires the votes.
constexpr uint64_t kVotingStep = std::numeric_limits<uint64_t>::max();
constexpr size_t kMaxObjection = 512;

plugin::TeamId NewTeamId() {
  static std::atomic<plugin::TeamId> last = 0;
  return ++last;
}

plugin::Collective Describe(const DeviceTeam::Call& call) {
  // An index has 23 bits, so ids repeat only among steps that are 2^41 apart.
  return {.id = call.step << 23 | call.index,
          .kind = call.kind,
          .reduction = call.reduction,
          .element_type = static_cast<int32_t>((call.input ? call.input : call.output).dtype()),
          .root = call.root};
}

absl::StatusOr<LentView> LendIfAny(const Tensor& tensor) {
  return tensor ? LentView::Of(tensor) : LentView{{.kind = plugin::MemoryKind::kGpu}};
}

absl::Status ReadBallot(const absl::StatusOr<Tensor>& ballot) {
  if (!ballot.ok() || ballot->byte_size() == 0) return ballot.status();
  return absl::UnavailableError(std::string_view(ballot->data<char>(), ballot->byte_size()));
}

}  // namespace

Team::Team(std::vector<int> ranks, std::vector<std::shared_ptr<Channel>> channels)
    : ranks_(std::move(ranks)), channels_(std::move(channels)) {}

void Team::Form(const std::shared_ptr<Group>& group) {
  if (ranks_.size() == 1) return settle_.Set(group->status());
  std::vector<Future<>> connected;
  for (const int rank : ranks_) {
    if (rank == group->rank()) continue;
    Promise<> promise;
    connected.push_back(promise.future());
    group->Connect(rank, std::move(promise));
  }
  AllOf(std::move(connected)).OnReady([this, group](const absl::Status& status) {
    // A member may have left without ending the Group, and those that reached it await our vote.
    absl::StatusOr<std::shared_ptr<const Roster>> roster =
        status.ok() ? MakeRoster(*group) : status;
    const absl::Status ours = roster.status();
    Vote(group, 0, ours, [this, group, roster = std::move(roster)](const absl::Status& verdict) {
      verdict.ok() ? Join(group, *roster) : Conclude(*group, verdict);
    });
  });
}

absl::StatusOr<std::shared_ptr<const Team::Roster>> Team::MakeRoster(const Group& group) const {
  if (group.device() == nullptr) {
    return absl::UnavailableError(group.Describe(group.rank()) + " has no GPU");
  }
  auto roster = std::make_shared<Roster>();
  roster->info = {.id = NewTeamId(), .device = group.device()->info().index};
  for (size_t position = 0; position < ranks_.size(); ++position) {
    if (channels_[position] == nullptr) {
      roster->info.rank = static_cast<int32_t>(position);
      roster->info.peers.push_back(0);
      continue;
    }
    const std::shared_ptr<Connection> connection = channels_[position]->connection();
    if (connection == nullptr) return absl::CancelledError("a member has gone");
    LoadedTransport* transport = connection->route().team;
    if (transport == nullptr || (roster->transport != nullptr && roster->transport != transport)) {
      const std::string& problem = connection->route().team_problem;
      return absl::UnavailableError(
          absl::StrCat("no transport joins the GPUs of ", connection->terms().us, " and ",
                       connection->terms().them, problem.empty() ? "" : " (" + problem + ")"));
    }
    roster->transport = transport;
    roster->info.peers.push_back(connection->id());
    roster->connections.push_back(connection);
  }
  return roster;
}

void Team::Vote(const std::shared_ptr<Group>& group, uint64_t round, const absl::Status& ours,
                DoneCallback done) {
  std::string objection(ours.message().substr(0, kMaxObjection));
  if (!ours.ok() && objection.empty()) objection = "it gave no reason";
  const Tensor ballot = Tensor::Of<uint8_t>(
      {std::ssize(objection)},
      std::span(reinterpret_cast<const uint8_t*>(objection.data()), objection.size()));
  std::vector<Future<>> ballots;
  for (const int rank : ranks_) {
    Promise<> promise;
    ballots.push_back(promise.future());
    if (rank == group->rank()) {
      promise.Set(ours);
      continue;
    }
    // A send fails only with the Group or the peer's departure, and so with the receive.
    group->Send(rank, {kVotingStep, round}, ballot, [](const absl::Status&) {});
    group->Recv(rank, {kVotingStep, round}, {},
                [promise = std::move(promise)](const absl::StatusOr<Tensor>& theirs) mutable {
                  promise.Set(ReadBallot(theirs));
                });
  }
  AllOf(std::move(ballots)).OnReady(std::move(done));
}

void Team::Join(const std::shared_ptr<Group>& group, std::shared_ptr<const Roster> roster) {
  roster->transport->api().collectives()->Join(
      roster->info, [this, group, roster](const plugin::Status& status) {
        // If the Group ends first, the members' Disconnect brings us here.
        std::unique_lock lock(mutex_);
        roster_ = roster;
        lock.unlock();
        Vote(group, 1, ToAbslStatus(status), [this, group, roster](const absl::Status& verdict) {
          const std::string& name = roster->transport->name();
          Conclude(*group, verdict.ok() ? verdict : Annotate(verdict, name));
        });
      });
}

void Team::Conclude(const Group& group, const absl::Status& verdict) {
  std::unique_lock lock(mutex_);
  const bool formed = formed_ = verdict.ok() && ended_.ok();
  const bool tried = roster_ != nullptr;
  lock.unlock();
  if (!formed) Leave();

  bool required = false;
  for (const std::shared_ptr<Channel>& channel : channels_) {
    const std::shared_ptr<Connection> connection = channel ? channel->connection() : nullptr;
    if (connection == nullptr) continue;
    required |= connection->route().needs_team;
    if (formed || tried) channel->OnTeam(verdict);
  }
  absl::Status outcome = group.status();
  if (required) outcome.Update(verdict);
  settle_.Set(outcome);
}

bool Team::formed() const {
  const std::lock_guard lock(mutex_);
  return formed_;
}

void Team::End(const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  ended_ = cause;
  const bool formed = formed_;
  lock.unlock();
  if (formed) Leave();  // Otherwise Conclude does.
}

void Team::Leave() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Roster> roster = std::move(roster_);
  lock.unlock();
  if (roster == nullptr) return;
  roster->transport->api().collectives()->Leave(roster->info.id,
                                                [roster](const plugin::Status&) {});
}

bool Team::Supports(const Call& call) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Roster> roster = roster_;
  lock.unlock();
  return roster != nullptr && roster->transport->api().collectives()->Supports(Describe(call));
}

void Team::Run(Call call, DoneCallback done) {
  absl::StatusOr<LentView> input = LendIfAny(call.input);
  absl::StatusOr<LentView> output = LendIfAny(call.output);
  plugin::Collective collective = Describe(call);
  const uint64_t id = collective.id;
  const uint64_t step = call.step;

  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Roster> roster = roster_;
  if (const absl::Status ended = ended_; !ended.ok()) {
    lock.unlock();
    return done(ended);
  }
  if (!input.ok() || !output.ok()) {
    lock.unlock();
    // The others count on us, and a GPU that has failed will never take part again.
    Connection& connection = *roster->connections.front();
    return done(connection.Fail(Annotate((input.ok() ? output : input).status(),
                                         connection.terms().us + " cannot run a collective")));
  }
  running_[id] = {.step = step};
  lock.unlock();

  collective.input = input->view;
  collective.output = output->view;
  const std::shared_ptr<Team> self = shared_from_this();
  // A call whose step was aborted goes to the transport too, so that its Cancel reaches the others.
  roster->transport->api().collectives()->Run(
      roster->info.id, collective,
      [self, roster, id, step,
       held = std::make_unique<std::tuple<Call, LentView, LentView>>(
           std::move(call), *std::move(input), *std::move(output)),
       done = std::move(done)](const plugin::Status& status) mutable {
        held.reset();
        done(self->Finish(id, step, Annotate(ToAbslStatus(status), roster->transport->name())));
      });

  lock.lock();
  if (const auto entry = running_.find(id); entry != running_.end()) entry->second.started = true;
  CancelEnded(std::move(lock));
}

absl::Status Team::Finish(uint64_t id, uint64_t step, const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  running_.erase(id);
  if (status.ok()) return status;
  // The transport knows only that it was told to stop, and not why.
  absl::Status cause = ended_;
  cause.Update(ended_steps_.Check(step));
  cause.Update(status);
  return cause;
}

void Team::AbortStep(uint64_t step, const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  ended_steps_.Abort(step, cause);
  CancelEnded(std::move(lock));
}

void Team::RetireStepsBelow(uint64_t step) {
  std::unique_lock lock(mutex_);
  ended_steps_.RetireBelow(step);
  CancelEnded(std::move(lock));
}

void Team::CancelEnded(std::unique_lock<std::mutex> lock) {
  const std::shared_ptr<const Roster> roster = roster_;
  std::vector<uint64_t> ids;
  for (auto& [id, call] : running_) {
    if (call.started && !ended_steps_.Check(call.step).ok() &&
        !std::exchange(call.cancelled, true)) {
      ids.push_back(id);
    }
  }
  lock.unlock();
  if (roster == nullptr) return;
  for (const uint64_t id : ids) roster->transport->api().collectives()->Cancel(roster->info.id, id);
}

}  // namespace weft::comm
