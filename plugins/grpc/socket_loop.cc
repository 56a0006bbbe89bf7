#include "plugins/grpc/socket_loop.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

namespace weft::plugin::rpc {
namespace {

using namespace std::chrono_literals;

// The longest wait. It keeps deadlines, and poll's timeout, clear of overflow.
constexpr SocketLoop::Duration kLongest = 20 * 24h;
// Long enough for TCP to repeat a lost first packet twice.
constexpr SocketLoop::Duration kConnectAttempt = 5s;
constexpr SocketLoop::Duration kAcceptPause = 100ms;

}  // namespace

Status SocketLoop::Create(std::shared_ptr<SocketLoop>* loop) {
  const int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wake < 0) return SystemError(errno);
  loop->reset(new SocketLoop(wake));
  return {};
}

SocketLoop::~SocketLoop() { close(wake_); }

void SocketLoop::Stop() {
  std::list<Wait> dropped;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    dropped.swap(added_);
  }
  eventfd_write(wake_, 1);
  if (thread_.joinable()) thread_.join();
}

void SocketLoop::After(Duration delay, Callback<> callback) {
  Watch(nullptr, 0, delay, [callback = std::move(callback)](bool) mutable { callback(); });
}

void SocketLoop::Watch(std::shared_ptr<TcpSocket> socket, int16_t events, Duration timeout,
                       Callback<bool> callback) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  if (!thread_.joinable()) thread_ = std::thread(&SocketLoop::Run, this);
  const Clock::time_point deadline = Clock::now() + std::clamp(timeout, 0ms, kLongest);
  added_.push_back({std::move(socket), events, deadline, std::move(callback)});
  eventfd_write(wake_, 1);
}

void SocketLoop::Run() {
  pthread_setname_np(pthread_self(), "weft-grpc");
  std::list<Wait> waits;
  std::vector<pollfd> descriptors;
  while (true) {
    {
      const std::lock_guard lock(mutex_);
      if (stopped_) return;
      waits.splice(waits.end(), added_);
    }
    descriptors.assign({{wake_, POLLIN}});
    Duration timeout = kLongest;
    for (const Wait& wait : waits) {
      // Timers get no entry, since poll refuses more entries than a process may have open files.
      if (wait.socket) descriptors.push_back({wait.socket->descriptor(), wait.events});
      timeout = std::min(timeout, std::chrono::ceil<Duration>(wait.deadline - Clock::now()));
    }
    poll(descriptors.data(), descriptors.size(), static_cast<int>(std::max(timeout, 0ms).count()));
    eventfd_t wakes = 0;
    eventfd_read(wake_, &wakes);

    const Clock::time_point now = Clock::now();
    auto descriptor = descriptors.begin();
    for (auto wait = waits.begin(); wait != waits.end();) {
      const bool ready = wait->socket && (++descriptor)->revents != 0;
      if (ready || wait->deadline <= now) {
        wait->callback(ready);
        wait = waits.erase(wait);
      } else {
        ++wait;
      }
    }
  }
}

void SocketLoop::Connect(const HostPort& address, ConnectCallback done) {
  const auto carry_on = [self = shared_from_this()](std::vector<SocketAddress> candidates,
                                                    Status status, ConnectCallback done) {
    self->After(0ms, [loop = self.get(), candidates = std::move(candidates),
                      status = std::move(status), done = std::move(done)]() mutable {
      loop->TryEach(std::move(candidates), std::move(status), std::move(done));
    });
  };
  if (std::vector<SocketAddress> found; Resolve(address, /*numeric_only=*/true, &found).ok()) {
    return carry_on(std::move(found), {}, std::move(done));
  }
  // A name server can take half a minute and cannot be interrupted, so nothing waits for this.
  const auto shared_done = std::make_shared<ConnectCallback>(std::move(done));
  try {
    std::thread([carry_on, address, shared_done] {
      std::vector<SocketAddress> found;
      Status status = Resolve(address, /*numeric_only=*/false, &found);
      carry_on(std::move(found), std::move(status), std::move(*shared_done));
    }).detach();
  } catch (const std::system_error& error) {
    // A retry calls this on the loop's thread, where an exception would end the process.
    const std::string why = "no thread could start to look up " + address.host + ": ";
    carry_on({}, {Code::kResourceExhausted, why + error.what()}, std::move(*shared_done));
  }
}

void SocketLoop::TryEach(std::vector<SocketAddress> candidates, Status first_error,
                         ConnectCallback done) {
  if (candidates.empty()) return done(std::move(first_error), nullptr);
  std::shared_ptr<TcpSocket> socket;
  const Status started = TcpSocket::StartConnect(candidates.front(), &socket);
  candidates.erase(candidates.begin());
  auto ended = [this, socket, candidates = std::move(candidates),
                first_error = std::move(first_error),
                done = std::move(done)](const Status& status) mutable {
    if (status.ok()) return done({}, socket);
    TryEach(std::move(candidates), first_error.ok() ? status : first_error, std::move(done));
  };
  if (!started.ok()) return ended(started);
  Watch(socket, POLLOUT, kConnectAttempt, [socket, ended = std::move(ended)](bool ready) mutable {
    ended(ready ? socket->ConnectResult() : SystemError(ETIMEDOUT));
  });
}

void SocketLoop::AcceptAll(std::shared_ptr<TcpSocket> listener, AcceptHandler handler) {
  Watch(listener, POLLIN, kLongest, [this, listener, handler = std::move(handler)](bool) {
    std::string remote_address;
    if (std::shared_ptr<TcpSocket> socket = listener->Accept(&remote_address)) {
      handler(std::move(socket), remote_address);
    } else if (errno != EAGAIN) {
      // Out of descriptors, say. The listener stays readable, so trying at once would spin.
      return After(kAcceptPause, [this, listener, handler] { AcceptAll(listener, handler); });
    }
    AcceptAll(listener, handler);
  });
}

}  // namespace weft::plugin::rpc
