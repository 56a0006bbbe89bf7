#include "plugins/nccl/sequencer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

const Status kCancelled(Code::kCancelled, "cancelled");

class SequencerTest : public ::testing::Test {
 protected:
  void Say(int from, const auto& message) { ASSERT_TRUE(sequencer_.On(from, message).ok()); }

  void Record(int rank, const Message& message) {
    std::string& text = told_[rank].emplace_back();
    if (const auto* order = std::get_if<CollectiveOrder>(&message)) {
      text = absl::StrCat("#", order->number, " collective ", order->id);
    } else if (const auto* refusal = std::get_if<CollectiveRefused>(&message)) {
      text = absl::StrCat("refused ", refusal->id, ": ", refusal->cause.message());
    } else {
      text = absl::StrCat("#", std::get<TransferOrder>(message).number);
      for (const auto& [from, to, id] : std::get<TransferOrder>(message).transfers) {
        absl::StrAppend(&text, " ", from, ">", to, ":", id);
      }
    }
  }

  std::array<std::vector<std::string>, 3> told_;
  Sequencer sequencer_{3, [this](int rank, const Message& message) { Record(rank, message); }};
};

TEST_F(SequencerTest, GroupsTransfersAlikeForBothEnds) {
  Say(2, TransferReady{1, 7});
  Say(1, TransferReady{2, 7});
  sequencer_.Flush();
  sequencer_.Flush();
  Say(0, TransferReady{1, 9});
  Say(2, TransferReady{0, 8});
  sequencer_.Flush();
  EXPECT_THAT(told_[0], ElementsAre("#4 0>1:9 2>0:8"));
  EXPECT_THAT(told_[1], ElementsAre("#3 2>1:7 1>2:7", "#4 0>1:9"));
  EXPECT_THAT(told_[2], ElementsAre("#3 2>1:7 1>2:7", "#4 2>0:8"));
}

TEST_F(SequencerTest, BoundsAGroup) {
  for (size_t id = 0; id <= Sequencer::kMaxTransfersInGroup; ++id) Say(0, TransferReady{1, id});
  sequencer_.Flush();
  EXPECT_THAT(told_[1], ElementsAre(::testing::StartsWith("#3 0>1:0 "), "#4 0>1:64"));
}

TEST_F(SequencerTest, NumbersCollectivesAsTheirLastRankBecomesReady) {
  for (const int rank : {0, 1}) Say(rank, CollectiveReady{10, "x"});
  for (const int rank : {2, 1, 0}) Say(rank, CollectiveReady{11, "y"});
  Say(2, CollectiveReady{10, "x"});
  for (const auto& told : told_) {
    EXPECT_THAT(told, ElementsAre("#3 collective 11", "#4 collective 10"));
  }
}

TEST_F(SequencerTest, FailsAWithdrawnCollectiveOnRanksThatBeginItLater) {
  Say(0, CollectiveReady{1, "x"});
  Say(0, CollectiveWithdrawn{1, kCancelled});
  EXPECT_THAT(told_[0], ElementsAre("refused 1: cancelled"));
  Say(1, CollectiveReady{1, "x"});
  Say(2, CollectiveReady{1, "x"});
  for (const auto& told : told_) EXPECT_THAT(told, ElementsAre("refused 1: cancelled"));
}

TEST_F(SequencerTest, IgnoresAWithdrawalThatComesAfterTheNumber) {
  for (const int rank : {0, 1, 2}) Say(rank, CollectiveReady{1, "x"});
  Say(1, CollectiveWithdrawn{1, kCancelled});
  for (const auto& told : told_) EXPECT_THAT(told, ElementsAre("#3 collective 1"));
}

TEST_F(SequencerTest, DoesNotAnswerARankThatDeclined) {
  Say(0, CollectiveReady{1, "x"});
  Say(1, CollectiveDeclined{1, kCancelled});
  EXPECT_THAT(told_[0], ElementsAre("refused 1: cancelled"));
  EXPECT_THAT(told_[1], IsEmpty());
}

TEST_F(SequencerTest, ShowsBothSidesOfADisagreement) {
  Say(2, CollectiveReady{1, "x"});
  Say(0, CollectiveReady{1, "y"});
  Say(1, CollectiveReady{1, "x"});
  for (const auto& told : told_) {
    EXPECT_THAT(told, ElementsAre("refused 1: rank 2 began x, but rank 0 began y"));
  }
}

TEST_F(SequencerTest, RejectsWhatNoRankCouldSay) {
  for (const int to : {-1, 1, 3}) EXPECT_FALSE(sequencer_.On(1, TransferReady{to, 1}).ok());
  Say(1, CollectiveReady{1, "x"});
  EXPECT_FALSE(sequencer_.On(1, CollectiveReady{1, "x"}).ok());
  EXPECT_FALSE(sequencer_.On(2, CollectiveWithdrawn{1, kCancelled}).ok());
}

std::vector<Message> Samples() {
  return {Hello{1},
          Vote{1, 2, "gpu"},
          UniqueId{std::string(128, 'i')},
          Want{3, 4},
          WantRefused{5, kCancelled},
          TransferReady{6, 7},
          TransferOrder{8, {{1, 2, 3}, {4, 5, 6}}},
          CollectiveReady{9, "x"},
          CollectiveDeclined{10, kCancelled},
          CollectiveWithdrawn{11, kCancelled},
          CollectiveOrder{12, 13},
          CollectiveRefused{14, kCancelled},
          Finished{15},
          End{kCancelled, 1, 16}};
}

TEST(Protocol, ReadsEachMessageWholeOrNotAtAll) {
  ASSERT_EQ(Samples().size(), std::variant_size_v<Message>);
  for (const Message& message : Samples()) {
    const std::string bytes = Encode({42, message});
    const std::optional<Envelope> read = Decode(bytes);
    ASSERT_TRUE(read);
    EXPECT_EQ(read->message.index(), message.index());
    EXPECT_EQ(Encode(*read), bytes);
    EXPECT_FALSE(Decode(bytes + '\0'));
    for (size_t size = 0; size < bytes.size(); ++size) EXPECT_FALSE(Decode(bytes.substr(0, size)));
  }
}

TEST(Protocol, RefusesAFailureThatClaimsSuccess) {
  EXPECT_FALSE(Decode(Encode({1, WantRefused{1, Status()}})));
}

TEST(Protocol, AcceptsOnlyWhatItCouldHaveWritten) {
  std::mt19937 random(1);
  const std::vector<Message> samples = Samples();
  int accepted = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes = Encode({1, samples[i % samples.size()]});
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (const std::optional<Envelope> read = Decode(bytes)) {
      ASSERT_EQ(Encode(*read), bytes);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace weft::plugin::nccl
