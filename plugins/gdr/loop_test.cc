#include "plugins/gdr/loop.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace weft::plugin::gdr {
namespace {

using std::chrono::milliseconds;
constexpr std::chrono::seconds kPatience(60);

// `inside` is not atomic, so ThreadSanitizer sees any two turns that overlap.
struct Driver final : Loop::Driver {
  void Enter() {
    EXPECT_EQ(++inside, 1);
    --inside;
  }
  bool Poll() override {
    Enter();
    ++polls;
    return false;
  }
  void Arm() override { ++arms; }
  void ReadDescriptors() override { Enter(); }
  void Tick() override { ticked.set_value(); }

  int inside = 0;
  std::atomic<int> polls = 0;
  std::atomic<int> arms = 0;
  std::promise<void> ticked;
};

TEST(LoopTest, RunsTasksOneAtATimeInEachCallersOrderWhetherAwakeOrAsleep) {
  constexpr int kEach = 300;
  Driver driver;
  int next[3] = {};
  std::promise<void> finished[3];
  Loop loop;
  ASSERT_TRUE(loop.Start(driver, {}, /*keep_polling=*/false).ok());
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < kEach; ++i) {
        if (i % 10 == 0) std::this_thread::sleep_for(milliseconds(2));
        loop.Run([&, caller, i] {
          EXPECT_EQ(++driver.inside, 1);
          EXPECT_EQ(next[caller]++, i);
          loop.Run([&, caller, i] {
            driver.Enter();
            if (i == kEach - 1) finished[caller].set_value();
          });
          --driver.inside;
        });
      }
    });
  }
  for (auto& each : finished) {
    EXPECT_EQ(each.get_future().wait_for(kPatience), std::future_status::ready);
  }
}

TEST(LoopTest, SleepsUntilATickIsDue) {
  Driver driver;
  Loop loop;
  ASSERT_TRUE(loop.Start(driver, {}, /*keep_polling=*/false).ok());
  loop.Run([&] { loop.RequestTick(milliseconds(20)); });
  ASSERT_EQ(driver.ticked.get_future().wait_for(kPatience), std::future_status::ready);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (int before = -1; driver.arms == 0 || before != driver.polls;) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    before = driver.polls;
    std::this_thread::sleep_for(milliseconds(50));
  }
}

}  // namespace
}  // namespace weft::plugin::gdr
