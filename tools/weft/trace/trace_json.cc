// What Perfetto asks of this format shapes the file:
//
//   - Slices of one track must nest, so those that overlap are spread over several.
//   - A thread's id must be unique among all processes, and machines do not ensure that. So all ids
//     here are made up.
//   - An arrow joins two slices, from the end of one to the start of the other. So each end of a
//     transfer is a slice of no length.

#include "tools/weft/trace/trace_json.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::cli {
namespace {

using Json = nlohmann::ordered_json;
using tracing::Timeline;
using Span = Timeline::Span;

constexpr size_t kPieceBytes = 1 << 20;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

const char* CategoryOf(const Span& span) {
  switch (span.kind) {
    case Span::Kind::kKernel:
      return "kernel";
    case Span::Kind::kLaunch:
      return "gpu launch";
    case Span::Kind::kAsync:
      return "async kernel";
    case Span::Kind::kOperation:
      break;
  }
  return "operation";
}

// Gives each of a member's spans a row, among those of its kind.
class Rows {
 public:
  // Spans must come in the order of their beginnings.
  std::string Place(const Span& span) {
    if (span.kind == Span::Kind::kKernel || span.kind == Span::Kind::kLaunch) {
      return absl::StrCat("compute ",
                          threads_.try_emplace(span.thread, threads_.size()).first->second);
    }
    // The margin is for a viewer's rounding.
    auto row = std::ranges::find_if(busy_until_, [&](int64_t end) { return end + 2 < span.begin; });
    if (row == busy_until_.end()) row = busy_until_.insert(row, 0);
    *row = span.end;
    return absl::StrCat(span.kind == Span::Kind::kAsync ? "waiting " : "operations ",
                        row - busy_until_.begin());
  }

 private:
  absl::flat_hash_map<int, size_t> threads_;
  std::vector<int64_t> busy_until_;  // By row.
};

class Writer {
 public:
  Writer(const Timeline& timeline, absl::FunctionRef<absl::Status(std::string_view)> append)
      : timeline_(timeline), append_(append) {}

  absl::Status Run() && {
    for (size_t member = 0; member < timeline_.members.size(); ++member) {
      Event(R"("ph":"M","name":"process_name","pid":)", member + 1, R"(,"args":{"name":)",
            Quoted(timeline_.members[member].name), "}");
    }
    // A viewer shows events, but not the rest of the file.
    for (const std::string& omission : timeline_.omissions) {
      Event(R"("ph":"i","s":"g","cat":"omission","pid":1,"ts":0,"name":)", Quoted(omission));
    }
    WriteSpans();
    WriteTransfers();
    absl::StrAppend(&piece_, "\n],\n\"otherData\":", Dump(OtherData()), "}\n");
    Flush();
    return std::move(status_);
  }

 private:
  void WriteSpans() {
    std::vector<const Span*> spans;
    spans.reserve(timeline_.spans.size());
    for (const Span& span : timeline_.spans) spans.push_back(&span);
    std::ranges::sort(spans, {},
                      [](const Span* span) { return std::pair(span->begin, -span->end); });
    std::vector<Rows> rows(timeline_.members.size());
    for (const Span* span : spans) {
      std::string args;
      if (span->kind != Span::Kind::kOperation) {
        args = absl::StrCat(R"("op":)", Quoted(span->op), R"(,"step":)", Quoted(span->step));
        if (span->lane != 0) absl::StrAppend(&args, R"(,"pass":)", span->lane);
      }
      if (span->is_unfinished)
        absl::StrAppend(&args, args.empty() ? "" : ",", R"("unfinished":true)");
      const std::string track = Track(span->member, rows[span->member].Place(*span));
      Event(R"("ph":"X","cat":")", CategoryOf(*span), R"(","name":)", Quoted(span->name), track,
            R"(,"ts":)", Microseconds(span->begin), R"(,"dur":)",
            Microseconds(span->end - span->begin), R"(,"args":{)", args, "}");
    }
  }

  void WriteTransfers() {
    for (size_t id = 1; const Timeline::Transfer& transfer : timeline_.transfers) {
      const std::string shared = absl::StrCat(
          R"("ph":"X","dur":0,"name":)", Quoted(transfer.name.empty() ? "tensor" : transfer.name),
          R"(,"args":{"from":)", Quoted(timeline_.members[transfer.from].name), R"(,"to":)",
          Quoted(timeline_.members[transfer.to].name), R"(,"transport":)",
          Quoted(transfer.transport), R"(,"bytes":)", transfer.bytes, R"(,"step":)",
          Quoted(transfer.step), "}");
      const auto end = [&](const char* row, int member, int64_t time, const char* flow) {
        const std::string track = Track(member, row);
        Event(shared, R"(,"cat":")", row, "\"", track, R"(,"ts":)", Microseconds(time),
              transfer.sent && transfer.arrived
                  ? absl::StrFormat(R"(,"bind_id":"0x%x","%s":true)", id, flow)
                  : "");
      };
      if (transfer.sent) end("sent", transfer.from, *transfer.sent, "flow_out");
      if (transfer.arrived) end("received", transfer.to, *transfer.arrived, "flow_in");
      ++id;
    }
  }

  Json OtherData() const {
    Json data;
    data["omissions"] = timeline_.omissions;
    for (const Timeline::Member& member : timeline_.members) {
      Json& clock = data["clocks"].emplace_back();
      clock["name"] = member.name;
      clock["offset_ns"] = member.clock_offset;
      clock["error_ns"] = member.clock_error;
    }
    return data;
  }

  // The fields that put an event on a member's row. The first use of a row names it.
  std::string Track(int member, std::string row) {
    const auto [entry, is_new] = tracks_.try_emplace({member, std::move(row)},
                                                     timeline_.members.size() + tracks_.size() + 1);
    std::string fields = absl::StrCat(R"(,"pid":)", member + 1, R"(,"tid":)", entry->second);
    if (is_new) {
      Event(R"("ph":"M","name":"thread_name")", fields, R"(,"args":{"name":")", entry->first.second,
            "\"}");
    }
    return fields;
  }

  // A few names make up most of a trace.
  const std::string& Quoted(std::string_view text) {
    const auto [entry, is_new] = quoted_.try_emplace(text);
    if (is_new) entry->second = Dump(text);
    return entry->second;
  }

  template <typename... Fields>
  void Event(const Fields&... fields) {
    absl::StrAppend(&piece_, std::exchange(separator_, ",\n"), "{", fields..., "}");
    if (piece_.size() >= kPieceBytes) Flush();
  }

  void Flush() {
    if (status_.ok()) status_ = append_(piece_);
    piece_.clear();
  }

  const Timeline& timeline_;
  absl::FunctionRef<absl::Status(std::string_view)> append_;
  absl::Status status_;
  std::string piece_ = R"({"traceEvents":[)";
  const char* separator_ = "\n";
  std::map<std::pair<int, std::string>, size_t> tracks_;
  absl::node_hash_map<std::string_view, std::string> quoted_;
};

}  // namespace

absl::Status WriteTraceJson(const Timeline& timeline,
                            absl::FunctionRef<absl::Status(std::string_view)> append) {
  return Writer(timeline, append).Run();
}

}  // namespace weft::cli
