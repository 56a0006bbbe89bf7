#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/units.h"
#include "tools/weft/status/render.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

using internal::ClientSnapshot;
using internal::WorkerSnapshot;
using Rows = std::vector<std::vector<std::string>>;

constexpr char kIndent[] = "  ";
constexpr size_t kMostOperations = 10;  // Of one client. The oldest are the ones that are stuck.
constexpr size_t kMostPairsInNote = 4;

// "0.4 ms", "3.2 s", "5 min", "2.5 h".
std::string FormatTime(absl::Duration time) {
  const double seconds = absl::ToDoubleSeconds(time);
  if (seconds < 1) return absl::StrFormat("%.1f ms", seconds * 1000);
  if (seconds < 120) return absl::StrFormat("%.1f s", seconds);
  if (time < absl::Hours(2)) return absl::StrCat(absl::ToInt64Minutes(time), " min");
  if (time < absl::Hours(48)) return absl::StrFormat("%.1f h", absl::ToDoubleHours(time));
  return absl::StrCat(absl::ToInt64Hours(time) / 24, " days");
}

std::string Memory(const WorkerSnapshot& worker) {
  std::string text = FormatBytes(worker.bytes_in_use);
  if (worker.memory_limit != 0) absl::StrAppend(&text, " of ", FormatBytes(worker.memory_limit));
  return text;
}

std::string DeviceOf(const WorkerSnapshot& worker) {
  if (worker.device.empty()) return absl::StrCat("cpu, ", Count(worker.compute_threads, "thread"));
  return absl::StrCat(worker.device, ", ", FormatBytes(worker.device_bytes_in_use), " used, ",
                      FormatBytes(worker.device_free_bytes), " free");
}

std::string WorkersText(const Surveyed& workers) {
  Rows rows = {{"address", "state", "up", "memory", "resident", "in flight", "done", "failed",
                "mean step", "device"}};
  std::string failures;
  for (const auto& [address, worker] : workers) {
    if (!worker.ok()) {
      rows.push_back({address, "unreachable"});
      absl::StrAppend(&failures, Printable(worker.status().message()), "\n");
      continue;
    }
    const internal::StepTotals& steps = worker->steps;
    rows.push_back(
        {address, worker->is_draining ? "draining" : "serving", FormatTime(worker->uptime),
         Memory(*worker), FormatBytes(worker->rss_bytes), absl::StrCat(worker->steps_in_flight),
         absl::StrCat(steps.succeeded), absl::StrCat(steps.failed),
         steps.succeeded == 0 ? "-" : FormatTime(steps.time / steps.succeeded), DeviceOf(*worker)});
  }
  return absl::StrCat(Table(std::move(rows)), failures.empty() ? "" : "\n", failures);
}

// One client, put together from what its workers say. They go by its numbers for them.
class Client {
 public:
  explicit Client(const ClientSnapshot& first) : first_(&first) {}

  bool Is(const ClientSnapshot& view) const {
    return view.id == first_->id && view.workers == first_->workers;
  }
  void Add(const ClientSnapshot& view) { views_[view.rank] = &view; }

  size_t steps_in_flight() const {
    std::set<uint64_t> steps;
    for (const auto& [rank, view] : views_) {
      for (const ClientSnapshot::Operation& operation : view->operations) {
        if (operation.is_step) steps.insert(operation.id);
      }
    }
    return steps.size();
  }

  std::string Text() const {
    const std::string name = first_->name.empty() ? "with no name yet" : Printable(first_->name);
    return absl::StrCat("client ", name, ", connected for ", FormatTime(first_->age), "\n\n",
                        Workers(), "\n", Operations(), "\n", Pairs());
  }

 private:
  std::string Name(int rank) const {
    return rank == std::ssize(first_->workers) ? "client" : absl::StrCat(rank);
  }

  std::string Workers() const {
    Rows rows = {{"worker", "address", "models", "buffers"}};
    for (int rank = 0; rank < std::ssize(first_->workers); ++rank) {
      const auto view = views_.find(rank);
      const bool is_seen = view != views_.end();
      rows.push_back({Name(rank), first_->workers[rank],
                      is_seen ? absl::StrCat(view->second->models) : "?",
                      is_seen ? absl::StrCat(view->second->buffers) : "?"});
    }
    return Table(std::move(rows), kIndent);
  }

  std::string Operations() const {
    std::map<uint64_t, Rows> operations;
    bool is_cut_short = false;
    for (const auto& [rank, view] : views_) {
      is_cut_short |= view->operations.size() == ClientSnapshot::kMaxOperations;
      for (const ClientSnapshot::Operation& operation : view->operations) {
        Rows& rows = operations[operation.id];
        rows.push_back({rows.empty() ? absl::StrCat(operation.id) : "", Name(rank),
                        FormatTime(operation.age), operation.state});
      }
    }
    if (operations.empty()) return absl::StrCat(kIndent, "nothing is in flight\n");
    Rows rows = {{"operation", "worker", "age", "state"}};
    for (size_t shown = 0; shown < kMostOperations && !operations.empty(); ++shown) {
      const Rows oldest = std::move(operations.extract(operations.begin()).mapped());
      rows.insert(rows.end(), oldest.begin(), oldest.end());
    }
    std::string text = Table(std::move(rows), kIndent);
    if (!operations.empty()) {
      absl::StrAppend(&text, kIndent, "and ", is_cut_short ? "at least " : "", operations.size(),
                      " more\n");
    }
    return text;
  }

  std::string Pairs() const {
    // Both ends may tell of a pair. Each is kept as its lower rank would see it.
    std::map<std::pair<int, int>, ClientSnapshot::Peer> pairs;
    for (const auto& [rank, view] : views_) {
      for (ClientSnapshot::Peer peer : view->peers) {
        if (peer.rank < rank) std::swap(peer.traffic.sent, peer.traffic.received);
        const std::pair<int, int> ends = std::minmax(rank, peer.rank);
        pairs.try_emplace(ends, std::move(peer));
      }
    }
    Rows rows = {{"pair", "transport", "sent", "sent back"}};
    std::map<std::string, std::vector<std::string>> passed_over;  // The pairs, by the reason.
    for (const auto& [ends, peer] : pairs) {
      const std::string name = absl::StrCat(Name(ends.first), " -> ", Name(ends.second));
      const std::string& gpus = peer.device_transport;
      rows.push_back(
          {name, gpus.empty() ? peer.transport : absl::StrCat(peer.transport, "; GPUs: ", gpus),
           FormatBytes(peer.traffic.sent), FormatBytes(peer.traffic.received)});
      for (const std::string& reason : peer.rejected) passed_over[reason].push_back(name);
    }
    std::string notes;
    if (!first_->transports.empty()) {
      absl::StrAppend(&notes, kIndent, "the client allows only ",
                      Printable(absl::StrJoin(first_->transports, ", ")), "\n");
    }
    for (const auto& [reason, names] : passed_over) {
      absl::StrAppend(&notes, kIndent, Subject(names, pairs.size()), " passed over ",
                      Printable(reason), "\n");
    }
    return absl::StrCat(Table(std::move(rows), kIndent), notes.empty() ? "" : "\n", notes);
  }

  static std::string Subject(const std::vector<std::string>& names, size_t pairs) {
    if (names.size() == pairs && pairs > 1) return "every pair";
    const size_t shown = std::min(names.size(), kMostPairsInNote);
    return absl::StrCat(
        absl::StrJoin(std::span(names).first(shown), ", "),
        shown < names.size() ? absl::StrCat(" and ", names.size() - shown, " more") : "");
  }

  const ClientSnapshot* first_;
  std::map<int, const ClientSnapshot*> views_;  // By the worker's rank.
};

std::vector<Client> ClientsOf(const Surveyed& workers) {
  std::vector<Client> clients;
  for (const internal::SurveyedWorker& worker : workers) {
    if (!worker.snapshot.ok()) continue;
    for (const ClientSnapshot& view : worker.snapshot->clients) {
      const auto known = std::ranges::find_if(clients, [&](const Client& c) { return c.Is(view); });
      Client& client = known != clients.end() ? *known : clients.emplace_back(view);
      client.Add(view);
    }
  }
  return clients;
}

}  // namespace

std::string StatusAsText(const Surveyed& workers) {
  const std::vector<Client> clients = ClientsOf(workers);
  int64_t steps = 0;
  std::string sections;
  for (const Client& client : clients) {
    steps += static_cast<int64_t>(client.steps_in_flight());
    absl::StrAppend(&sections, "\n", client.Text());
  }
  return absl::StrCat(Count(std::ssize(workers), "worker"), ", ",
                      Count(std::ssize(clients), "client"), ", ", Count(steps, "step"),
                      " in flight\n\n", WorkersText(workers), sections);
}

}  // namespace weft::cli
