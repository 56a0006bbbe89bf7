#include "plugins/support/test_caller.h"

#include <poll.h>

#include <algorithm>
#include <random>
#include <vector>

#include "absl/log/check.h"

namespace weft::plugin {
namespace {

SocketAddress AddressOf(std::string_view text) {
  HostPort address;
  std::vector<SocketAddress> resolved;
  CHECK(ParseAddress(text, &address).ok() &&
        Resolve(address, /*numeric_only=*/true, &resolved).ok())
      << text;
  return resolved.front();
}

}  // namespace

Caller::Caller(const SocketAddress& address, int type)
    : socket_(socket(address.storage.ss_family, type | SOCK_CLOEXEC, 0)) {
  const timeval patience = {.tv_sec = 60};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket_.get(), SOL_SOCKET, option, &patience, sizeof patience);
  }
  is_connected_ = connect(socket_.get(), address.get(), address.size) == 0;
}

Caller::Caller(std::string_view address) : Caller(AddressOf(address)) {}

bool Caller::Say(std::string_view bytes) const {
  return std::cmp_equal(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                        bytes.size());
}

std::string Caller::Hear(size_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(0, recv(socket_.get(), bytes.data(), size, MSG_WAITALL)));
  return bytes;
}

bool Caller::IsDropped(std::chrono::milliseconds patience) const {
  pollfd descriptor = {socket_.get(), POLLRDHUP};
  return poll(&descriptor, 1, static_cast<int>(patience.count())) == 1;
}

std::string Garbage(size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
  return bytes;
}

}  // namespace weft::plugin
