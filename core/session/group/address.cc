#include "core/session/group/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/base/status.h"

namespace weft::internal {
namespace {

std::string WithoutBrackets(std::string_view host) {
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

// Connecting a datagram socket only picks a route. Empty if there is none.
std::string SourceOfRoute(const addrinfo& peer) {
  const UniqueFd probe(socket(peer.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> text{};
  if (!probe.is_open() || connect(probe.get(), peer.ai_addr, peer.ai_addrlen) != 0 ||
      getsockname(probe.get(), own, &size) != 0 ||
      getnameinfo(own, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return "";
  }
  return peer.ai_family == AF_INET6 ? absl::StrCat("[", text.data(), "]") : text.data();
}

}  // namespace

bool HostPort::is_loopback() const {
  if (absl::EqualsIgnoreCase(host, "localhost")) return true;
  const std::string bare = WithoutBrackets(host);
  if (in_addr v4{}; inet_pton(AF_INET, bare.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == 127;
  }
  in6_addr v6{};
  return inet_pton(AF_INET6, bare.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

absl::StatusOr<HostPort> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return InvalidArgument("\"", text, "\" is not an address; write it like 127.0.0.1:7070");
  }
  return HostPort{std::string(text.substr(0, colon)), static_cast<uint16_t>(port)};
}

absl::StatusOr<std::string> OwnHostTowards(const HostPort& peer) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(WithoutBrackets(peer.host).c_str(),
                                    absl::StrCat(peer.port).c_str(), &hints, &first)) {
    return absl::UnavailableError(
        absl::StrCat("looking up ", peer.host, " failed: ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> results(first, freeaddrinfo);
  // A listener that is given a name prefers IPv4 too.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* result = first; result != nullptr; result = result->ai_next) {
      if (result->ai_family != family) continue;
      if (std::string source = SourceOfRoute(*result); !source.empty()) return source;
    }
  }
  return absl::UnavailableError(absl::StrCat("this machine has no route to ", peer.host));
}

}  // namespace weft::internal
