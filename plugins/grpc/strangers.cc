#include "plugins/grpc/strangers.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

namespace weft::plugin::rpc {
namespace {

// The limit on bytes can be overshot by what arrives in this time.
constexpr std::chrono::milliseconds kInspectionInterval(20);

uint64_t BytesReceived(const TcpSocket& socket) {
  tcp_info info = {};
  socklen_t size = sizeof info;
  getsockopt(socket.descriptor(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_bytes_received;
}

bool HasEnded(const TcpSocket& socket) {
  pollfd descriptor = {socket.descriptor(), POLLRDHUP};
  return poll(&descriptor, 1, 0) > 0;
}

std::string_view MachineOf(std::string_view address) {
  return address.substr(0, address.rfind(':'));
}

}  // namespace

size_t Strangers::Limits::DefaultCount() {
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 4, 16, 2048);
}

bool Strangers::Add(const std::string& address, std::shared_ptr<TcpSocket> socket) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  if (const auto earlier = callers_.find(address); earlier != callers_.end()) Drop(earlier);
  if (callers_.size() >= limits_.count) MakeRoom();
  callers_[address] = {std::move(socket), Clock::now()};
  ScheduleInspection();
  return true;
}

bool Strangers::Renew(const std::string& address) {
  const std::lock_guard lock(mutex_);
  const auto found = callers_.find(address);
  if (found == callers_.end() || found->second.claimed) return false;
  found->second.patient_since = Clock::now();
  return true;
}

std::shared_ptr<TcpSocket> Strangers::Claim(const std::string& address) {
  const std::lock_guard lock(mutex_);
  const auto found = callers_.find(address);
  if (found == callers_.end() || std::exchange(found->second.claimed, true)) return nullptr;
  return found->second.socket;
}

void Strangers::Admit(const std::string& address) {
  const std::lock_guard lock(mutex_);
  const auto found = callers_.find(address);
  if (found != callers_.end() && found->second.claimed) callers_.erase(found);
}

void Strangers::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& [address, caller] : std::exchange(callers_, {})) {
    if (!caller.claimed) caller.socket->Shutdown();
  }
}

void Strangers::Drop(Callers::iterator caller) {
  caller->second.socket->Shutdown();
  callers_.erase(caller);
}

void Strangers::MakeRoom() {
  std::map<std::string_view, int> counts;
  for (const auto& [address, caller] : callers_) ++counts[MachineOf(address)];
  Drop(std::ranges::min_element(callers_, {}, [&](const Callers::value_type& entry) {
    return std::pair(-counts[MachineOf(entry.first)], entry.second.arrival);
  }));
}

void Strangers::ScheduleInspection() {
  if (callers_.empty() || std::exchange(inspection_due_, true)) return;
  loop_.After(kInspectionInterval, [this] { Inspect(); });
}

void Strangers::Inspect() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  std::multimap<uint64_t, Callers::iterator, std::greater<>> by_bytes;
  uint64_t total = 0;
  for (auto next = callers_.begin(); next != callers_.end();) {
    const auto entry = next++;
    const Caller& caller = entry->second;
    if (HasEnded(*caller.socket)) {
      // A call's last words may have yet to be read.
      caller.claimed ? void(callers_.erase(entry)) : Drop(entry);
    } else if (!caller.claimed && now - caller.patient_since > limits_.patience) {
      Drop(entry);
    } else {
      total += by_bytes.emplace(BytesReceived(*caller.socket), entry)->first;
    }
  }
  for (auto largest = by_bytes.begin(); total > limits_.bytes; ++largest) {
    total -= largest->first;
    Drop(largest->second);
  }
  inspection_due_ = false;
  ScheduleInspection();
}

}  // namespace weft::plugin::rpc
