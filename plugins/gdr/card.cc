#include "plugins/gdr/card.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "plugins/gdr/errors.h"
#include "plugins/gdr/locked_memory.h"
#include "plugins/gdr/survey.h"

namespace weft::plugin::gdr {
namespace {

Status CheckThatThereIsACard(const Library& library) {
  int count = 0;
  const Handle<ibv_device*> list(library.verbs.get_device_list(&count),
                                 library.verbs.free_device_list);
  if (list == nullptr && errno != ENOSYS) return SystemError("list the RDMA cards");
  if (list == nullptr) return Unavailable("there is no RDMA card: the kernel has no RDMA driver");
  if (count == 0) return Unavailable("there is no RDMA card, or libibverbs has no provider for it");
  return {};
}

}  // namespace

Card::Limits LimitsOf(const ibv_device_attr& device, const CardInfo& card, uint64_t wanted_depth) {
  return {.queue_depth = static_cast<uint32_t>(std::min<uint64_t>(
              wanted_depth,
              std::min<uint64_t>(device.max_qp_wr, device.max_cqe / kQueuesPerConnection))),
          .max_message_bytes =
              std::ranges::min(card.ports, {}, &PortInfo::max_message_bytes).max_message_bytes,
          // To librdmacm, 255 means "the most".
          .max_reads_issued = static_cast<uint8_t>(std::min(device.max_qp_init_rd_atom, 254)),
          .max_reads_served = static_cast<uint8_t>(std::min(device.max_qp_rd_atom, 254)),
          .mtu = std::ranges::min(card.ports, {}, &PortInfo::mtu).mtu};
}

Status Card::Open(const Library& library, const Settings& settings, const Place& memory,
                  std::unique_ptr<Card>* card) {
  GDR_RETURN_IF_ERROR(CheckThatThereIsACard(library));
  std::unique_ptr<Card> made(new Card(library));
  int count = 0;
  made->contexts_ = {library.cm.get_devices(&count), library.cm.free_devices};
  if (made->contexts_ == nullptr || count == 0) {
    return Unavailable("cannot open any RDMA card; check the access to /dev/infiniband");
  }
  std::vector<CardInfo> cards;
  cards.reserve(count);
  for (int i = 0; i < count; ++i) cards.push_back(SurveyCard(library, made->contexts_.get()[i]));
  std::vector<CardInfo> ranked;
  GDR_RETURN_IF_ERROR(RankCards(std::move(cards), settings, memory, &ranked));

  std::vector<std::string> problems;
  for (CardInfo& info : ranked) {
    const Status status = made->Use(std::move(info), settings);
    if (status.ok()) {
      *card = std::move(made);
      return {};
    }
    problems.push_back(status.message());
  }
  return Unavailable(absl::StrJoin(problems, "; "));
}

Status Card::Use(CardInfo info, const Settings& settings) {
  info_ = std::move(info);
  ibv_context** context = contexts_.get();
  while ((*context)->device->name != info_.name) ++context;
  context_ = *context;

  const Library::Verbs& verbs = library_.verbs;
  ibv_device_attr device = {};
  if (const int error = verbs.query_device(context_, &device))
    return Error("ask for limits", error);
  limits_ = LimitsOf(device, info_, settings.queue_depth);
  if (limits_.max_reads_issued == 0 || limits_.max_reads_served == 0) {
    return Unavailable(name(), " has no RDMA READ");
  }
  domain_ = {verbs.alloc_pd(context_), verbs.dealloc_pd};
  if (domain_ == nullptr) return Error("make a protection domain", errno);

  // A card that is listed may still refuse to work.
  const Handle<ibv_cq> queue(verbs.create_cq(context_, 2, nullptr, nullptr, 0), verbs.destroy_cq);
  if (queue == nullptr) return Error("make a completion queue", errno);
  // And max_qp_wr is only an upper bound: what fits depends on the size of the card's entries.
  for (uint32_t& depth = limits_.queue_depth;; depth /= 2) {
    ibv_qp_init_attr attributes = {.send_cq = queue.get(),
                                   .recv_cq = queue.get(),
                                   .cap = {depth, depth, 1, 1},
                                   .qp_type = IBV_QPT_RC};
    const Handle<ibv_qp> pair(verbs.create_qp(domain(), &attributes), verbs.destroy_qp);
    if (pair != nullptr) return {};
    if (depth / 2 < kMinQueueDepth) return Error("make a queue pair", errno);
  }
}

std::vector<Address> Card::addresses() const {
  std::vector<Address> addresses;
  for (const PortInfo& port : info_.ports) {
    for (const GidInfo& gid : port.gids) addresses.push_back(gid.address);
  }
  return addresses;
}

Status Card::Error(std::string_view action, int error) const {
  Status status = SystemError(absl::StrCat(action, " on ", name()), error);
  const std::optional<uint64_t> limit = LockedMemoryLimit();
  if (!limit || (error != ENOMEM && error != EPERM)) return status;
  return {Code::kResourceExhausted, absl::StrCat(status.message(), "; ", DescribeLimit(*limit))};
}

}  // namespace weft::plugin::gdr
