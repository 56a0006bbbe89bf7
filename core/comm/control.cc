#include "core/comm/control.h"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "absl/log/check.h"
#include "core/base/status.h"
#include "core/comm/frames.h"
#include "core/comm/wire.h"

namespace weft::comm {
namespace {

constexpr size_t kMaxStatusText = 8192;
constexpr size_t kMaxProblemText = 512;
constexpr int kMaxWindow = 1 << 20;

void Put(Writer& writer, const std::vector<std::string>& list) {
  writer.Put<uint32_t>(list.size());
  for (const std::string& text : list) writer.PutBytes(text);
}

std::vector<std::string> GetStrings(Reader& reader, uint32_t limit) {
  std::vector<std::string> list(reader.GetCount(limit));
  for (std::string& text : list) text = reader.GetBytes();
  return list;
}

void Put(Writer& writer, const std::vector<TransportOffer>& offers) {
  writer.Put<uint32_t>(offers.size());
  for (const TransportOffer& offer : offers) {
    writer.PutBytes(offer.name).PutBytes(offer.problem.substr(0, kMaxProblemText));
    writer.PutBytes(offer.endpoint).Put<bool>(offer.has_link).Put<bool>(offer.link_only);
    writer.Put<bool>(offer.gpu_only);
  }
}

std::vector<TransportOffer> GetOffers(Reader& reader) {
  std::vector<TransportOffer> offers(reader.GetCount(kMaxTransports));
  for (TransportOffer& offer : offers) {
    offer.name = reader.GetBytes();
    offer.problem = reader.GetBytes();
    offer.endpoint = reader.GetBytes();
    offer.has_link = reader.GetFlag();
    offer.link_only = reader.GetFlag();
    offer.gpu_only = reader.GetFlag();
  }
  return offers;
}

void Put(Writer& writer, const GroupOptions& options) {
  Put(writer, options.addresses);
  Put(writer, options.transports);
  writer.Put<int32_t>(options.window).Put<uint64_t>(options.inline_bytes);
  writer.Put<int64_t>(absl::ToInt64Microseconds(options.connect_timeout));
  writer.Put<int64_t>(absl::ToInt64Microseconds(options.peer_timeout));
  Put(writer, options.names);
  writer.Put<bool>(options.may_leave);
}

GroupOptions GetOptions(Reader& reader) {
  GroupOptions options;
  options.addresses = GetStrings(reader, kMaxWorkers);
  options.transports = GetStrings(reader, kMaxTransports);
  options.window = reader.Get<int32_t>();
  options.inline_bytes = reader.Get<uint64_t>();
  options.connect_timeout = absl::Microseconds(reader.Get<int64_t>());
  options.peer_timeout = absl::Microseconds(reader.Get<int64_t>());
  options.names = GetStrings(reader, kMaxWorkers + 1);
  options.may_leave = reader.GetFlag();
  return options;
}

}  // namespace

std::string Encode(Control type, std::string_view body) {
  std::string message(1, static_cast<char>(type));
  message.append(body);
  return message;
}

std::string Encode(Control type, const absl::Status& status) {
  std::string message = Encode(type);
  Writer(message).Put<uint8_t>(status.raw_code());
  message.append(status.message().substr(0, kMaxStatusText));
  return message;
}

absl::Status DecodeStatus(std::string_view body) {
  if (body.empty()) return absl::UnknownError("no reason was given");
  const int code = static_cast<uint8_t>(body[0]);
  const bool known = code <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  return {known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown, body.substr(1)};
}

std::string Encode(const Hello& hello) {
  std::string message = Encode(Control::kHello);
  Writer writer(message);
  writer.PutBytes(hello.group);
  writer.Put<uint32_t>(hello.from).Put<uint32_t>(hello.to).Put<uint64_t>(hello.incarnation);
  writer.Put<bool>(hello.invitation.has_value());
  if (hello.invitation) Put(writer, *hello.invitation);
  Put(writer, hello.transports);
  return message;
}

absl::StatusOr<Hello> DecodeHello(std::string_view body) {
  Reader reader(body);
  Hello hello;
  hello.group = reader.GetBytes();
  hello.from = reader.Get<uint32_t>();
  hello.to = reader.Get<uint32_t>();
  hello.incarnation = reader.Get<uint64_t>();
  if (reader.GetFlag()) hello.invitation = GetOptions(reader);
  hello.transports = GetOffers(reader);
  std::set<std::string_view> names;
  for (const TransportOffer& offer : hello.transports) names.insert(offer.name);
  if (!reader.ok() || names.size() != hello.transports.size()) {
    return InvalidArgument("the caller's greeting is malformed");
  }
  return hello;
}

std::string Encode(const Welcome& welcome) {
  std::string message = Encode(Control::kWelcome);
  Writer writer(message);
  Put(writer.Put<uint64_t>(welcome.incarnation), welcome.transports);
  return message;
}

absl::StatusOr<Welcome> DecodeWelcome(std::string_view body) {
  Reader reader(body);
  Welcome welcome{reader.Get<uint64_t>(), GetOffers(reader)};
  if (!reader.ok()) return InvalidArgument("its greeting is malformed");
  return welcome;
}

std::string EncodeFormed(const std::vector<uint64_t>& incarnations) {
  std::string message = Encode(Control::kFormed);
  Writer writer(message);
  writer.Put<uint32_t>(incarnations.size());
  for (const uint64_t incarnation : incarnations) writer.Put<uint64_t>(incarnation);
  return message;
}

absl::StatusOr<std::vector<uint64_t>> DecodeFormed(std::string_view body) {
  Reader reader(body);
  std::vector<uint64_t> incarnations(reader.GetCount(kMaxWorkers));
  for (uint64_t& incarnation : incarnations) incarnation = reader.Get<uint64_t>();
  if (!reader.ok()) return InvalidArgument("its list of members is malformed");
  return incarnations;
}

absl::StatusOr<GroupOptions> CheckOptions(GroupOptions options) {
  const std::vector<std::string>& addresses = options.addresses;
  if ((addresses.empty() && !options.may_leave) || addresses.size() > kMaxWorkers) {
    return InvalidArgument("a group has 1 to ", kMaxWorkers, " workers, not ", addresses.size());
  }
  if (!options.names.empty() && options.names.size() != addresses.size() + 1) {
    return InvalidArgument(options.names.size(), " names do not fit a group of ",
                           addresses.size() + 1);
  }
  std::map<std::string_view, size_t> ranks;
  for (size_t rank = 0; rank < addresses.size(); ++rank) {
    if (addresses[rank].empty()) return InvalidArgument("worker ", rank, " has no address");
    if (const auto [first, fresh] = ranks.emplace(addresses[rank], rank); !fresh) {
      return InvalidArgument("workers ", first->second, " and ", rank, " are both ",
                             addresses[rank], "; name each worker once");
    }
  }
  std::set<std::string_view> names;
  for (const std::string& name : options.transports) {
    if (!names.insert(name).second) {
      return InvalidArgument("the transport \"", name, "\" is named twice");
    }
  }
  if (options.window < 1 || options.window > kMaxWindow) {
    return InvalidArgument("the window must be 1 to ", kMaxWindow, ", not ", options.window);
  }
  if (options.inline_bytes > kMaxOfferPayload) {
    return InvalidArgument("inline_bytes must be at most ", kMaxOfferPayload, ", not ",
                           options.inline_bytes);
  }
  for (absl::Duration* timeout : {&options.connect_timeout, &options.peer_timeout}) {
    if (*timeout < absl::Milliseconds(1)) {
      return InvalidArgument("a timeout must be at least 1ms, not ",
                             absl::FormatDuration(*timeout));
    }
    *timeout = std::min(*timeout, absl::Hours(24 * 365));
  }
  return options;
}

std::string RandomBytes(size_t size) {
  std::string bytes(size, '\0');
  for (size_t filled = 0; filled < size;) {
    const ssize_t count = getrandom(bytes.data() + filled, size - filled, 0);
    PCHECK(count >= 0 || errno == EINTR) << "getrandom";
    if (count > 0) filled += count;
  }
  return bytes;
}

}  // namespace weft::comm
