#include "tools/weft/train.h"

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "tools/weft/cluster.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/load_display.h"
#include "tools/weft/progress.h"
#include "tools/weft/reconnection.h"
#include "tools/weft/text.h"
#include "tools/weft/trace/trace_file.h"
#include "tools/weft/training_job.h"

namespace weft::cli {
namespace {

// How far a run has come.
struct Place {
  // The next batch to train on, both from 0.
  int64_t epoch = 0;
  int64_t batch = 0;
  // The epoch that has begun but is not yet reported, and the samples that its loss is the mean of.
  std::optional<TrainReport::Epoch> tally;
  int64_t labelled = 0;
};

// Runs the epochs of one job. Which samples make up a batch follows from the seed and the position
// alone, so a run that is resumed takes the very steps of one that never stopped.
class TrainingLoop {
 public:
  TrainingLoop(const Arguments& arguments, const TrainingJob& job, Cluster cluster)
      : arguments_(arguments),
        job_(job),
        cluster_(std::move(cluster)),
        run_options_{.timeout = arguments.timeout.value_or(absl::InfiniteDuration())},
        batches_((job.data.rows + job.batch_size - 1) / job.batch_size),
        progress_(arguments.json ? stderr : stdout) {}

  absl::StatusOr<TrainReport> Run() && {
    WEFT_RETURN_IF_ERROR(Load());
    WEFT_RETURN_IF_ERROR(TryOut(job_.data, arguments_.data));
    if (job_.validation) WEFT_RETURN_IF_ERROR(TryOut(*job_.validation, arguments_.validation));
    if (!arguments_.checkpoint.empty()) WEFT_RETURN_IF_ERROR(Resume());
    Introduce();
    start_ = absl::Now();
    // Not before here: a failure at the start is more likely a mistake than a mishap.
    Reconnection reconnection(arguments_);
    for (absl::Status status = Finish(); !status.ok(); status = Finish()) {
      progress_.Erase();
      WEFT_RETURN_IF_ERROR(reconnection.Recover(status, saves_, [&] { return GoBack(); }));
    }
    report_.saved_to = arguments_.output;
    report_.steps = trainer_->steps();
    report_.warnings = job_.warnings;
    return std::move(report_);
  }

 private:
  absl::Status Load() {
    trainer_.reset();  // The workers may have no room for two.
    const LoadDisplay display(arguments_);
    WEFT_ASSIGN_OR_RETURN(trainer_, Trainer::Create(job_.model, cluster_, job_.options));
    return absl::OkStatus();
  }

  // Does all that is left to do from `at_`.
  absl::Status Finish() {
    WEFT_RETURN_IF_ERROR(arguments_.checkpoint.empty() ? TrainEpochs(Cancellation())
                                                       : TrainAndSaveOnInterrupt());
    progress_.Erase();
    YieldToInterrupt();

    if (!report_.epochs.empty()) {
      report_.validation = report_.epochs.back().validation;
    } else if (job_.validation) {
      WEFT_ASSIGN_OR_RETURN(report_.validation, Validate(Cancellation()));
    }
    return arguments_.output.empty() ? absl::OkStatus() : trainer_->Export(arguments_.output);
  }

  std::span<const int64_t> BatchOf(std::span<const int64_t> order, int64_t batch) const {
    const std::span<const int64_t> rest = order.subspan(batch * job_.batch_size);
    return rest.first(std::min(std::ssize(rest), job_.batch_size));
  }

  absl::StatusOr<Evaluation> Evaluate(const DataSet& data, std::span<const int64_t> rows) const {
    WEFT_ASSIGN_OR_RETURN(const DataSet batch, data.Take(rows));
    return trainer_->Evaluate(batch.feeds, batch.labels, run_options_);
  }

  // Only running the model shows that a token is beyond its vocabulary, or that labels lack the
  // shape of an output whose sizes vary.
  absl::Status TryOut(const DataSet& data, const std::string& path) const {
    std::vector<int64_t> rows = data.ExtremeRows(job_.options.ignore_index);
    const int64_t size = std::min(job_.batch_size, data.rows);
    rows.resize(RoundUp(std::max<size_t>(rows.size(), 1), size));  // With row 0.
    for (size_t first = 0; first < rows.size(); first += size) {
      WEFT_RETURN_IF_ERROR(Annotate(Evaluate(data, std::span(rows).subspan(first, size)).status(),
                                    absl::StrCat("cannot run the model on ", path)));
    }
    return absl::OkStatus();
  }

  absl::Status Resume() {
    identity_ = {{"samples", job_.data.rows},
                 {"data_crc32", job_.data.Checksum()},
                 {"batch_size", job_.batch_size},
                 {"seed", arguments_.seed}};
    absl::StatusOr<DataPosition> position = trainer_->LoadCheckpoint(arguments_.checkpoint);
    if (absl::IsNotFound(position.status())) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(position.status());
    if (const std::string how = HowItDiffers(*position); !how.empty()) {
      return InvalidArgument("the checkpoint in ", arguments_.checkpoint, " was made ", how,
                             "; to start afresh, give another --checkpoint");
    }
    saved_ = at_ = {position->at("epoch"), position->at("batch")};
    report_.resumed_at_step = saved_step_ = trainer_->steps();
    return OverrideLearningRate();
  }

  absl::Status OverrideLearningRate() const {
    return arguments_.lr ? trainer_->SetLearningRate(*arguments_.lr) : absl::OkStatus();
  }

  DataPosition PositionOf(const Place& place) const {
    DataPosition position = identity_;
    position["epoch"] = place.epoch;
    position["batch"] = place.batch;
    return position;
  }

  // Loads the model afresh, and undoes all since the last checkpoint.
  absl::Status GoBack() {
    WEFT_RETURN_IF_ERROR(Load());
    if (saved_) {
      const absl::StatusOr<DataPosition> position = trainer_->LoadCheckpoint(arguments_.checkpoint);
      if (absl::IsUnavailable(position.status())) return position.status();
      // Whatever is wrong with it, the command line was not.
      if (!position.ok()) return absl::DataLossError(position.status().message());
      if (*position != PositionOf(*saved_)) {
        return absl::DataLossError(absl::StrCat("another process has replaced the checkpoint in ",
                                                arguments_.checkpoint,
                                                "; give each run a --checkpoint of its own"));
      }
      WEFT_RETURN_IF_ERROR(OverrideLearningRate());
    }
    at_ = saved_.value_or(Place());
    unsaved_ = 0;
    const int64_t next = at_.tally ? at_.tally->number : at_.epoch + 1;
    std::erase_if(report_.epochs, [&](const auto& epoch) { return epoch.number >= next; });
    const std::string from = saved_ ? absl::StrCat(arguments_.checkpoint, " at step ", saved_step_)
                                    : "the start, as there is no checkpoint";
    std::fprintf(stderr, "reconnected; resuming from %s\n", Printable(from).c_str());
    return absl::OkStatus();
  }

  // Empty if this run can carry on from `saved`.
  std::string HowItDiffers(const DataPosition& saved) const {
    const auto number = [&](const char* key) { return saved.contains(key) ? saved.at(key) : -1; };
    const auto differs = [&](const char* key) { return number(key) != identity_.at(key); };
    constexpr char kForeign[] = "by something other than `weft train`";
    if (number("epoch") < 0 || number("batch") < 0 || number("samples") < 0) return kForeign;
    if (differs("samples") || differs("data_crc32")) {
      return absl::StrCat("with other data (", Count(number("samples"), "sample"), ") than ",
                          arguments_.data, " (", job_.data.rows, ")");
    }
    if (differs("batch_size")) return absl::StrCat("with --batch-size ", number("batch_size"));
    if (differs("seed")) return absl::StrCat("with --seed ", number("seed"));
    return number("batch") < batches_ ? "" : kForeign;
  }

  void Introduce() {
    for (const std::string& warning : job_.warnings) {
      std::fprintf(stderr, "warning: %s\n", Printable(warning).c_str());
    }
    progress_.Say(absl::StrCat("training ", CountTrainable(trainer_->parameter_report()), " on ",
                               Count(job_.data.rows, "sample"), ", in ", Count(batches_, "step"),
                               " an epoch"));
    if (!report_.resumed_at_step) return;
    progress_.Say(
        absl::StrCat("resuming from ", arguments_.checkpoint, " after ", Count(at_.epoch, "epoch"),
                     at_.batch > 0 ? " and " + Count(at_.batch, "step") : "",
                     at_.epoch < arguments_.epochs
                         ? absl::StrCat(", with a learning rate of ", trainer_->learning_rate())
                         : "; to train further, raise --epochs"));
  }

  absl::Status Save() {
    if (arguments_.checkpoint.empty() || unsaved_ == 0) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(trainer_->SaveCheckpoint(arguments_.checkpoint, PositionOf(at_)));
    saved_ = at_;
    saved_step_ = trainer_->steps();
    ++saves_;
    unsaved_ = 0;
    return absl::OkStatus();
  }

  absl::Status TrainAndSaveOnInterrupt() {
    return RunToSafePoint("saving a checkpoint", [&](const Cancellation& interrupted) {
      absl::Status status = TrainEpochs(interrupted);
      if (!interrupted.is_cancelled()) return status;
      if (absl::IsCancelled(status)) status = Save();
      // The process is about to end without reporting any outcome.
      progress_.Say(status.ok()
                        ? absl::StrCat("stopped at step ", trainer_->steps(),
                                       "; the same command resumes from ", arguments_.checkpoint)
                        : absl::StrCat("stopped without saving: ", status.message()));
      return status;
    });
  }

  absl::Status TrainEpochs(const Cancellation& interrupted) {
    while (at_.tally || at_.epoch < arguments_.epochs) {
      if (!at_.tally) at_.tally = TrainReport::Epoch{.number = at_.epoch + 1};
      TrainReport::Epoch& epoch = *at_.tally;
      WEFT_RETURN_IF_ERROR(TrainEpoch(epoch, interrupted));
      if (arguments_.checkpoint_every == 0) WEFT_RETURN_IF_ERROR(Save());
      if (job_.validation) {
        WEFT_ASSIGN_OR_RETURN(epoch.validation, Validate(interrupted));
      }
      progress_.Say(ToText(epoch, arguments_.epochs));
      report_.epochs.push_back(epoch);
      at_ = {at_.epoch};
      if (unsaved_ == 0) saved_ = at_;
    }
    return Save();
  }

  // Trains to the end of `epoch`, which is the tally.
  absl::Status TrainEpoch(TrainReport::Epoch& epoch, const Cancellation& interrupted) {
    const std::vector<int64_t> order = Shuffled(job_.data.rows, arguments_.seed, at_.epoch);
    const absl::Time start = absl::Now();
    int64_t samples = 0;
    while (at_.epoch < epoch.number) {
      WEFT_RETURN_IF_ERROR(interrupted.reason());
      WEFT_ASSIGN_OR_RETURN(const DataSet batch, job_.data.Take(BatchOf(order, at_.batch)));
      const int64_t steps_before = trainer_->steps();
      const absl::StatusOr<double> loss = trainer_->Step(batch.feeds, batch.labels, run_options_);
      if (!loss.ok()) return StepError(loss.status());
      const int64_t done = ++at_.batch;
      if (at_.batch == batches_) {
        at_.batch = 0;
        ++at_.epoch;
      }
      ++taken_;
      samples += batch.rows;
      if (trainer_->steps() > steps_before) {
        at_.labelled += batch.rows;
        epoch.loss += (*loss - epoch.loss) * batch.rows / at_.labelled;
      }
      epoch.samples_per_second = samples / absl::ToDoubleSeconds(absl::Now() - start);
      if (++unsaved_ == arguments_.checkpoint_every) WEFT_RETURN_IF_ERROR(Save());
      progress_.Update({epoch.number, arguments_.epochs, done, batches_, epoch.loss,
                        epoch.samples_per_second, TimeLeft()});
    }
    return absl::OkStatus();
  }

  // By the pace of this whole run, which includes validating and saving.
  absl::Duration TimeLeft() const {
    return (absl::Now() - start_) / taken_ *
           (((arguments_.epochs - at_.epoch) * batches_) - at_.batch);
  }

  absl::Status StepError(const absl::Status& status) const {
    const std::string where = absl::StrCat("epoch ", at_.epoch + 1, ", batch ", at_.batch + 1);
    if (!absl::StrContains(status.message(), "not finite")) return Annotate(status, where);
    // The Trainer's own advice is not in terms of flags, and the data has been checked.
    const std::string_view what = status.message().substr(0, status.message().find(','));
    return absl::AbortedError(absl::StrCat(
        where, ", ", what, "; try an --lr below ", trainer_->learning_rate(),
        ", --clip-norm, or inputs scaled to about 1",
        saved_step_ > 0 ? absl::StrCat(". The checkpoint is from step ", saved_step_) : ""));
  }

  absl::StatusOr<TrainReport::Validation> Validate(const Cancellation& interrupted) const {
    std::vector<int64_t> rows(job_.validation->rows);
    std::iota(rows.begin(), rows.end(), 0);
    Evaluation total;
    for (int64_t batch = 0; batch * job_.batch_size < std::ssize(rows); ++batch) {
      WEFT_RETURN_IF_ERROR(interrupted.reason());
      WEFT_ASSIGN_OR_RETURN(const Evaluation part,
                            Evaluate(*job_.validation, BatchOf(rows, batch)));
      if (part.count > 0) total.loss += part.loss * part.count;
      total.count += part.count;
      total.correct += part.correct;
    }
    const auto count = static_cast<double>(total.count);
    TrainReport::Validation validation = {.loss = total.loss / count};
    if (job_.options.loss == Loss::kCrossEntropy) validation.accuracy = total.correct / count;
    return validation;
  }

  const Arguments& arguments_;
  const TrainingJob& job_;
  const Cluster cluster_;
  const RunOptions run_options_;
  const int64_t batches_;  // In an epoch.
  std::optional<Trainer> trainer_;
  Progress progress_;
  TrainReport report_;
  absl::Time start_;

  Place at_;
  DataPosition identity_;       // What gives a place its meaning.
  std::optional<Place> saved_;  // The checkpoint's.
  int64_t saved_step_ = 0;
  int64_t saves_ = 0;
  // Batches since this run started, and since it last saved. One with only ignored labels is no
  // step.
  int64_t taken_ = 0;
  int64_t unsaved_ = 0;
};

absl::StatusOr<TrainReport> TrainOnCluster(const Arguments& arguments, const TrainingJob& job,
                                           const TraceFile& trace) {
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster, OpenCluster(arguments));
  const absl::Cleanup close = [&] { cluster.Close(); };
  const auto recording = trace.Record(cluster);
  return TrainingLoop(arguments, job, cluster).Run();
}

}  // namespace

absl::StatusOr<TrainReport> Train(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const TrainingJob job, ReadTrainingJob(arguments));
  WEFT_ASSIGN_OR_RETURN(const TraceFile trace, TraceFile::Open(arguments));
  WEFT_ASSIGN_OR_RETURN(TrainReport report, TrainOnCluster(arguments, job, trace));
  WEFT_RETURN_IF_ERROR(trace.status());
  return report;
}

}  // namespace weft::cli
