#include "core/session/diagnosis/explain.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace weft::internal {
namespace {

using enum Activity::Wait::Need;
using enum Activity::State;

constexpr int kClient = 1000;

std::string Explain(const Activities& members, const std::vector<int>& late) {
  const auto describe = [](int rank) {
    return rank == kClient ? "the client" : absl::StrCat("rank ", rank, " (host", rank, ")");
  };
  return ExplainDelay(members, late, {"rank", describe});
}

Activity Waiting(int peer, Activity::Wait::Need need, std::string what) {
  return {.waits = {{peer, {need, std::move(what)}}}};
}

TEST(ExplainDelay, BlamesTheRankThatNeverArrived) {
  Activities members;
  for (int rank = 0; rank < 32; ++rank) members[rank] = Waiting(2, kCall, "all_reduce");
  members[2] = {};
  EXPECT_EQ(Explain(members, {0}),
            "rank 2 (host2) never called all_reduce. Meanwhile ranks 0, 1, 3-31 are waiting for "
            "rank 2 to call all_reduce");
}

TEST(ExplainDelay, FollowsAChainToItsEndAndSparesBystanders) {
  const Activities members = {{0, Waiting(1, kSend, "\"a\"")},
                              {1, Waiting(2, kReceive, "a tensor")},
                              {2, {}},
                              {3, {}},
                              {4, {.state = kSilent}}};
  EXPECT_EQ(Explain(members, {0}),
            "rank 2 (host2) never received a tensor. Meanwhile rank 0 is waiting for \"a\" from "
            "rank 1; rank 1 is waiting for rank 2 to receive a tensor; rank 3 is not waiting for "
            "anything; rank 4 is not answering");
}

TEST(ExplainDelay, BlamesTheKernelThatOthersWaitFor) {
  Activities members = {{0, {.state = kFinished}},
                        {1, Waiting(2, kSend, "\"gradient\"")},
                        {2, Waiting(1, kSend, "\"h\"")},
                        {3, {.doing = "running b"}}};
  members[1].doing = "running a";  // Its receive is posted, but it is not held up by that.
  EXPECT_EQ(Explain(members, {1, 2, 3}),
            "rank 1 (host1) is running a. Meanwhile rank 0 is finished; rank 2 is waiting for "
            "\"h\" from rank 1; rank 3 is running b");
  EXPECT_EQ(Explain({{3, members[3]}}, {3}), "rank 3 (host3) is running b");
}

TEST(ExplainDelay, SilenceOutranksWorkAndCycles) {
  Activities members = {{0, Waiting(1, kSend, "\"a\"")},
                        {1, Waiting(0, kSend, "\"b\"")},
                        {2, {.state = kSilent}},
                        {3, {.state = kSilent}},
                        {4, {.doing = "running a"}}};
  for (const int peer : {2, 3, 4}) members[1].waits[peer] = {kCall, "barrier"};
  EXPECT_EQ(Explain(members, {0}),
            "ranks 2, 3 are not answering. Meanwhile rank 0 is waiting for \"a\" from rank 1; rank "
            "1 is waiting for \"b\" from rank 0 and for ranks 2-4 to call barrier; rank 4 is "
            "running a");
}

TEST(ExplainDelay, FindsACycleThatTheLateRankOnlyLeadsTo) {
  const Activities members = {{0, Waiting(1, kCall, "barrier")},
                              {1, Waiting(2, kSend, "\"a\"")},
                              {2, Waiting(1, kSend, "\"b\"")}};
  EXPECT_EQ(Explain(members, {0}),
            "rank 1 waits for rank 2, which waits for rank 1. In detail, rank 0 is waiting for "
            "rank 1 to call barrier; rank 1 is waiting for \"a\" from rank 2; rank 2 is waiting "
            "for \"b\" from rank 1");
}

TEST(ExplainDelay, ShortensALongCycle) {
  Activities members;
  for (int rank = 0; rank < 32; ++rank) members[rank] = Waiting((rank + 1) % 32, kSend, "\"x\"");
  const std::string text = Explain(members, {0});
  EXPECT_TRUE(
      text.starts_with("rank 0 waits for rank 1, which waits for rank 2, which waits for "
                       "rank 3, which waits for a chain of 28 more, which waits for rank "
                       "0. In detail, "))
      << text;
  EXPECT_TRUE(text.ends_with("from rank 5; and so on for 27 more")) << text;
}

TEST(ExplainDelay, BlamesNobodyForATensorOnItsWay) {
  const Activities members = {{0, {.state = kFinished}},
                              {1, Waiting(0, kSend, "\"h\"")},
                              {2, Waiting(kClient, kSend, "\"x\"")}};
  EXPECT_EQ(Explain(members, {1, 2}),
            "rank 0 is finished; rank 1 is waiting for \"h\" from rank 0; rank 2 is waiting for "
            "\"x\" from the client");
  EXPECT_EQ(Explain({}, {}), "");
}

TEST(ExplainDelay, StaysOneShortLineWhateverMembersSay) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int round = 0; round < 100; ++round) {
    const int size = 1 + below(round % 10 == 0 ? 512 : 32);
    const auto text = [&] { return absl::StrCat("\x1b[2J\n$0", below(size)); };
    Activities members;
    for (int rank = 0; rank < size; ++rank) {
      Activity said{.doing = below(8) == 0 ? text() : ""};
      for (int i = below(6); i > 0; --i) {
        said.waits[below(size + 1)] = {static_cast<Activity::Wait::Need>(below(4)), text()};
      }
      members[rank] = Activity::Decode(said.Encode()).value();
    }
    const std::string line = Explain(members, {below(size)});
    EXPECT_LT(line.size(), 1000) << line;
    EXPECT_TRUE(std::ranges::none_of(line, absl::ascii_iscntrl)) << line;
  }
}

TEST(Activity, SurvivesItsTripAndRefusesWhatIsMalformed) {
  const Activity sent{.doing = "running a b", .waits = {{7, {kContinue, "all to all"}}}};
  const Activity received = Activity::Decode(sent.Encode()).value();
  EXPECT_EQ(received.doing, sent.doing);
  EXPECT_EQ(received.waits.at(7).need, kContinue);
  EXPECT_EQ(received.waits.at(7).what, "all to all");
  EXPECT_EQ(Activity::Decode("").value().doing, "");
  EXPECT_EQ(Activity::Decode("a\rb").value().doing, "a\\rb");
  for (const char* message : {"\n", "\n1 0", "\n-1 0 x", "\n1 4 x", "\n1 -1 x", "\nx 0 x"}) {
    EXPECT_FALSE(Activity::Decode(message)) << message;
  }
  EXPECT_FALSE(Activity::Decode(std::string(size_t{2} << 20, 'a')));
}

TEST(Activity, NamesAreEscapedAndCutBetweenCharacters) {
  EXPECT_EQ(Quoted("a\"b\n\x1b"), R"("a\"b\n\033")");
  const std::string start(99, 'a');
  EXPECT_EQ(Quoted(start + "\u00e9"), "\"" + start + "...\"");
  EXPECT_EQ(Quoted("\u00e9"), "\"\u00e9\"");
  EXPECT_EQ(Printable(std::string(1000, 'a')), std::string(200, 'a') + "...");
}

}  // namespace
}  // namespace weft::internal
