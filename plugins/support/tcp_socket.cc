#include "plugins/support/tcp_socket.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <system_error>

namespace weft::plugin {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void SetOption(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

// Returns 0 or an errno value.
int ListenAt(const SocketAddress& address, std::shared_ptr<TcpSocket>* listener) {
  const int descriptor = socket(address.storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
  if (descriptor < 0) return errno;
  *listener = std::make_shared<TcpSocket>(descriptor);
  // A restarted worker gets its port back at once. SO_REUSEPORT stays off, or two workers could
  // share a port with no error.
  SetOption(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.storage.ss_family == AF_INET6) SetOption(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(descriptor, address.get(), address.size) != 0) return errno;
  return listen(descriptor, SOMAXCONN) == 0 ? 0 : errno;
}

}  // namespace

Status SystemError(int number) {
  return {Code::kUnavailable, std::generic_category().message(number)};
}

std::string HostPort::ToString() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

Status ParseAddress(std::string_view text, HostPort* address) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (error != std::errc() || end != port.end() || host.empty() ||
      host.find_first_of(bracketed ? "[]/ " : "[]/ :") != std::string_view::npos) {
    return {Code::kInvalidArgument,
            "\"" + std::string(text) +
                "\" is not an address; write HOST:PORT, as in 127.0.0.1:7070 or [::1]:7070"};
  }
  *address = {std::string(host), number};
  return {};
}

HostPort SocketAddress::ToHostPort() const {
  char text[INET6_ADDRSTRLEN] = {};
  if (storage.ss_family == AF_INET) {
    const auto& address = reinterpret_cast<const sockaddr_in&>(storage);
    inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
    return {text, ntohs(address.sin_port)};
  }
  const auto& address = reinterpret_cast<const sockaddr_in6&>(storage);
  if (IN6_IS_ADDR_V4MAPPED(&address.sin6_addr)) {
    inet_ntop(AF_INET, &address.sin6_addr.s6_addr[12], text, sizeof text);
  } else {
    inet_ntop(AF_INET6, &address.sin6_addr, text, sizeof text);
  }
  return {text, ntohs(address.sin6_port)};
}

bool SocketAddress::IsOfThisMachine() const {
  const int descriptor = socket(storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
  if (descriptor < 0) return errno != EAFNOSUPPORT;
  const TcpSocket probe(descriptor);
  return bind(descriptor, get(), size) == 0 || errno != EADDRNOTAVAIL;
}

Status Resolve(const HostPort& address, bool numeric_only, std::vector<SocketAddress>* resolved) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV | (numeric_only ? AI_NUMERICHOST : 0),
                          .ai_socktype = SOCK_STREAM};
  addrinfo* results = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &results);
  if (error != 0) {
    return {Code::kUnavailable, "looking up " + address.host + " failed: " + gai_strerror(error)};
  }
  for (const addrinfo* result = results; result != nullptr; result = result->ai_next) {
    SocketAddress& next = resolved->emplace_back();
    next.size = result->ai_addrlen;
    std::memcpy(&next.storage, result->ai_addr, next.size);
  }
  freeaddrinfo(results);
  std::ranges::stable_partition(
      *resolved, [](const SocketAddress& next) { return next.storage.ss_family == AF_INET; });
  return {};
}

Status TcpSocket::Listen(HostPort* address, std::shared_ptr<TcpSocket>* listener) {
  std::vector<SocketAddress> candidates;
  if (Status status = Resolve(*address, /*numeric_only=*/false, &candidates); !status.ok()) {
    return status;
  }
  int error = EADDRNOTAVAIL;
  for (const SocketAddress& candidate : candidates) {
    error = ListenAt(candidate, listener);
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  if (error == EADDRINUSE) {
    return {Code::kUnavailable, "the port is already in use; choose another, or 0 for a free one"};
  }
  if (error == EADDRNOTAVAIL) return {Code::kUnavailable, "it is not an address of this machine"};
  if (error != 0) return SystemError(error);
  SocketAddress bound;
  getsockname((*listener)->descriptor_, bound.get(), &bound.size);
  address->port = bound.ToHostPort().port;
  return {};
}

Status TcpSocket::StartConnect(const SocketAddress& address, std::shared_ptr<TcpSocket>* socket) {
  const int descriptor = ::socket(address.storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
  if (descriptor < 0) return SystemError(errno);
  *socket = std::make_shared<TcpSocket>(descriptor);
  SetOption(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  if (connect(descriptor, address.get(), address.size) == 0 || errno == EINPROGRESS) return {};
  return SystemError(errno);
}

TcpSocket::~TcpSocket() { close(descriptor_); }

Status TcpSocket::ConnectResult() const {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return SystemError(error);
  SocketAddress local;
  SocketAddress remote;
  if (getsockname(descriptor_, local.get(), &local.size) != 0 ||
      getpeername(descriptor_, remote.get(), &remote.size) != 0) {
    return SystemError(errno);
  }
  // TCP lets a socket that dials a free local port be given that port, and meet itself.
  if (local.ToHostPort().ToString() == remote.ToHostPort().ToString()) {
    return SystemError(ECONNREFUSED);
  }
  return {};
}

std::shared_ptr<TcpSocket> TcpSocket::Accept(std::string* remote_address) const {
  SocketAddress remote;
  const int descriptor = accept4(descriptor_, remote.get(), &remote.size, kSocketFlags);
  if (descriptor < 0) return nullptr;
  SetOption(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  *remote_address = remote.ToHostPort().ToString();
  return std::make_shared<TcpSocket>(descriptor);
}

int TcpSocket::Duplicate() const { return fcntl(descriptor_, F_DUPFD_CLOEXEC, 0); }

void TcpSocket::Shutdown() const { shutdown(descriptor_, SHUT_RDWR); }

}  // namespace weft::plugin
