#include "core/comm/poller.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <atomic>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "core/base/testing.h"
#include "core/base/wait_hook.h"

namespace weft::comm {
namespace {

using testing::Eventually;

// Like shared memory, it wakes a sleeper only if it has been armed since it last made progress.
class Source final : public plugin::Polling {
 public:
  void AddWork() {
    ++added_;
    if (armed_) eventfd_write(bell_.get(), 1);
  }
  bool is_drained() const { return done_ == added_; }
  int polls() const { return polls_; }

  bool Progress() override {
    ++polls_;
    armed_ = false;
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    const int added = added_;
    return done_.exchange(added) != added;
  }
  bool Arm() override {
    armed_ = true;
    return is_drained();
  }
  int descriptor() override { return bell_.get(); }

 private:
  const UniqueFd bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::atomic<int> added_ = 0;
  std::atomic<int> done_ = 0;
  std::atomic<int> polls_ = 0;
  std::atomic<bool> armed_ = false;
};

// The parameter is whether the background thread spins.
class PollerTest : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override { ASSERT_OK(poller_.Add(&source_)); }

  void Visit(int polls) {
    poller_.Drive([&] { return --polls < 0; }, absl::InfiniteDuration());
  }

  Source source_;
  ThreadPool pool_{1, "pool"};
  Poller poller_{{.spin = GetParam(), .patience = absl::Microseconds(200)}, pool_};
};

TEST_P(PollerTest, AVolunteerDoesTheSlowWorkThatComesUpWhileItWaits) {
  std::atomic<std::thread::id> worker;
  bool deferred = false;
  poller_.Drive(
      [&] {
        if (!std::exchange(deferred, true))
          poller_.Defer([&] { worker = std::this_thread::get_id(); });
        return worker.load() != std::thread::id();
      },
      absl::InfiniteDuration());
  EXPECT_EQ(worker.load(), std::this_thread::get_id());
}

TEST_P(PollerTest, ALongJobHoldsUpNeitherTheSourcesNorOtherJobs) {
  std::atomic<bool> other_ran = false;
  bool deferred = false;
  const auto long_job = [&] {
    source_.AddWork();
    poller_.Defer([&] { other_ran = true; });
    EXPECT_TRUE(Eventually([&] { return source_.is_drained() && other_ran; }));
  };
  poller_.Drive(
      [&] {
        if (!std::exchange(deferred, true)) poller_.Defer(long_job);
        return other_ran.load();
      },
      absl::InfiniteDuration());
  EXPECT_TRUE(other_ran);
}

TEST_P(PollerTest, NothingIsLeftUndoneHoweverVolunteersComeAndGo) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int seed = 0; seed < 3; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 100; ++round) {
        const auto ran = std::make_shared<std::atomic<bool>>(false);
        Visit(static_cast<int>(random() % 200));
        source_.AddWork();
        poller_.Defer([ran] { *ran = true; });
        if (random() % 2 == 0) Visit(static_cast<int>(random() % 3));
        ASSERT_TRUE(Eventually([&] { return source_.is_drained() && *ran; }));
      }
    });
  }
}

TEST_P(PollerTest, GoesQuietOnceTheVolunteersHaveGone) {
  Visit(100);
  source_.AddWork();
  EXPECT_TRUE(Eventually([&] {
    const int before = source_.polls();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return source_.is_drained() && source_.polls() == before;
  }));
}

INSTANTIATE_TEST_SUITE_P(, PollerTest, ::testing::Bool());

TEST(VolunteerTest, LosesPatienceWithSourcesThatNeverBringWork) {
  Source source;
  ThreadPool pool(1, "pool");
  Poller poller({.patience = absl::InfiniteDuration()}, pool);
  ASSERT_OK(poller.Add(&source));
  const auto stays_for = [&](int polls) {
    poller.Drive([&] { return --polls < 0; }, absl::InfiniteDuration());
    return polls < 0;
  };
  EXPECT_TRUE(stays_for(20'000));
  for (int i = 0; i < 100; ++i) stays_for(1);
  EXPECT_FALSE(stays_for(10'000'000));
  EXPECT_TRUE(Eventually([&] {
    source.AddWork();
    return Eventually([&] { return source.is_drained(); }) && stays_for(20'000);
  }));
}

// A volunteer may be given a long copy, which it must not make with an interpreter's lock.
TEST(VolunteerTest, AThreadThatWaitsForAFutureDrivesInsideTheWaitHook) {
  thread_local int depth = 0;
  struct Hook final : WaitHook {
    void* Suspend() override { return &++depth; }
    void Resume(void* /*token*/) override { --depth; }
    bool IsInterrupted(bool /*holds_lock*/) override { return false; }
  } hook;
  struct Finisher final : internal::Driver {
    void Drive(absl::FunctionRef<bool()> /*ready*/, absl::Duration /*limit*/) override {
      promise.Set(depth);
    }
    Promise<int> promise;
  };
  const auto driver = std::make_shared<Finisher>();
  driver->promise = Promise<int>(driver);
  WaitHook* const previous = SetWaitHook(&hook);
  const int depth_inside = driver->promise.future().Await().value_or(0);
  SetWaitHook(previous);
  EXPECT_GT(depth_inside, 0);
  EXPECT_EQ(depth, 0);
}

}  // namespace
}  // namespace weft::comm
