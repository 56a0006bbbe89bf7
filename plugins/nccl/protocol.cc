#include "plugins/nccl/protocol.h"

#include <bit>
#include <concepts>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

static_assert(std::endian::native == std::endian::little);

// Longer text, which only an error's could be, is cut.
constexpr size_t kMaxText = 4096;
constexpr int32_t kLastCode = 16;

template <typename T>
concept Record = requires(T value) { value.fields(); };

class Writer {
 public:
  void Put(std::integral auto value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void Put(const std::string& text) {
    const std::string_view kept = std::string_view(text).substr(0, kMaxText);
    Put(static_cast<uint32_t>(kept.size()));
    bytes.append(kept);
  }
  void Put(const Status& status) {
    Put(static_cast<int32_t>(status.code()));
    Put(status.message());
  }
  template <typename T>
  void Put(std::vector<T>& items) {
    Put(static_cast<uint32_t>(items.size()));
    for (T& item : items) Put(item);
  }
  void Put(Record auto& record) {
    std::apply([this](auto&... field) { (Put(field), ...); }, record.fields());
  }

  std::string bytes;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  bool Get(std::integral auto& value) {
    if (rest_.size() < sizeof value) return false;
    std::memcpy(&value, rest_.data(), sizeof value);
    rest_.remove_prefix(sizeof value);
    return true;
  }
  bool Get(std::string& text) {
    uint32_t size = 0;
    if (!Get(size) || size > rest_.size() || size > kMaxText) return false;
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }
  bool Get(Status& status) {
    int32_t code = 0;
    std::string message;
    if (!Get(code) || code <= 0 || code > kLastCode || !Get(message)) return false;
    status = {static_cast<Code>(code), std::move(message)};
    return true;
  }
  template <typename T>
  bool Get(std::vector<T>& items) {
    uint32_t size = 0;
    if (!Get(size)) return false;
    while (items.size() < size) {
      if (!Get(items.emplace_back())) return false;
    }
    return true;
  }
  bool Get(Record auto& record) {
    return std::apply([this](auto&... field) { return (Get(field) && ...); }, record.fields());
  }

  // Reads the variant's alternative number `type`.
  template <size_t kIndex = 0>
  bool GetMessage(uint8_t type, Message& message) {
    if constexpr (kIndex == std::variant_size_v<Message>) {
      return false;
    } else {
      return type == kIndex ? Get(message.emplace<kIndex>())
                            : GetMessage<kIndex + 1>(type, message);
    }
  }

 private:
  std::string_view rest_;
};

}  // namespace

std::string Encode(Envelope envelope) {
  Writer writer;
  writer.Put(envelope.join);
  writer.Put(static_cast<uint8_t>(envelope.message.index()));
  std::visit([&](auto& message) { writer.Put(message); }, envelope.message);
  return std::move(writer.bytes);
}

std::optional<Envelope> Decode(std::string_view bytes) {
  Reader reader(bytes);
  Envelope envelope;
  uint8_t type = 0;
  if (reader.Get(envelope.join) && reader.Get(type) && reader.GetMessage(type, envelope.message) &&
      reader.empty()) {
    return envelope;
  }
  return std::nullopt;
}

Status Violation(std::string_view what) {
  return {Code::kDataLoss, absl::StrCat("broke the nccl transport's protocol: ", what)};
}

}  // namespace weft::plugin::nccl
