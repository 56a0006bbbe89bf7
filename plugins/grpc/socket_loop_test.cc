#include "plugins/grpc/socket_loop.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/resource.h>

#include <future>

namespace weft::plugin::rpc {
namespace {

using namespace std::chrono_literals;

class SocketLoopTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(SocketLoop::Create(&loop_).ok());
    ASSERT_TRUE(TcpSocket::Listen(&address_, &listener_).ok());
  }
  void TearDown() override { loop_->Stop(); }

  Status Connect(const HostPort& address) {
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    loop_->Connect(address, [promise = std::move(promise)](Status status, const auto&) mutable {
      promise.set_value(std::move(status));
    });
    return result.get();
  }

  std::shared_ptr<SocketLoop> loop_;
  HostPort address_ = {"127.0.0.1", 0};
  std::shared_ptr<TcpSocket> listener_;
};

// Each dial leaves a timer behind until its timeout.
TEST_F(SocketLoopTest, ConnectsWithMoreTimersThanAProcessMayHaveFiles) {
  rlimit original = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
  const rlimit lowered = {128, original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  for (rlim_t i = 0; i < 2 * lowered.rlim_cur; ++i) loop_->After(1h, [] {});
  const Status status = Connect(address_);
  setrlimit(RLIMIT_NOFILE, &original);
  EXPECT_TRUE(status.ok()) << status.message();
}

TEST_F(SocketLoopTest, FailsALookupWhenNoThreadCanStart) {
  ASSERT_TRUE(Connect(address_).ok());  // Starts the loop's own thread.
  pthread_attr_t defaults;
  size_t stack_size = 0;
  ASSERT_EQ(pthread_getattr_default_np(&defaults), 0);
  pthread_attr_getstacksize(&defaults, &stack_size);
  pthread_attr_setstacksize(&defaults, size_t{1} << 60);
  ASSERT_EQ(pthread_setattr_default_np(&defaults), 0);
  const Status status = Connect({"localhost", address_.port});
  pthread_attr_setstacksize(&defaults, stack_size);
  pthread_setattr_default_np(&defaults);
  pthread_attr_destroy(&defaults);
  EXPECT_EQ(status.code(), Code::kResourceExhausted) << status.message();
  EXPECT_TRUE(Connect({"localhost", address_.port}).ok());
}

}  // namespace
}  // namespace weft::plugin::rpc
