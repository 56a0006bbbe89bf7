#include "tools/weft/bench.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/session/group/join.h"
#include "core/session/launcher/placement.h"
#include "core/tensorweft.h"
#include "tools/weft/job/notes.h"
#include "tools/weft/launch/launch.h"
#include "tools/weft/launch/port.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

constexpr uint64_t kSizes[] = {4, 4 * kKiB, 64 * kKiB, kMiB, 16 * kMiB, 256 * kMiB};

struct Row {
  uint64_t bytes = 0;
  double one_way_us = 0;
  double all_reduce_us = 0;
};

struct Result {
  std::string transport;
  absl::Status connected;
  std::vector<Row> rows;
};

// Whole numbers, so that sums are exact.
float PatternAt(size_t index, float scale) { return static_cast<float>((index % 251) + 1) * scale; }

void Fill(Tensor& tensor, float scale) {
  for (size_t i = 0; float& value : tensor.mutable_values<float>()) value = PatternAt(i++, scale);
}

absl::Status Check(const Tensor& tensor, float scale, std::string_view what) {
  for (size_t i = 0; const float value : tensor.values<float>()) {
    if (value == PatternAt(i++, scale)) continue;
    return absl::DataLossError(
        absl::StrCat(what, " of ", FormatBytes(tensor.byte_size()), " gave wrong values"));
  }
  return absl::OkStatus();
}

// The count depends only on the size, so that the ranks agree on it.
absl::StatusOr<double> MedianMicroseconds(uint64_t bytes, absl::FunctionRef<absl::Status()> step) {
  const uint64_t repeats = std::clamp<uint64_t>(128 * kMiB / bytes, 3, 1000);
  std::vector<double> times;
  for (uint64_t i = 0; i <= repeats + (repeats / 10); ++i) {
    const auto start = std::chrono::steady_clock::now();
    WEFT_RETURN_IF_ERROR(step());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (i > repeats / 10) times.push_back(time.count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Between the first rank and the last, which a launcher is the likeliest to put on two machines.
absl::StatusOr<double> TimeOneWay(const Group& group, Tensor& tensor) {
  const int last = group.size() - 1;
  const bool leads = group.rank() == 0;
  if (!leads && group.rank() != last) return 0;
  const auto trip = [&]() -> absl::Status {
    if (leads) WEFT_RETURN_IF_ERROR(group.Send(tensor, last));
    WEFT_RETURN_IF_ERROR(group.Recv(leads ? last : 0, "", tensor).status());
    return leads ? absl::OkStatus() : group.Send(tensor, 0);
  };
  Fill(tensor, leads ? 1 : 0);
  WEFT_ASSIGN_OR_RETURN(const double both_ways, MedianMicroseconds(tensor.byte_size(), trip));
  WEFT_RETURN_IF_ERROR(Check(tensor, 1, "a transfer"));
  return both_ways / 2;
}

absl::StatusOr<double> TimeAllReduce(const Group& group, Tensor& tensor) {
  const auto reduce = [&] { return group.AllReduce(tensor).Await(); };
  Fill(tensor, 1);
  WEFT_RETURN_IF_ERROR(reduce());
  WEFT_RETURN_IF_ERROR(Check(tensor, static_cast<float>(group.size()), "an all-reduce"));
  Fill(tensor, 0);
  return MedianMicroseconds(tensor.byte_size(), reduce);
}

absl::StatusOr<std::vector<Row>> Measure(const Group& group, uint64_t largest) {
  std::vector<Row> rows;
  for (const uint64_t bytes : kSizes) {
    if (largest != 0 && bytes > largest) break;
    WEFT_ASSIGN_OR_RETURN(Tensor tensor,
                          Tensor::Allocate(DType::kFloat32, {static_cast<int64_t>(bytes / 4)}));
    Row& row = rows.emplace_back(bytes);
    WEFT_ASSIGN_OR_RETURN(row.one_way_us, TimeOneWay(group, tensor));
    WEFT_ASSIGN_OR_RETURN(row.all_reduce_us, TimeAllReduce(group, tensor));
  }
  return rows;
}

std::vector<std::string> UsableTransports() {
  std::vector<std::string> names;
  for (const PluginInfo& plugin : ListPlugins()) {
    const bool is_for_gpus = std::ranges::count(plugin.capabilities, "collectives") > 0;
    if (plugin.availability.ok() && !plugin.path.empty() && !is_for_gpus)
      names.push_back(plugin.name);
  }
  return names;
}

// Each transport gets a Group of its own, on a port that rank 0 picks.
absl::StatusOr<Result> Try(const Group& ranks, internal::Placement place, GroupOptions options,
                           const std::string& transport, uint64_t largest) {
  WEFT_ASSIGN_OR_RETURN(const ReservedPort reserved, ReservedPort::OnLoopback());
  Tensor port = Tensor::Scalar<int32_t>(reserved.number());
  WEFT_RETURN_IF_ERROR(ranks.Broadcast(port, /*root=*/0).Await());
  place.master.port = port.values<int32_t>()[0];
  place.advice.clear();
  options.transports = {transport};
  const absl::StatusOr<Group> group = internal::JoinLaunchedGroup(place, options);

  // A pair that cannot connect may fail after the others have formed their Group.
  Result result{transport, group.ok() ? group->Barrier().Await() : group.status()};
  Tensor all_connected = Tensor::Scalar(result.connected.ok());
  WEFT_RETURN_IF_ERROR(ranks.AllReduce(all_connected, Reduction::kMin).Await());
  if (!all_connected.values<bool>()[0]) {
    result.connected.Update(absl::UnavailableError("another rank could not connect"));
    return result;
  }
  WEFT_ASSIGN_OR_RETURN(result.rows, Measure(*group, largest));
  return result;
}

double GigabytesPerSecond(const Row& row) {
  return static_cast<double>(row.bytes) / row.one_way_us / 1e3;
}

std::string AsJson(int ranks, const std::vector<Result>& results) {
  nlohmann::ordered_json all = nlohmann::ordered_json::array();
  for (const Result& result : results) {
    auto& entry = all.emplace_back(nlohmann::ordered_json{
        {"name", result.transport}, {"sizes", nlohmann::ordered_json::array()}});
    if (!result.connected.ok()) entry["error"] = std::string(result.connected.message());
    for (const Row& row : result.rows) {
      entry["sizes"].push_back({{"bytes", row.bytes},
                                {"one_way_us", row.one_way_us},
                                {"gigabytes_per_second", GigabytesPerSecond(row)},
                                {"all_reduce_us", row.all_reduce_us}});
    }
  }
  const nlohmann::ordered_json report{{"ranks", ranks}, {"transports", all}};
  return report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string AsText(int ranks, const std::vector<Result>& results) {
  std::vector<std::vector<std::string>> rows = {
      {"Transport", "Size", "One way, us", "GB/s", absl::StrCat("All-reduce of ", ranks, ", us")}};
  std::string notes;
  for (const Result& result : results) {
    if (!result.connected.ok()) {
      notes += Printable(absl::StrCat(result.transport, ": ", result.connected.message())) + "\n";
    }
    for (const Row& row : result.rows) {
      rows.push_back({result.transport, FormatBytes(row.bytes),
                      absl::StrFormat("%11.1f", row.one_way_us),
                      absl::StrFormat("%5.2f", GigabytesPerSecond(row)),
                      absl::StrFormat("%11.1f", row.all_reduce_us)});
    }
  }
  return Table(std::move(rows)) + notes;
}

absl::StatusOr<std::string> RunRank(const Arguments& arguments) {
  GroupOptions options{.settings = arguments.settings,
                       .insecure = arguments.insecure,
                       .credentials = arguments.credentials};
  if (arguments.timeout) options.connect_timeout = *arguments.timeout;
  WEFT_ASSIGN_OR_RETURN(const internal::Placement place, internal::FindPlacement());
  WEFT_ASSIGN_OR_RETURN(const Group ranks, internal::JoinLaunchedGroup(place, options));
  if (ranks.size() < 2) return InvalidArgument("WORLD_SIZE must be at least 2");
  const bool is_forced = !arguments.transports.empty();
  WEFT_ASSIGN_OR_RETURN(
      const std::string names,
      ShareText(ranks, absl::StrJoin(is_forced ? arguments.transports : UsableTransports(), ",")));

  std::vector<Result> results;
  for (const std::string_view name : absl::StrSplit(names, ',', absl::SkipEmpty())) {
    WEFT_ASSIGN_OR_RETURN(results.emplace_back(),
                          Try(ranks, place, options, std::string(name), arguments.largest));
    if (is_forced && ranks.rank() == 0) WEFT_RETURN_IF_ERROR(results.back().connected);
    if (is_forced && !results.back().connected.ok()) return "";
  }
  if (ranks.rank() != 0) return "";
  return arguments.json ? AsJson(ranks.size(), results) : AsText(ranks.size(), results);
}

}  // namespace

bool IsRank() {
  // If the launcher's variables are wrong, it is a rank that says so.
  return std::getenv("RANK") != nullptr || internal::CountLaunchedRanks().value_or(0) != 1;
}

absl::StatusOr<std::string> Bench(const Arguments& arguments) {
  if (IsRank()) return RunRank(arguments);
  if (arguments.ranks == 1) return InvalidArgument("-n must be at least 2");
  std::error_code error;
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe", error)};
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find this program's file");
  command.insert(command.end(), arguments.rank_command.begin(), arguments.rank_command.end());
  WEFT_RETURN_IF_ERROR(Launch(std::max(arguments.ranks, 2), command));
  return "";
}

}  // namespace weft::cli
