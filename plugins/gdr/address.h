#ifndef PLUGINS_GDR_ADDRESS_H_
#define PLUGINS_GDR_ADDRESS_H_

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace weft::plugin::gdr {

// An IP address on an RDMA port, which is how librdmacm names one.
struct Address {
  std::string ip;  // 4 or 16 bytes, or none.
  uint16_t port = 0;
  bool infiniband = false;
  uint32_t interface = 0;  // The index that a link-local address needs.

  bool is_valid() const { return ip.size() == 4 || ip.size() == 16; }
  bool is_link_local() const;
  // These two need a valid address.
  sockaddr_storage ToSocket() const;
  std::string ToString() const;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_ADDRESS_H_
