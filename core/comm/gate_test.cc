// The Gate and the Lobby, on their own.

#include "core/comm/gate.h"

#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "core/base/testing.h"
#include "core/comm/lobby.h"

namespace weft::comm {
namespace {

constexpr std::string_view kToken = "the token of the test";
constexpr std::string_view kNone;

Gate::Step Tell(Gate& gate, std::string_view message) {
  return gate.Hear(static_cast<Control>(message[0]), message.substr(1));
}

// Two Gates that have said all they have to say.
struct Meeting {
  Meeting(std::string_view callers_token, std::string_view listeners_token)
      : caller(callers_token), listener(listeners_token) {
    for (std::string message = caller.Knock(); !message.empty();) {
      messages.push_back(message);
      const bool to_listener = messages.size() % 2 == 1;
      const Gate::Step step = Tell(to_listener ? listener : caller, message);
      (to_listener ? listeners_status : callers_status) = step.status;
      message = step.reply;
    }
  }

  Gate caller;
  Gate listener;
  absl::Status callers_status;
  absl::Status listeners_status;
  std::vector<std::string> messages;
};

TEST(GateTest, EqualTokensOrNoneOpenItWithANewSecretEachTime) {
  std::set<std::string> secrets;
  for (const std::string_view token : {kToken, kToken, kNone, kNone}) {
    const Meeting meeting(token, token);
    ASSERT_TRUE(meeting.caller.is_open() && meeting.listener.is_open());
    EXPECT_EQ(meeting.caller.secret(), meeting.listener.secret());
    EXPECT_EQ(meeting.caller.secret().size(), 32);
    EXPECT_TRUE(secrets.insert(meeting.caller.secret()).second);
  }
}

TEST(GateTest, BothEndsLearnWhyTokensDoNotMatchAndTheListenerProvesNothing) {
  const std::string_view cases[][3] = {{"", kToken, "needs a token"},
                                       {kToken, "", "has no token"},
                                       {"the token of another test", kToken, "token differs"}};
  for (const auto& [callers, listeners, reason] : cases) {
    const Meeting meeting(callers, listeners);
    EXPECT_FALSE(meeting.caller.is_open() || meeting.listener.is_open());
    EXPECT_FAILS(meeting.callers_status, reason);
    EXPECT_TRUE(absl::IsUnauthenticated(meeting.callers_status));
    EXPECT_EQ(meeting.callers_status, meeting.listeners_status);
    for (size_t i = 1; i < meeting.messages.size(); i += 2) {
      EXPECT_NE(static_cast<Control>(meeting.messages[i][0]), Control::kProof);
    }
  }
}

TEST(GateTest, AReplayFoolsNeitherEnd) {
  const Meeting earlier(kToken, kToken);
  ASSERT_EQ(earlier.messages.size(), 4);

  Gate listener(kToken);
  ASSERT_OK(Tell(listener, earlier.messages[0]).status);
  EXPECT_FAILS(Tell(listener, earlier.messages[2]).status, "token differs");

  Gate caller(kToken);
  caller.Knock();
  ASSERT_OK(Tell(caller, earlier.messages[1]).status);
  EXPECT_FAILS(Tell(caller, earlier.messages[3]).status, "impostor");
}

TEST(GateTest, ACallersOwnProofIsNoAnswerToIt) {
  Gate caller(kToken);
  Gate listener(kToken);
  const std::string proof = Tell(caller, Tell(listener, caller.Knock()).reply).reply;
  EXPECT_FAILS(Tell(caller, proof).status, "impostor");
  // There is no second try, even with the right proof.
  const Gate::Step right = Tell(listener, proof);
  ASSERT_OK(right.status);
  EXPECT_FALSE(Tell(caller, right.reply).status.ok());
  EXPECT_FALSE(caller.is_open());
}

TEST(GateTest, NoMessageMayBeAlteredCutOrSkipped) {
  // Whether the Gate that hears message `target` ever opens.
  const auto opens = [](int target, const auto& edit) {
    Gate gates[2] = {Gate(kToken), Gate(kToken)};  // The listener, and the caller.
    std::string message = gates[1].Knock();
    for (int i = 0; !message.empty(); ++i) {
      if (i == target) edit(message);
      const Gate::Step step = Tell(gates[i % 2], message);
      if (!step.status.ok()) break;
      message = step.reply;
    }
    return gates[target % 2].is_open();
  };
  const Meeting sample(kToken, kToken);
  for (int target = 0; target < 4; ++target) {
    EXPECT_TRUE(opens(target, [](std::string&) {}));
    EXPECT_FALSE(opens(target, [](std::string& message) { message += 'x'; }));
    EXPECT_FALSE(opens(target, [](std::string& message) { message = Encode(Hello{}); }));
    for (size_t at = 0; at < sample.messages[target].size(); ++at) {
      SCOPED_TRACE(absl::StrCat("message ", target, ", byte ", at));
      EXPECT_FALSE(opens(target, [at](std::string& message) { message[at] ^= 1; }));
      if (at > 0) {
        EXPECT_FALSE(opens(target, [at](std::string& message) { message.resize(at); }));
      }
    }
  }
}

TEST(GateTest, TheFirstReleaseIsToldThatItsVersionDiffers) {
  Gate listener(kToken);
  const Gate::Step step = Tell(listener, std::string("\1weft\3\0\0\0and so on", 18));
  EXPECT_FAILS(step.status, "protocol version", "the caller 3");
  EXPECT_EQ(step.reply[0], 2);
  EXPECT_EQ(DecodeStatus(step.reply.substr(1)), step.status);
}

TEST(LobbyTest, TheMachineWithTheMostCallersLosesItsOldest) {
  Lobby lobby(3);
  EXPECT_EQ(lobby.Enter(1, "patient:1"), std::nullopt);
  EXPECT_EQ(lobby.Enter(2, "busy:1"), std::nullopt);
  EXPECT_EQ(lobby.Enter(3, "busy:2"), std::nullopt);
  for (uint64_t caller = 4; caller < 100; ++caller) {
    ASSERT_EQ(lobby.Enter(caller, absl::StrCat("busy:", caller)), caller - 2);
  }
  lobby.Leave(98);
  lobby.Leave(98);
  EXPECT_EQ(lobby.Enter(100, "another:1"), std::nullopt);
  EXPECT_EQ(lobby.Enter(101, "a fourth:1"), 1);
}

TEST(LobbyTest, RefusalsAreLoggedAtABoundedRateAndAllAreCounted) {
  Lobby lobby(1);
  lobby.Enter(1, "somewhere:7");
  const absl::Status reason = absl::UnauthenticatedError("no token");
  EXPECT_EQ(lobby.NoteRefusal(1, reason, absl::Seconds(0)),
            "refused a caller at somewhere:7: no token");
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(lobby.NoteRefusal(1, reason, absl::Milliseconds(i)), "");
  EXPECT_EQ(lobby.NoteRefusal(1, reason, absl::Minutes(1)),
            "refused a caller at somewhere:7 (and 1000 more since the last report): no token");
}

}  // namespace
}  // namespace weft::comm
