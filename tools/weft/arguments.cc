#include "tools/weft/arguments.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/session/launcher/placement.h"
#include "core/tensorweft.h"
#include "tools/weft/flags.h"
#include "tools/weft/job/host_file.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

bool IsHelp(std::string_view word) { return word == "--help" || word == "-h"; }

// A suggestion if there is one, and otherwise where to look.
template <typename Items>
std::string Advice(std::string_view word, const Items& items, std::string_view program) {
  const std::string suggestion = Suggestion(word, NamesOf(items));
  return suggestion.empty() ? absl::StrCat("; see `", program, " --help`") : suggestion;
}

absl::StatusOr<const CommandSpec*> FindCommand(std::string_view name) {
  const auto spec = std::ranges::find(Commands(), name, &CommandSpec::name);
  if (spec != Commands().end()) return &*spec;
  if (name.ends_with(".onnx"))
    return InvalidArgument("no command was given; try `weft run ", name, "`");
  return InvalidArgument("unknown command \"", name, "\"", Advice(name, Commands(), "weft"));
}

// Takes "--flag", "--flag=value" or "--flag value" off `words`, and returns the flag's name.
absl::StatusOr<std::string_view> TakeFlag(const CommandSpec& spec,
                                          std::span<const std::string_view>& words,
                                          Arguments& arguments) {
  const std::string_view word = words[0];
  words = words.subspan(1);
  const std::string_view name = word.substr(0, word.find('='));
  const auto flag = std::ranges::find(spec.flags, name, &Flag::name);
  if (flag == spec.flags.end()) {
    const std::string program = absl::StrCat("weft ", spec.name);
    return InvalidArgument("`", program, "` has no flag ", name, Advice(name, spec.flags, program));
  }
  std::string_view value;
  if (name != word) {
    if (flag->value.empty()) return InvalidArgument(name, " takes no value");
    value = word.substr(name.size() + 1);
  } else if (!flag->value.empty() && !words.empty() && !words[0].starts_with("--")) {
    value = words[0];
    words = words.subspan(1);
  }
  if (value.empty() && !flag->value.empty()) {
    return InvalidArgument(name, " needs a value: ", name, " ", flag->value);
  }
  WEFT_RETURN_IF_ERROR(Annotate(flag->set(value, arguments), name));
  return name;
}

absl::Status TakeWords(const CommandSpec& spec, std::span<const std::string_view> words,
                       Arguments& arguments) {
  std::string_view last_flag;
  while (!words.empty()) {
    const std::string_view word = words[0];
    if (word.starts_with('-') && last_flag != "--") {
      if (word != "--") {
        WEFT_ASSIGN_OR_RETURN(last_flag, TakeFlag(spec, words, arguments));
        continue;
      }
      last_flag = word;
    } else if (last_flag == "--input" &&
               (!arguments.model.empty() ||
                (absl::StrContains(word, '=') && !word.ends_with(".onnx")))) {
      arguments.inputs.emplace_back(word);  // --input a=a.npy b=b.npy
    } else if (spec.takes_model && arguments.model.empty()) {
      arguments.model = word;
    } else if (spec.command == Command::kConformance && arguments.plugin.empty()) {
      arguments.plugin = word;
    } else {
      return InvalidArgument("unexpected argument \"", word, "\"; see `weft ", spec.name,
                             " --help`");
    }
    words = words.subspan(1);
  }
  return absl::OkStatus();
}

// Those that a host file lists, or that a launcher started.
absl::Status FindWorkers(Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(arguments.cluster, ExpandHostFiles(arguments.cluster));
  const bool runs = arguments.command == Command::kRun || arguments.command == Command::kTrain;
  if (runs && arguments.local == 0 && arguments.cluster.empty()) {
    WEFT_ASSIGN_OR_RETURN(arguments.job_ranks, internal::CountLaunchedRanks());
  }
  return absl::OkStatus();
}

absl::Status CheckTraining(const Arguments& arguments) {
  if (arguments.data.empty()) return InvalidArgument("give the samples, with --data FILE.npz");
  if (arguments.loss.empty()) return InvalidArgument("give --loss cross_entropy, mse or model");
  if (arguments.loss != "model" && arguments.labels.empty()) {
    return InvalidArgument("say which array of ", arguments.data,
                           " holds the labels, with --labels");
  }
  if (arguments.loss == "model" && !arguments.labels.empty()) {
    return InvalidArgument("--loss model takes no --labels: the model reads them as an input");
  }
  if (arguments.momentum && arguments.optimizer != "sgd") {
    return InvalidArgument("--momentum is only for --optimizer sgd");
  }
  if (arguments.checkpoint_every > 0 && arguments.checkpoint.empty()) {
    return InvalidArgument("--checkpoint-every needs --checkpoint DIR");
  }
  return absl::OkStatus();
}

absl::Status CheckTogether(const CommandSpec& spec, const Arguments& arguments) {
  if (spec.takes_model && arguments.model.empty()) {
    return InvalidArgument("no model was given; see `weft ", spec.name, " --help`");
  }
  if (spec.command == Command::kTrain) WEFT_RETURN_IF_ERROR(CheckTraining(arguments));
  if (spec.command == Command::kPlan && !arguments.trainable &&
      !(arguments.train.empty() && arguments.freeze.empty())) {
    return InvalidArgument("--train and --freeze need --trainable");
  }
  if (arguments.trainable && !arguments.svg.empty()) {
    return InvalidArgument("--svg draws the stages, which --trainable does not plan; give one");
  }
  // A slip must not put a picture in the place of a model or its weights.
  if (!arguments.svg.empty() && !absl::EndsWithIgnoreCase(arguments.svg, ".svg")) {
    return InvalidArgument("--svg: \"", arguments.svg, "\" does not end in .svg");
  }
  if (spec.command == Command::kStatus && arguments.cluster.empty()) {
    return InvalidArgument("say which workers to ask, with --cluster");
  }
  if (spec.command == Command::kLaunch && arguments.ranks == 0) {
    return InvalidArgument("say how many ranks to start, as in `weft launch -n 2 -- python a.py`");
  }
  if (arguments.local > 0 && !arguments.cluster.empty()) {
    return InvalidArgument("--local starts workers and --cluster names running ones; give one");
  }
  if (arguments.workers() % arguments.replicas != 0) {
    return InvalidArgument(
        "--replicas ", arguments.replicas, " does not divide ",
        Count(arguments.workers(), "worker"), "; give a multiple of ", arguments.replicas,
        arguments.job_ranks > 1 ? " to the launcher" : " with --local or --cluster");
  }
  for (const std::string& address : arguments.cluster) {
    if (std::ranges::count(arguments.cluster, address) > 1) {
      return InvalidArgument("--cluster names ", address, " twice");
    }
  }
  return absl::OkStatus();
}

std::string Overview() {
  std::vector<std::vector<std::string>> rows;
  for (const CommandSpec& spec : Commands()) {
    rows.push_back({std::string(spec.name), std::string(spec.summary)});
  }
  return absl::StrCat(
      "Tensorweft runs or trains one ONNX model across worker processes.\n\n"
      "Usage: weft COMMAND [FLAGS]\n"
      "       weft COMMAND --help\n"
      "       weft --version\n\n"
      "Commands:\n",
      Table(rows, "  "),
      "\nExample:\n"
      "  weft run model.onnx --input images=images.npy --local 2\n\n"
      "Exit status: 0 success, 1 a failure while running, 2 bad usage or input, 130 "
      "interrupted.\n");
}

}  // namespace

int Arguments::workers() const {
  return std::max({job_ranks, local, static_cast<int>(cluster.size())});
}

absl::StatusOr<Arguments> ParseArguments(std::span<const std::string_view> words) {
  if (words.empty()) return InvalidArgument("no command was given; see `weft --help`");
  Arguments arguments;
  arguments.version = words[0] == "--version";
  arguments.help = IsHelp(words[0]) || words[0] == "help";
  if (arguments.help) words = words.subspan(1);
  if (arguments.version || words.empty()) return arguments;

  WEFT_ASSIGN_OR_RETURN(const CommandSpec* spec, FindCommand(words[0]));
  arguments.command = spec->command;
  if (spec->command == Command::kBench) arguments.rank_command.assign(words.begin(), words.end());
  if (spec->command == Command::kLaunch) {
    const auto dashes = std::ranges::find(words, "--");
    if (dashes != words.end()) arguments.rank_command.assign(dashes + 1, words.end());
    words = words.first(dashes - words.begin());
  }
  arguments.help |= std::ranges::any_of(words, IsHelp);
  if (arguments.help) return arguments;
  if (spec->command == Command::kLaunch && arguments.rank_command.empty()) {
    return InvalidArgument("give the command after `--`, as in `weft launch -n 2 -- python a.py`");
  }
  WEFT_RETURN_IF_ERROR(TakeWords(*spec, words.subspan(1), arguments));
  WEFT_RETURN_IF_ERROR(FindWorkers(arguments));
  WEFT_RETURN_IF_ERROR(CheckTogether(*spec, arguments));
  return arguments;
}

std::string Help(Command command) {
  const auto spec = std::ranges::find(Commands(), command, &CommandSpec::command);
  if (spec == Commands().end()) return Overview();
  std::vector<std::vector<std::string>> rows;
  rows.reserve(spec->flags.size());
  for (const Flag& flag : spec->flags) {
    rows.push_back({absl::StrCat(flag.name, " ", flag.value), std::string(flag.help)});
  }
  return absl::StrCat(spec->summary, ".\n\nUsage: weft ", spec->name,
                      spec->takes_model ? " MODEL.onnx" : "",
                      command == Command::kConformance ? " PLUGIN" : "", " [FLAGS]",
                      command == Command::kLaunch ? " -- COMMAND..." : "", "\n\nFlags:\n",
                      Table(rows, "  "), "\nExamples:\n", spec->examples);
}

}  // namespace weft::cli
