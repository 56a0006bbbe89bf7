#include "core/comm/frames.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/base/status.h"

namespace weft::comm {
namespace {

enum Type : uint8_t {
  kOffer = 1,
  kCredit,
  kRelease,
  kWant,
  kPost,
  kDecline,
  kWithdraw,
  kParting,
  kAck,
  kLost,
};

// No frame is longer than this, apart from its shape and its payload.
constexpr size_t kMaxFixedSize = 40;
// Room for an offer with what usually rides along, so that a message is allocated once.
constexpr size_t kTypicalSize = 192;
// Enough for the inline tensors that are sent between two acknowledgements.
constexpr size_t kMaxSpareBytes = size_t{256} * 1024;

Key ReadKey(Reader& reader) { return {reader.Get<uint64_t>(), reader.Get<uint64_t>()}; }

absl::StatusOr<Frame> ReadOffer(Reader& reader) {
  OfferFrame offer;
  OfferHeader& header = offer.header;
  header.key = ReadKey(reader);
  header.id = reader.Get<uint64_t>();
  header.wanted = reader.GetFlag();
  header.dtype = DTypeFromNumber(reader.Get<uint8_t>()).value_or(DType::kUnknown);
  header.shape.resize(reader.Get<uint8_t>());
  for (int64_t& dim : header.shape) dim = reader.Get<int64_t>();
  offer.payload = reader.GetBytes();
  if (!reader.ok()) return InvalidArgument("an offer is cut short");
  WEFT_ASSIGN_OR_RETURN(header.size, ByteSize(header.dtype, header.shape));
  const bool fits = header.id != 0
                        ? header.size > 0
                        : header.size <= kMaxInlineSize &&
                              offer.payload.size() == std::min(header.size, kMaxOfferPayload);
  if (offer.payload.size() > kMaxOfferPayload || !fits) {
    return InvalidArgument("an offer of ", FormatType(header.dtype, header.shape), " carries ",
                           offer.payload.size(), " bytes");
  }
  return offer;
}

}  // namespace

absl::StatusOr<Frame> ReadFrame(Reader& reader) {
  const auto checked = [&reader](Frame frame) -> absl::StatusOr<Frame> {
    if (!reader.ok()) return InvalidArgument("a frame is cut short");
    return frame;
  };
  switch (const int type = reader.Get<uint8_t>()) {
    case kOffer:
      return ReadOffer(reader);
    case kCredit:
      return checked(CreditFrame{reader.Get<uint32_t>()});
    case kRelease:
      return checked(ReleaseFrame{reader.Get<uint64_t>()});
    case kWant:
      return checked(WantFrame{ReadKey(reader), reader.GetFlag()});
    case kPost:
      return checked(PostFrame{reader.GetFlag(), reader.GetBytes()});
    case kDecline:
      return checked(ReleaseFrame{reader.Get<uint64_t>(), /*declined=*/true});
    case kWithdraw:
      return checked(WithdrawFrame{ReadKey(reader)});
    case kParting:
      return checked(PartingFrame{reader.Get<PartingStage>()});
    case kAck:
      return checked(AckFrame{reader.Get<uint64_t>()});
    case kLost:
      return checked(ReleaseFrame{.id = reader.Get<uint64_t>(), .lost = true});
    default:
      return InvalidArgument("a frame has the unknown type ", type);
  }
}

Writer FrameQueue::Begin(uint8_t type, size_t variable_size) {
  const size_t size = kMaxFixedSize + variable_size;
  if (messages_.empty() || messages_.back().size() + size > kMaxBatchSize) {
    std::string& message = messages_.emplace_back();
    if (!spare_.empty()) {
      message.swap(spare_.back());
      spare_.pop_back();
      spare_bytes_ -= message.capacity();
    }
    message.reserve(std::max(size + kMaxFixedSize, kTypicalSize));
  }
  return Writer(messages_.back()).Put<uint8_t>(type);
}

void FrameQueue::Add(const OfferFrame& frame) {
  const OfferHeader& header = frame.header;
  std::string_view payload = frame.payload;
  if (header.id == 0 && payload.size() > kMaxOfferPayload) {
    const std::string_view head = payload.substr(0, payload.size() - kMaxOfferPayload);
    Begin(kPost, head.size()).Put<bool>(false).PutBytes(head);
    payload.remove_prefix(head.size());
  }
  Writer writer = Begin(kOffer, (header.shape.size() * sizeof(int64_t)) + payload.size());
  writer.Put<uint64_t>(header.key.step).Put<uint64_t>(header.key.id).Put<uint64_t>(header.id);
  writer.Put<bool>(header.wanted).Put<DType>(header.dtype).Put<uint8_t>(header.shape.size());
  for (const int64_t dim : header.shape) writer.Put<int64_t>(dim);
  writer.PutBytes(payload);
}

void FrameQueue::Add(const CreditFrame& frame) { Begin(kCredit).Put<uint32_t>(frame.count); }

void FrameQueue::Add(const ReleaseFrame& frame) {
  Begin(frame.lost ? kLost : frame.declined ? kDecline : kRelease).Put<uint64_t>(frame.id);
}

void FrameQueue::Add(const WantFrame& frame) {
  Begin(kWant).Put<uint64_t>(frame.key.step).Put<uint64_t>(frame.key.id).Put<bool>(frame.wanted);
}

void FrameQueue::Add(const WithdrawFrame& frame) {
  Begin(kWithdraw).Put<uint64_t>(frame.key.step).Put<uint64_t>(frame.key.id);
}

void FrameQueue::Add(const PartingFrame& frame) { Begin(kParting).Put<PartingStage>(frame.stage); }

void FrameQueue::Add(const AckFrame& frame) { Begin(kAck).Put<uint64_t>(frame.count); }

void FrameQueue::AddPost(std::string_view message) {
  do {
    const std::string_view part = message.substr(0, kMaxBatchSize - kMaxFixedSize);
    message.remove_prefix(part.size());
    Begin(kPost, part.size()).Put<bool>(message.empty()).PutBytes(part);
  } while (!message.empty());
}

void FrameQueue::Append(FrameQueue other) {
  std::ranges::move(other.messages_, std::back_inserter(messages_));
}

void FrameQueue::Prepend(std::vector<std::string> messages) {
  std::ranges::move(messages_, std::back_inserter(messages));
  messages_ = std::move(messages);
}

void FrameQueue::Recycle(std::string message) {
  if (spare_bytes_ + message.capacity() > kMaxSpareBytes) return;
  spare_bytes_ += message.capacity();
  message.clear();
  spare_.push_back(std::move(message));
}

}  // namespace weft::comm
