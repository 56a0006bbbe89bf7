// The ranks form a Group before anything else can fail. It carries their workers' addresses to rank
// 0 and the outcome back, and its heartbeats end every rank when one dies, which srun does not do.

#include "tools/weft/job/job.h"

#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/session/access.h"
#include "core/session/group/join.h"
#include "core/tensorweft.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/job/notes.h"
#include "tools/weft/job/rank_worker.h"

namespace weft::cli {
namespace {

using Drive = absl::FunctionRef<absl::StatusOr<std::string>(const Arguments&)>;

constexpr char kAddress[] = "its worker's address";
constexpr char kOutcome[] = "the job's outcome";
constexpr char kStop[] = "a request to stop";

// A launcher signals every rank. Its signal must reach rank 0 before a rank's request does, or it
// would count as a second interrupt, which gives up on the checkpoint.
constexpr absl::Duration kSignalsSpread = absl::Seconds(1);

bool SavesOnInterrupt(const Arguments& arguments) {
  return arguments.command == Command::kTrain && !arguments.checkpoint.empty();
}

// Like those of --local, workers on loopback get a token if the user gave none.
absl::StatusOr<Credentials> AgreeOnCredentials(const Arguments& arguments,
                                               const internal::Placement& place,
                                               const Group& group) {
  WEFT_ASSIGN_OR_RETURN(const internal::Access access,
                        internal::Access::Resolve(arguments.credentials, arguments.settings));
  if (access.is_guarded() || !place.master.is_loopback()) return arguments.credentials;
  WEFT_ASSIGN_OR_RETURN(std::string token, ShareText(group, internal::MakeToken()));
  return Credentials{.token = std::move(token)};
}

// Ranks with files of their own are meant as separate runs, of which only rank 0's would be done.
absl::Status CheckSameFiles(const Arguments& arguments, const Group& group) {
  std::vector<std::string> files = arguments.inputs;
  files.insert(files.end(), {arguments.data, arguments.output, arguments.checkpoint});
  std::erase(files, "");
  const std::string own = absl::StrJoin(files, ", ");
  WEFT_ASSIGN_OR_RETURN(const std::string used, ShareText(group, own));
  if (own.empty() || own == used) return absl::OkStatus();
  return InvalidArgument("it was given other files (", own, ") than rank 0 (", used,
                         "), but the ranks share one run; give every rank the same command, or "
                         "set WEFT_LAUNCHER=none to run each alone");
}

Note NoteOf(const absl::StatusOr<RankWorker>& worker) {
  return worker.ok() ? Note{.text = worker->address} : Note::Of(worker.status());
}

absl::StatusOr<std::string> GatherAndDrive(Arguments arguments, const Group& group, const Note& own,
                                           Drive drive) {
  for (int rank = 0; rank < group.size(); ++rank) {
    WEFT_ASSIGN_OR_RETURN(const Note note, rank == 0 ? absl::StatusOr<Note>(own)
                                                     : ReceiveNote(group, rank, kAddress));
    WEFT_RETURN_IF_ERROR(
        Annotate(note.status(), absl::StrCat("the worker of rank ", rank, " did not start")));
    arguments.cluster.push_back(note.text);
  }
  arguments.job_ranks = 1;
  arguments.reconnect = 0;  // A lost rank takes the others with it.
  return drive(arguments);
}

absl::StatusOr<std::string> Lead(const Arguments& arguments, const Group& group, const Note& own,
                                 Drive drive) {
  for (int rank = 1; SavesOnInterrupt(arguments) && rank < group.size(); ++rank) {
    group.RecvAsync(rank, kStop).OnReady([](const absl::StatusOr<Tensor>& request) {
      if (request.ok() && !IsInterrupted()) kill(getpid(), SIGTERM);
    });
  }
  absl::StatusOr<std::string> text = GatherAndDrive(arguments, group, own, drive);
  YieldToInterrupt();
  // A rank that cannot be told has gone, or has seen another go.
  absl::Status told;
  for (int rank = 1; rank < group.size(); ++rank) {
    told.Update(SendNote(group, Note::Of(text.status()), rank, kOutcome));
  }
  if (absl::IsUnavailable(text.status()) && !told.ok()) {
    // The worker that the error names may only have stopped because another rank was lost.
    const std::string_view loss = told.message().substr(0, told.message().find(';'));
    text = Annotate(text.status(), loss);
  }
  if (!text.ok()) {
    // Launchers kill all ranks when one fails. So the others wait for this one to leave, which it
    // does in exit(), once the error is out.
    static const absl::NoDestructor<Group> until_exit(group);
  }
  return text;
}

// Keeps the worker through an interrupt, as a checkpoint needs every worker's parameters.
absl::StatusOr<Note> AwaitOutcomeOrCheckpoint(const Group& group) {
  Note outcome;
  const auto wait = [&](const Cancellation& interrupted) -> absl::Status {
    const auto ask_to_stop = [group] {
      absl::SleepFor(kSignalsSpread);
      SendNote(group, {}, /*to=*/0, kStop).IgnoreError();
    };
    const Cancellation::CallbackId id = interrupted.OnCancel(
        [ask_to_stop](const absl::Status&) { std::thread(ask_to_stop).detach(); });
    const absl::Cleanup forget = [&] { interrupted.Forget(id); };
    WEFT_ASSIGN_OR_RETURN(outcome, ReceiveNote(group, 0, kOutcome));
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(RunToSafePoint("waiting for rank 0 to save a checkpoint", wait));
  return outcome;
}

absl::Status Follow(const Arguments& arguments, const Group& group, const Note& own,
                    bool speaks_for_machine) {
  WEFT_RETURN_IF_ERROR(SendNote(group, own, /*to=*/0, kAddress));
  WEFT_ASSIGN_OR_RETURN(const Note outcome, SavesOnInterrupt(arguments)
                                                ? AwaitOutcomeOrCheckpoint(group)
                                                : ReceiveNote(group, 0, kOutcome));
  if (outcome.status().ok()) return absl::OkStatus();
  group.Recv(0, kOutcome).IgnoreError();  // There is no second: this ends when rank 0 leaves.
  if (!speaks_for_machine) return {outcome.code, ""};
  return Annotate(outcome.status(), "rank 0 failed");
}

}  // namespace

absl::StatusOr<std::string> RunAsRank(const Arguments& arguments, Drive drive) {
  WEFT_ASSIGN_OR_RETURN(const internal::Placement place, internal::FindPlacement());
  GroupOptions options = {.transports = {"grpc"},
                          .settings = arguments.settings,
                          .insecure = arguments.insecure,
                          .credentials = arguments.credentials};
  options.connect_timeout = arguments.timeout.value_or(options.connect_timeout);
  WEFT_ASSIGN_OR_RETURN(const Group group, internal::JoinLaunchedGroup(place, options));
  WEFT_ASSIGN_OR_RETURN(const Neighbours neighbours, Neighbours::Find(group));

  Arguments agreed = arguments;
  WEFT_ASSIGN_OR_RETURN(agreed.credentials, AgreeOnCredentials(arguments, place, group));
  const absl::Status same = CheckSameFiles(arguments, group);
  const absl::StatusOr<RankWorker> worker =
      same.ok() ? RankWorker::Start(agreed, place, neighbours) : same;
  if (place.rank == 0) return Lead(agreed, group, NoteOf(worker), drive);
  WEFT_RETURN_IF_ERROR(Follow(agreed, group, NoteOf(worker), neighbours.before == 0));
  return "";
}

}  // namespace weft::cli
