// Loans, and members that leave, over each transport that COMM_TEST_TRANSPORTS names.

#include <gtest/gtest.h>

#include <cstring>

#include "core/comm/test_cluster.h"

namespace weft::comm {
namespace {

constexpr int kLast = 2;
constexpr int kWindow = 4;
constexpr int64_t kLarge = 200'000;

class LeaveTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    GroupOptions options = cluster_.Options({GetParam()});
    options.window = kWindow;
    options.names = {"rank 0", "rank 1", "rank 2"};
    options.may_leave = true;
    ASSERT_OK_AND_ASSIGN(m, cluster_.Form(options));
  }

  Future<> Lend(int from, int to, Key key, Tensor tensor) {
    Promise<> promise;
    Future<> future = promise.future();
    m[from]->group().Lend(to, key, std::move(tensor), std::move(promise));
    return future;
  }

  TestCluster cluster_{2, {.bootstrap = GetParam() == "grpc" ? "grpc" : "inproc"}};
  Members m;
};

TEST_P(LeaveTest, ALoanEndsOnlyWhenItsTensorHasBeenRead) {
  Tensor tensor = Pattern(kLarge, 1);
  const Future<> loan = Lend(0, 1, {1, 1}, tensor);
  m[0]->Send(1, {1, 2}, Pattern(kLarge, 2));
  ASSERT_OK(Get(m[1]->Recv(0, {1, 2})));
  EXPECT_FALSE(loan.is_ready());

  const Future<Tensor> received = m[1]->Recv(0, {1, 1});
  ASSERT_OK(Get(loan));
  std::memset(tensor.mutable_data(), 0, kLarge);
  EXPECT_TRUE(IsPattern(Get(received), kLarge, 1));
}

TEST_P(LeaveTest, WithdrawnLoansFreeTheirKeysWhetherOrNotTheyHadCredit) {
  ASSERT_OK(Get(m[0]->Connect(1)));
  std::vector<Future<>> loans;
  for (uint64_t id = 0; id < 2 * kWindow; ++id)
    loans.push_back(Lend(0, 1, {1, id}, Pattern(kLarge, 0)));
  for (uint64_t id = 0; id < loans.size(); ++id) m[0]->group().Withdraw(1, {1, id});
  for (uint64_t id = 0; id < loans.size(); ++id) {
    ASSERT_EQ(Get(loans[id]), Withdrawn());
    m[0]->Send(1, {1, id}, Pattern(kLarge, id + 1));
    EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, id})), kLarge, id + 1));
  }
}

TEST_P(LeaveTest, WithdrawingIsTooLateOnceTheReceiveWaits) {
  ASSERT_OK(Get(m[0]->Connect(1)));
  const Future<Tensor> received = m[1]->Recv(0, {1, 1});
  const Future<> loan = Lend(0, 1, {1, 1}, Pattern(kLarge, 1));
  m[0]->group().Withdraw(1, {1, 1});
  EXPECT_OK(Get(loan));
  EXPECT_TRUE(IsPattern(Get(received), kLarge, 1));
}

TEST_P(LeaveTest, TheGroupsEndEndsItsLoans) {
  ASSERT_OK(Get(m[0]->Connect(1)));
  const Future<> loan = Lend(0, 1, {1, 1}, Pattern(kLarge, 1));
  cluster_.host(kLast).reset();
  EXPECT_FAILS(Get(loan), "rank 2 shut down");
}

TEST_P(LeaveTest, ACancelledReceiveMayBePostedAgain) {
  const Future<Tensor> first = m[1]->Recv(0, {1, 1});
  EXPECT_TRUE(m[1]->group().CancelRecv(0, {1, 1}, absl::CancelledError("never mind")));
  EXPECT_FAILS(Get(first), "never mind");
  m[0]->Send(1, {1, 1}, Pattern(kLarge, 1));
  EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, 1})), kLarge, 1));
  EXPECT_FALSE(m[1]->group().CancelRecv(0, {1, 1}, absl::CancelledError()));
}

TEST_P(LeaveTest, WhatAMemberSentOutlivesItsHost) {
  const auto size = [](uint64_t id) { return id % 2 == 0 ? kLarge : 10; };
  for (uint64_t id = 0; id < 5 * kWindow; ++id) m[0]->Send(1, {1, id}, Pattern(size(id), id));
  m[0]->group().Leave();
  EXPECT_FAILS(m[0]->AwaitEnd(), "rank 0 closed the group");
  cluster_.host(0).reset();

  for (uint64_t id = 2; id < 5 * kWindow; ++id) {
    EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, id})), size(id), id));
  }
  const Tensor destination = Pattern(kLarge, 99);
  ASSERT_OK(Get(m[1]->Recv(0, {1, 0}, {.destination = destination})));
  EXPECT_TRUE(IsPattern(destination, kLarge, 0));
  EXPECT_FAILS(Get(m[1]->Recv(0, {1, 1}, {.destination = destination, .name = "the bias"})),
               "cannot receive the bias from rank 0", "uint8 [10]");
  EXPECT_FAILS(Get(m[1]->Recv(0, {1, 2})), "rank 0 left the group");
}

TEST_P(LeaveTest, OnlyWhatNeedsTheMemberFailsEvenIfItFormedTheGroup) {
  const Future<Tensor> own = m[kLast]->Recv(0, {1, 1});
  const Future<Tensor> from_it = m[0]->Recv(kLast, {1, 1});
  const Future<Tensor> from_other = m[0]->Recv(1, {1, 1});
  std::vector<Future<>> loans;
  for (uint64_t id = 0; id < 2 * kWindow; ++id)
    loans.push_back(Lend(1, kLast, {2, id}, Pattern(kLarge, 0)));
  m[kLast]->group().Leave();

  EXPECT_FAILS(Get(own), "rank 2 closed the group");
  EXPECT_FAILS(Get(from_it), "rank 2 left the group");
  for (const Future<>& loan : loans) EXPECT_FAILS(Get(loan), "rank 2 left the group");
  EXPECT_FAILS(m[kLast]->AwaitEnd(), "closed");
  cluster_.host(kLast).reset();

  EXPECT_FAILS(Get(m[0]->Send(kLast, {1, 2}, Pattern(1, 0))), "rank 2 left the group");
  m[1]->Send(0, {1, 1}, Pattern(kLarge, 1));
  EXPECT_TRUE(IsPattern(Get(from_other), kLarge, 1));
  EXPECT_OK(m[0]->group().status());

  // The two that are left still notice a loss.
  cluster_.host(1).reset();
  EXPECT_FAILS(m[0]->AwaitEnd(), "rank 1");
}

TEST_P(LeaveTest, AllMayLeaveAtOnceWithSendsThatNobodyTakes) {
  for (int from = 0; from <= kLast; ++from) {
    for (uint64_t id = 0; id < 3 * kWindow; ++id)
      m[from]->Send((from + 1) % 3, {1, id}, Pattern(kLarge, id));
  }
  for (const auto& member : m) member->group().Leave();
  for (int rank = 0; rank <= kLast; ++rank) {
    EXPECT_FAILS(m[rank]->AwaitEnd(), absl::StrCat("rank ", rank, " closed the group"));
  }
}

INSTANTIATE_TEST_SUITE_P(, LeaveTest, ::testing::ValuesIn(TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace weft::comm
