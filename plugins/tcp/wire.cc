#include "plugins/tcp/wire.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>

namespace weft::plugin::tcp {
namespace {

Status Count(ssize_t result, size_t* moved) {
  if (result < 0) return errno == EAGAIN || errno == EINTR ? Status() : SystemError(errno);
  *moved += result;
  return {};
}

}  // namespace

Status Wire::Watch(uint64_t tag) {
  awaits_room_ = false;
  return poller_.Watch(socket_->descriptor(), tag_ = tag);
}

void Wire::Unwatch() { poller_.Forget(socket_->descriptor()); }

Status Wire::AwaitRoom(bool awaits) {
  if (std::exchange(awaits_room_, awaits) == awaits) return {};
  const std::lock_guard lock(mutex_);
  if (abandoned_) return {};
  return poller_.Watch(socket_->descriptor(), tag_,
                       awaits ? Poller::Trigger::kWritable : Poller::Trigger::kLevel);
}

void Wire::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  Unwatch();
}

Status Wire::Write(std::string_view first, std::string_view second, size_t* moved) const {
  const int descriptor = socket_->descriptor();
  if (second.empty())
    return Count(send(descriptor, first.data(), first.size(), MSG_NOSIGNAL), moved);
  iovec parts[] = {{const_cast<char*>(first.data()), first.size()},
                   {const_cast<char*>(second.data()), second.size()}};
  const msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  return Count(sendmsg(descriptor, &message, MSG_NOSIGNAL), moved);
}

Status Wire::Read(std::span<char> first, std::span<char> second, size_t* moved) const {
  iovec parts[] = {{first.data(), first.size()}, {second.data(), second.size()}};
  msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  const ssize_t result = second.empty() ? recv(socket_->descriptor(), first.data(), first.size(), 0)
                                        : recvmsg(socket_->descriptor(), &message, 0);
  if (result == 0) return {Code::kUnavailable, "the peer closed its connection"};
  return Count(result, moved);
}

}  // namespace weft::plugin::tcp
