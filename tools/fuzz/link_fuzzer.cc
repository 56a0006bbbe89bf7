// One end of a pair of hosts: its flow control, under a peer that sends any frames, and its control
// channel's decoders. An input is a script, in which the peer's messages and our own calls take
// turns.

#include <algorithm>
#include <variant>

#include "absl/log/check.h"
#include "core/base/status.h"
#include "core/comm/backlog.h"
#include "core/comm/control.h"
#include "core/comm/gate.h"
#include "core/comm/inbox.h"
#include "core/comm/outbox.h"
#include "core/comm/parting.h"
#include "tools/fuzz/fuzzer.h"

namespace weft::comm {
namespace {

using fuzz::Choices;

enum Action : char { kHearFrames, kHearControl, kRecv, kSend, kAbort, kLeave, kRewind, kActions };

constexpr int kWindow = 3;
constexpr std::string_view kToken = "a token that no input knows";

// Joins the parts as a Channel does, and checks that each send and receive ends once.
class End {
 public:
  End() { CHECK_OK(On(CreditFrame{kWindow})); }

  ~End() {
    Drop({});
    CHECK_EQ(unfinished_, 0);
    CHECK_EQ(outbox_.UnpinAll().size(), pins_);
  }

  // An error ends the connection.
  absl::Status Do(Choices& script) {
    const auto key = [&] { return Key{.step = 1U * script.Below(4), .id = 1U * script.Below(4)}; };
    switch (script.Below(kActions)) {
      case kHearFrames:
        WEFT_RETURN_IF_ERROR(HearFrames(script.Bytes()));
        break;
      case kHearControl:
        return HearControl(script.Bytes());
      case kRecv:
        Recv(key());
        break;
      case kSend:
        Send(key());
        break;
      case kAbort: {
        const uint64_t step = key().step;
        ended_.Abort(step, absl::AbortedError(""));
        Drop({step, step});
        break;
      }
      case kLeave:
        parting_.Begin(frames_);
        break;
      default:
        WEFT_RETURN_IF_ERROR(backlog_.Rewind(script.Below(256)));
    }
    Flush();
    return absl::OkStatus();
  }

 private:
  void Recv(const Key& key) {
    if (inbox_.is_waiting(key) || !ended_.Check(key.step).ok()) return;
    ++unfinished_;
    if (const std::optional<Match> match = inbox_.Push({key})) Deliver(*match);
  }

  void Deliver(const Match& match) {
    const OfferHeader& header = match.offer.header;
    CHECK(header.key == match.receive.key);
    // A Channel copies an inline payload, after any head, into a tensor of this type and shape.
    CHECK_EQ(ByteSize(header.dtype, header.shape).value(), header.size);
    CHECK(header.id != 0 || match.offer.payload.size() == std::min(header.size, kMaxOfferPayload));
    inbox_.Release(header.id);
    inbox_.Consume(header);
    --unfinished_;
  }

  void Send(const Key& key) {
    if (outbox_.is_waiting(key) || !ended_.Check(key.step).ok()) return;
    ++unfinished_;
    if (const std::optional<Outgoing> send = outbox_.Push({key})) Launch(*send);
  }

  void Launch(const Outgoing& send) {
    outbox_.Pin(++last_id_, Tensor());
    outbox_.MarkOffered(last_id_);
    ++pins_;
    --unfinished_;
    frames_.Add(OfferFrame{{send.key, last_id_, send.wanted, DType::kUint8, {1}}, "options"});
  }

  void Drop(StepRange steps) {
    unfinished_ -= std::ssize(inbox_.Drop(steps)) + std::ssize(outbox_.Drop(steps));
  }

  // Whatever the peer has said, what we answer must be well formed.
  void Flush() {
    parting_.Advance(/*sent_all=*/true, /*read_all=*/true, frames_);
    inbox_.ReturnCredits();
    std::vector<std::string> batch;
    backlog_.Take(batch);
    for (const std::string& message : batch) {
      for (Reader reader(message); !reader.empty();) CHECK_OK(ReadFrame(reader));
    }
    backlog_.Keep(batch);
  }

  absl::Status HearFrames(std::string_view message) {
    backlog_.OnReceived(message.size());
    for (Reader reader(message); !reader.empty();) {
      WEFT_ASSIGN_OR_RETURN(const Frame frame, ReadFrame(reader));
      WEFT_RETURN_IF_ERROR(std::visit([this](const auto& each) { return On(each); }, frame));
    }
    return absl::OkStatus();
  }

  absl::Status On(const OfferFrame& frame) {
    const bool is_over = !ended_.Check(frame.header.key.step).ok();
    WEFT_ASSIGN_OR_RETURN(const std::optional<Match> match, inbox_.OnOffer(frame, is_over));
    if (match) Deliver(*match);
    return absl::OkStatus();
  }
  absl::Status On(CreditFrame frame) {
    std::vector<Outgoing> ready;
    WEFT_RETURN_IF_ERROR(outbox_.OnCredit(frame, ready));
    CHECK_LE(ready.size(), kWindow);
    for (const Outgoing& send : ready) Launch(send);
    return absl::OkStatus();
  }
  absl::Status On(WantFrame frame) {
    std::vector<Outgoing> ready;
    WEFT_RETURN_IF_ERROR(outbox_.OnWant(frame, ready));
    for (const Outgoing& send : ready) Launch(send);
    return absl::OkStatus();
  }
  absl::Status On(ReleaseFrame frame) {
    WEFT_RETURN_IF_ERROR(outbox_.OnRelease(frame));
    outbox_.Unpin(frame.id);
    --pins_;
    return absl::OkStatus();
  }
  absl::Status On(WithdrawFrame frame) {
    inbox_.OnWithdraw(frame);
    return absl::OkStatus();
  }
  absl::Status On(PostFrame) { return absl::OkStatus(); }
  absl::Status On(PartingFrame frame) { return parting_.OnFrame(frame); }
  absl::Status On(AckFrame frame) { return backlog_.OnAck(frame); }

  absl::Status HearControl(std::string_view message) {
    if (message.empty()) return InvalidArgument("it is empty");
    const auto type = static_cast<Control>(message[0]);
    const std::string_view body = message.substr(1);
    if (type == Control::kWelcome) return DecodeWelcome(body).status();
    if (type == Control::kFormed) return DecodeFormed(body).status();
    if (type == Control::kVerdict || type == Control::kGoodbye) return DecodeStatus(body);
    if (type == Control::kHello) {
      WEFT_ASSIGN_OR_RETURN(const Hello hello, DecodeHello(body));
      CHECK_OK(DecodeHello(Encode(hello).substr(1)));
      return hello.invitation ? CheckOptions(*hello.invitation).status() : absl::OkStatus();
    }
    const bool is_for_caller = type == Control::kChallenge || type == Control::kRefusal;
    if (is_for_caller && !std::exchange(has_knocked_, true)) caller_.Knock();
    Gate& gate = has_knocked_ ? caller_ : listener_;
    absl::Status status = gate.Hear(type, body).status;
    CHECK(!gate.is_open());
    return status;
  }

  FrameQueue frames_;
  Backlog backlog_{frames_};
  Inbox inbox_{kWindow, frames_};
  Outbox outbox_{kWindow};
  Parting parting_;
  EndedSteps ended_;
  Gate listener_{kToken};
  Gate caller_{kToken};
  bool has_knocked_ = false;
  plugin::TransferId last_id_ = 0;
  int64_t unfinished_ = 0;
  size_t pins_ = 0;
};

std::string Frames(const auto&... frames) {
  FrameQueue queue;
  (queue.Add(frames), ...);
  queue.AddPost("a message");
  std::vector<std::string> messages;
  queue.TakeAll(messages);
  return static_cast<char>(kHearFrames) + Choices::Counted(messages[0]);
}

std::string Message(std::string_view message) {
  return static_cast<char>(kHearControl) + Choices::Counted(message);
}

std::string Call(Action action, char step, char id) { return {action, step, id}; }

class LinkFuzzer final : public fuzz::Fuzzer {
 public:
  std::vector<std::string> Seeds() override {
    const auto pinned = [](Key key, plugin::TransferId id, bool wanted = false) {
      return OfferFrame{{key, id, wanted, DType::kFloat32, {2, 3}}, "options"};
    };
    const std::vector<TransportOffer> offers = {{"shm", "", "place", true}, {"gdr", "no card"}};
    const GroupOptions group = {.addresses = {"a", "b"}, .transports = {"shm"}};
    const std::string knock = Gate(kToken).Knock();
    return {
        Call(kRecv, 1, 1) + Frames(OfferFrame{{{1, 1}, 0, false, DType::kInt16, {2}}, "abcd"}),
        // A full window, a receive that goes round it, and the rest withdrawn or dropped.
        Frames(pinned({1, 0}, 1), pinned({1, 1}, 2), pinned({2, 0}, 3)) + Call(kRecv, 3, 3) +
            Frames(pinned({3, 3}, 4, true), WithdrawFrame{{2, 0}}) + Call(kAbort, 1, 0),
        Call(kSend, 1, 0) + Call(kSend, 1, 1) + Call(kSend, 1, 2) + Call(kSend, 1, 3) +
            Call(kSend, 2, 0) +
            Frames(WantFrame{{2, 0}}, CreditFrame{2}, ReleaseFrame{1}, AckFrame{1}) +
            std::string{kRewind, 2},
        std::string{kLeave} +
            Frames(PartingFrame{PartingStage::kBegun}, PartingFrame{PartingStage::kSentAll}),
        Message(knock),
        Message(Gate(kToken).Hear(Control::kKnock, knock.substr(1)).reply),
        Message(
            Encode(Hello{.group = "group", .from = 2, .invitation = group, .transports = offers})),
        Message(Encode(Welcome{7, offers})) + Message(EncodeFormed({7, 8})) +
            Message(Encode(Control::kVerdict, absl::OkStatus())),
    };
  }

  bool Run(std::string_view input) override {
    End end;
    for (Choices script(input); !script.empty();) {
      if (!end.Do(script).ok()) return false;
    }
    return true;
  }
};

[[maybe_unused]] const bool kIsRegistered = fuzz::Register<LinkFuzzer>("link");

}  // namespace
}  // namespace weft::comm
