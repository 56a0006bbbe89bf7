#include "plugins/gdr/address.h"

#include <arpa/inet.h>

#include <cstring>

namespace weft::plugin::gdr {

bool Address::is_link_local() const {
  return ip.size() == 16 && ip[0] == '\xfe' && (ip[1] & 0xc0) == 0x80;
}

sockaddr_storage Address::ToSocket() const {
  sockaddr_storage storage = {};
  if (ip.size() == 4) {
    sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, ip.data(), sizeof v4.sin_addr);
    std::memcpy(&storage, &v4, sizeof v4);
  } else {
    sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v6.sin6_addr, ip.data(), sizeof v6.sin6_addr);
    v6.sin6_scope_id = is_link_local() ? interface : 0;
    std::memcpy(&storage, &v6, sizeof v6);
  }
  return storage;
}

std::string Address::ToString() const {
  char text[INET6_ADDRSTRLEN] = {};
  inet_ntop(ip.size() == 4 ? AF_INET : AF_INET6, ip.data(), text, sizeof text);
  return text;
}

}  // namespace weft::plugin::gdr
