#include "plugins/nccl/formation.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::plugin::nccl {
namespace {

// Tells machines apart as NCCL does.
std::string MachineName() {
  if (const char* name = std::getenv("NCCL_HOSTID")) return name;
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return absl::StrCat(host, " (boot ", boot, ")");
}

uint64_t Word(uint64_t from, uint64_t to) { return 0x77656674'00000000 + (from << 16) + to; }

}  // namespace

void Formation::Begin() {
  if (const Status status = Prepare(); !status.ok()) team_.Fail(status);
}

Status Formation::Prepare() {
  std::string bus_id;
  if (Status status = communicator_.Open(team_.device(), &bus_id); !status.ok()) return status;
  for (int to = 0; to < team_.ranks(); ++to) words_.push_back(Word(team_.rank(), to));
  const uint64_t size = 2 * words_.size() * sizeof(uint64_t);
  scratch_ = team_.devices().Allocate(team_.device(), MemoryKind::kGpu, size);
  if (scratch_.data == nullptr) {
    return {Code::kResourceExhausted, absl::StrCat("GPU ", team_.device(), " has no memory left")};
  }
  Vote vote = {team_.rank(), team_.ranks(), absl::StrCat(bus_id, " of ", MachineName())};
  team_.devices().Copy(Half(0), host_words(),
                       team_.Resume([this, vote = std::move(vote)](const Status& status) {
                         status.ok() ? team_.SendToAll(vote) : team_.Fail(status);
                       }));
  return {};
}

Status Formation::On(int from, const Vote& vote) {
  if (vote.rank != from || vote.ranks != team_.ranks()) {
    return {Code::kInvalidArgument,
            absl::StrCat("of ", team_.ranks(), " joined as rank ", vote.rank, " of ", vote.ranks)};
  }
  if (!gpus_.emplace(from, vote.gpu).second) return Violation("it voted twice");
  Advance();
  return {};
}

Status Formation::On(int from, const UniqueId& id) {
  if (from != kSequencerRank || !id_.empty() || id.bytes.empty()) {
    return Violation("it sent an id out of turn");
  }
  id_ = id.bytes;
  Advance();
  return {};
}

Status Formation::CheckVotes() const {
  std::map<std::string, int> owners;
  for (const auto& [rank, gpu] : gpus_) {
    if (const auto [owner, added] = owners.emplace(gpu, rank); !added) {
      return {Code::kFailedPrecondition,
              absl::StrCat("ranks ", owner->second, " and ", rank, " share GPU ", gpu,
                           ", but NCCL needs a GPU for each")};
    }
  }
  return {};
}

void Formation::Advance() {
  if (gpus_.size() < team_.ranks() || started_) return;
  Status status = CheckVotes();
  // Making an id starts a thread in NCCL that lives until every rank has come.
  if (status.ok() && team_.rank() == kSequencerRank && !std::exchange(asked_for_id_, true)) {
    UniqueId id;
    status = communicator_.MakeId(&id.bytes);
    if (status.ok()) team_.SendToAll(id);
  }
  if (status.ok() && !id_.empty()) {
    started_ = true;
    status = communicator_.Start(id_, team_.rank(), team_.ranks());
    const Collective exchange = {
        .kind = Collective::Kind::kAllToAll, .input = Half(0), .output = Half(1)};
    if (status.ok()) status = schedule_.Add(kExchangeNumber, exchange, [this] { CheckExchange(); });
  }
  if (!status.ok()) team_.Fail(status);
}

void Formation::CheckExchange() {
  team_.devices().Copy(host_words(), Half(1), team_.Resume([this](Status status) {
    for (int from = 0; status.ok() && from < team_.ranks(); ++from) {
      if (words_[from] == Word(from, team_.rank())) continue;
      status = {Code::kDataLoss, absl::StrCat("NCCL delivered the wrong bytes from rank ", from,
                                              "; try NCCL_P2P_DISABLE=1")};
    }
    const Collective sum = {.kind = Collective::Kind::kAllReduce,
                            .element_type = static_cast<int32_t>(ElementType::kUint64),
                            .input = Half(0),
                            .output = Half(1)};
    if (status.ok()) status = schedule_.Add(kJoinedNumber, sum, [this] { Finish({}); });
    if (!status.ok()) return team_.Fail(status);
    warm_ = true;
  }));
}

std::string Formation::DescribeWait() const {
  std::vector<int> silent;
  for (int rank = 0; rank < team_.ranks(); ++rank) {
    if (!gpus_.contains(rank)) silent.push_back(rank);
  }
  if (silent.empty()) return "NCCL's start";
  return absl::StrCat(silent.size() == 1 ? "rank " : "ranks ", absl::StrJoin(silent, ", "),
                      " to join");
}

void Formation::Abandon(const Status& cause) {
  if (done_) Finish(cause);
}

void Formation::Finish(const Status& status) {
  if (scratch_.data != nullptr) team_.devices().Free(std::exchange(scratch_, {}).data);
  joined_ = status.ok();
  done_(status);
}

TensorView Formation::Half(int index) const {
  TensorView half = scratch_;
  half.size /= 2;
  half.data = static_cast<std::byte*>(half.data) + index * half.size;
  return half;
}

}  // namespace weft::plugin::nccl
