#ifndef CORE_SESSION_GROUP_MEMBERSHIP_H_
#define CORE_SESSION_GROUP_MEMBERSHIP_H_

#include <memory>
#include <mutex>

#include "core/base/fork.h"
#include "core/comm/host.h"
#include "core/session/group/traffic.h"

namespace weft::internal {

// One rank's place in a whole Group, shared with its subgroups. It closes when its last handle has
// gone, or when the process exits, since what Send has promised may still be in this process.
// Thread-safe.
class Membership {
 public:
  // `traffic` is connected.
  static std::shared_ptr<Membership> Create(std::unique_ptr<comm::Host> host,
                                            std::shared_ptr<Traffic> traffic);

  Traffic& traffic() const { return *traffic_; }
  const Origin& origin() const { return origin_; }

  // Returns once the other ranks have what was sent to them, and the Host is gone. In a callback,
  // it only starts that.
  void Close();

 private:
  Membership(std::unique_ptr<comm::Host> host, std::shared_ptr<Traffic> traffic);

  const Origin origin_;
  const std::shared_ptr<Traffic> traffic_;

  std::mutex closing_mutex_;  // A BlockingLock.
  std::unique_ptr<comm::Host> host_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_MEMBERSHIP_H_
