// Joining at a master address, with threads in place of processes.

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "absl/time/clock.h"
#include "core/session/group/tests/ranks.h"
#include "tools/weft/launch/port.h"

namespace weft::testing {
namespace {

class JoinTest : public ::testing::Test {
 protected:
  struct Applicant {
    int rank;
    int size;
    GroupOptions options = Patient();
  };

  // All must fail, with every one of `words`.
  void ExpectAllFail(const std::vector<Applicant>& applicants,
                     std::initializer_list<std::string_view> words) {
    OnThreads(std::ssize(applicants), [&](int i) {
      const auto& [rank, size, options] = applicants[i];
      EXPECT_TRUE(FailsWith(Group::Join(rank, size, master_, options), words)) << "applicant " << i;
    });
  }

  const cli::ReservedPort port_ = cli::ReservedPort::OnLoopback().value();
  const std::string master_ = absl::StrCat("127.0.0.1:", port_.number());
};

TEST_F(JoinTest, RanksStartInAnyOrderAndMayJoinAgain) {
  OnThreads(3, [&](int rank) {
    for (int round = 0; round < 3; ++round) {
      if (rank == round) absl::SleepFor(absl::Milliseconds(200));
      ASSERT_OK_AND_ASSIGN(const Group group, Group::Join(rank, 3, master_, Patient()));
      const Tensor sum = Tensor::Scalar<int32_t>(rank + round);
      ASSERT_OK(group.AllReduce(sum).Await());
      EXPECT_EQ(sum.values<int32_t>()[0], 3 + (3 * round));
      // The others call about the next Group while rank 0 is still in this one.
      if (rank == 0) absl::SleepFor(absl::Milliseconds(200));
    }
  });
}

TEST_F(JoinTest, RanksMayCloseAsSoonAsTheyHaveJoined) {
  const std::string master = absl::StrCat("localhost:", port_.number());
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    OnThreads(4, [&](int rank) { EXPECT_OK(Group::Join(rank, 4, master, Patient())); });
  }
}

TEST_F(JoinTest, TwoOfOneRankFailAll) {
  ExpectAllFail({{0, 3}, {1, 3}, {1, 3}}, {"two processes are rank 1"});
}

TEST_F(JoinTest, DifferingSizesFailAll) {
  ExpectAllFail({{0, 2}, {2, 3}}, {"rank 2 (", "has 3 ranks", "rank 0 that it has 2"});
}

TEST_F(JoinTest, DifferingTransportsFailAll) {
  ExpectAllFail({{0, 2}, {1, 2, Patient({"shm"})}}, {"allows only shm", "every transport"});
}

TEST_F(JoinTest, AnUnknownTransportFailsAll) {
  const GroupOptions options = Patient({"pigeon"});
  ExpectAllFail({{0, 3, options}, {1, 3, options}, {2, 3, options}}, {"pigeon"});
}

TEST_F(JoinTest, TheRanksThatNeverCameAreNamed) {
  GroupOptions hasty = Patient();
  hasty.connect_timeout = absl::Seconds(3);
  ExpectAllFail({{0, 4}, {2, 4, hasty}}, {"ranks 1, 3 of 4 did not join"});
  hasty.connect_timeout = absl::Milliseconds(300);
  ExpectAllFail({{0, 2, hasty}}, {"rank 1 of 2 did not join", master_});
  ExpectAllFail({{1, 2, hasty}}, {"cannot reach rank 0 (", master_});
}

TEST_F(JoinTest, LateDuplicatesAreRefusedAndTheGroupGoesOn) {
  OnThreads(2, [&](int rank) {
    ASSERT_OK_AND_ASSIGN(const Group group, Group::Join(rank, 2, master_, Patient()));
    EXPECT_FAILS(Group::Join(rank, 2, master_, Patient()),
                 rank == 0 ? "only one process may be rank 0" : "two processes are rank 1");
    EXPECT_OK(group.Barrier().Await());
  });
}

TEST_F(JoinTest, JoiningCanBeInterrupted) {
  const Interruption interruption;
  for (const int rank : {0, 1}) {
    EXPECT_TRUE(absl::IsCancelled(Group::Join(rank, 2, master_, Patient()).status()));
  }
}

TEST_F(JoinTest, RefusesBadArguments) {
  EXPECT_FAILS(Group::Join(2, 2, master_), "no rank 2 in a group of 2");
  EXPECT_FAILS(Group::Join(0, 2, "127.0.0.1"), "not an address");
  EXPECT_FAILS(Group::Join(0, 2, "127.0.0.1:0"), "a port other than 0");
  // A Group of one opens no socket, whatever becomes of the check.
  EXPECT_FAILS(Group::Join(0, 1, "192.0.2.1:7070"), "not a loopback address", "insecure");
  EXPECT_OK(Group::Join(0, 1, "192.0.2.1:7070", {.insecure = true}));
}

// Changing the environment is safe only in a process with no other threads.
TEST(FromEnvDeathTest, NamesTheVariableThatIsMissingOrWrong) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto join_with = [](const char* name, const char* value) {
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "1", 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", "7070", 1);
    value != nullptr ? setenv(name, value, 1) : unsetenv(name);
    const absl::Status status = Group::FromEnv().status();
    std::fputs(status.ToString().c_str(), stderr);
    std::_Exit(status.raw_code());
  };
  const ::testing::ExitedWithCode refused(static_cast<int>(absl::StatusCode::kInvalidArgument));
  EXPECT_EXIT(join_with("RANK", nullptr), refused, "RANK is not set.*weft launch");
  EXPECT_EXIT(join_with("RANK", "1"), refused, "RANK is \"1\".*from 0 to 0");
  EXPECT_EXIT(join_with("WORLD_SIZE", "two"), refused, "WORLD_SIZE is \"two\"");
  EXPECT_EXIT(join_with("MASTER_ADDR", ""), refused, "MASTER_ADDR is not set");
  EXPECT_EXIT(join_with("MASTER_ADDR", "localhost:1"), refused, "belongs in MASTER_PORT");
  EXPECT_EXIT(join_with("MASTER_PORT", "65536"), refused, "MASTER_PORT is \"65536\"");
  EXPECT_EXIT(join_with("MASTER_ADDR", "::1"), ::testing::ExitedWithCode(0), "OK");
}

// Each registers a handler of its own first, so that it runs after the library's.
TEST(ExitDeathTest, AForkedChildLeavesItsParentInTheGroup) {
  static bool is_child = false;
  std::atexit([] {
    if (is_child) std::_Exit(0);
  });
  ASSERT_OK_AND_ASSIGN(std::vector<Group> g, Group::Local(2, Patient({"shm"})));
  ASSERT_OK_AND_ASSIGN(const Group first, g[0].Subgroup({0, 1}));
  ASSERT_OK_AND_ASSIGN(const Group second, g[1].Subgroup({0, 1}));
  const auto child = [&] {
    is_child = true;
    first.Close();
    g[0].Close();
    std::exit(1);
  };
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(0), "");
  EXPECT_OK(Get(AllOf({first.Barrier(), second.Barrier()})));
}

TEST(ExitDeathTest, ExitClosesAGroupWhoseLastHandleACallbackDropped) {
  const auto program = [] {
    static const Future<Tensor>* pending = nullptr;
    std::atexit([] {
      const bool closed = pending->is_ready() && absl::IsCancelled(pending->Await().status());
      std::_Exit(closed ? 0 : 2);
    });
    std::vector<Group> g = Group::Local(2, Patient()).value();
    const Future<Tensor> never = g[0].RecvAsync(1, "never");
    pending = &never;
    g[0].RecvAsync(1).OnReady([last = g[0]](const absl::StatusOr<Tensor>&) {});
    g.erase(g.begin());
    g[0].Send(Pattern(8, 1), 0).IgnoreError();
    std::exit(1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace weft::testing
