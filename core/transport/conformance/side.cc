#include "core/transport/conformance/side.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/units.h"

namespace weft::conformance {
namespace {

// How soon a wait notices that the case is over.
constexpr std::chrono::milliseconds kSlice(20);
// The other side's own waits time out first, and it knows better what went wrong.
constexpr int kPatienceWithOtherSide = 10;
constexpr size_t kLongestAccount = 500;

}  // namespace

Ending Play(const Case& test, const Stage& stage) {
  Side side(stage);
  Ending ending;
  side.Guarded([&] { ending = side.Run(test); });
  return ending;
}

Ending Side::Run(const Case& test) {
  host_ = NewHost();
  if (const std::string_view lack = Lacks(test.needs); !lack.empty()) {
    DestroyHost();
    return {Ending::Kind::kSkipped, std::string(lack)};
  }
  has_teams_ = device() != nullptr && transport().collectives() != nullptr;
  address_ = subject().listen;
  if (transport().bootstrap() != nullptr) {
    const absl::StatusOr<std::string> bound = is_a() ? host_->Listen(address_) : std::string();
    Require(bound.ok(), "Listen failed: ", bound.status().message());
    const std::string theirs = Exchange(*bound);
    address_ = is_a() ? *bound : theirs;
  }
  Reconnect();

  test.run(*this);

  if (!alone_) Meet();
  DestroyHost();
  for (Buffer& buffer : buffers_) {
    Require(buffer.GuardsIntact(), "the guard bytes around a tensor of ", buffer.view().size,
            " bytes were overwritten");
  }
  if (!alone_) Meet();
  return {Ending::Kind::kFinished};
}

std::string_view Side::Lacks(int needs) const {
  plugin::Transport& t = transport();
  const struct {
    int need;
    bool is_met;
    std::string_view otherwise;
  } checks[] = {
      {Case::kLink, t.link() != nullptr, "the transport has no link"},
      {Case::kBootstrap, t.bootstrap() != nullptr, "the transport has no bootstrap"},
      {Case::kAllocator, t.allocator() != nullptr, "the transport has no allocator"},
      {Case::kAdoption, t.adoption() != nullptr, "the transport has no adoption"},
      {Case::kPolling, t.polling() != nullptr, "the transport has no polling"},
      {Case::kTeam, t.collectives() != nullptr, "the transport has no collectives"},
      {Case::kHostMemory, t.Moves(plugin::MemoryKind::kHost), "the transport moves no host memory"},
      {Case::kGpu, t.Moves(plugin::MemoryKind::kGpu), "the transport moves no GPU memory"},
      {Case::kGpu | Case::kTeam, device() != nullptr, "no device was given"},
      {Case::kProcesses, stage_.before_dying != nullptr, "the sides are threads of one process"},
  };
  for (const auto& check : checks) {
    if ((needs & check.need) != 0 && !check.is_met) return check.otherwise;
  }
  return {};
}

uint64_t Side::large() const { return std::min(subject().largest, 16 * kMiB); }

void Side::Guarded(absl::FunctionRef<void()> body) {
  try {
    body();
  } catch (const CutShort&) {
    // The referee of one side or the other knows why.
  } catch (const std::exception& error) {
    referee()->Fault(error.what());
  }
}

void Side::Fail(const std::string& fault) {
  // The transport's own account often names the cause.
  std::string account;
  if (host_ != nullptr) account = host_->failure(end_.peer).message();
  if (host_ != nullptr && account.empty()) account = host_->warnings().substr(0, kLongestAccount);
  absl::StripTrailingAsciiWhitespace(&account);
  if (absl::StrContains(fault, account)) {
    referee()->Fault(fault);
  } else {
    referee()->Fault(fault, " (the transport has reported: ", account, ")");
  }
  throw CutShort();
}

void Side::RequirePattern(Buffer& buffer, uint64_t seed, std::string_view fault) {
  if (const std::optional<uint64_t> at = buffer.FirstMismatch(seed)) {
    Fail(absl::StrCat(fault, ": byte ", *at, " of ", buffer.view().size, " is wrong"));
  }
}

bool Side::Retry(absl::Duration limit, absl::FunctionRef<bool()> attempt) {
  const absl::Time deadline = SteadyNow() + limit;
  while (true) {
    // Read before the attempt, which may be for the last thing that the other side sent.
    const bool is_over = referee()->has_faulted() || (channel_.other_has_ended() && !alone_);
    const bool is_late = SteadyNow() > deadline;
    if (attempt()) return true;
    if (is_over) throw CutShort();
    if (is_late) return false;
  }
}

absl::Status Side::Await(const Outcome& outcome) {
  if (!Retry(subject().timeout, [&] { return outcome.WaitFor(kSlice); })) {
    Fail(absl::StrCat("the `done` of ", outcome.call(), " did not fire within ",
                      absl::FormatDuration(subject().timeout)));
  }
  return outcome.Wait();
}

void Side::AwaitOk(const Outcome& outcome) {
  const absl::Status status = Await(outcome);
  Require(status.ok(), outcome.call(), " failed: ", status.message());
}

void Side::AwaitError(const Outcome& outcome, std::string_view when,
                      std::initializer_list<std::string_view> words) {
  const absl::Status status = Await(outcome);
  Require(!status.ok(), outcome.call(), " succeeded ", when);
  for (const std::string_view word : words) {
    Require(absl::StrContains(status.message(), word), "the error of ", outcome.call(), " ", when,
            " does not say \"", word, "\": ", status.message());
  }
}

void Side::Eventually(absl::FunctionRef<bool()> condition, std::string_view fault) {
  const bool held = Retry(subject().timeout, [&] {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return false;
  });
  Require(held, fault);
}

void Side::InParallel(int count, absl::FunctionRef<void(int)> body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([this, body, i] { Guarded([&] { body(i); }); });
  }
}

std::string Side::Receive(const std::string& topic) {
  std::optional<std::string> bytes;
  const bool came = Retry(kPatienceWithOtherSide * subject().timeout, [&] {
    bytes = channel_.Receive(topic, kSlice);
    return bytes.has_value();
  });
  Require(came, "the other side is stuck");
  return *std::move(bytes);
}

std::string Side::Exchange(std::string bytes) {
  Send("exchange", std::move(bytes));
  return Receive("exchange");
}

void Side::WhileAIsStopped(absl::FunctionRef<void()> body) {
  if (is_a()) {
    host_->Freeze(true);
    const absl::Cleanup thaw = [this] { host_->Freeze(false); };
    Send("stop", absl::StrCat(getpid()));
    // A thread that waits for this side can be freed only by giving up on it.
    const int factor = stage_.before_dying ? kPatienceWithOtherSide : 1;
    const bool resumed = Retry(factor * subject().timeout,
                               [this] { return channel_.Receive("resume", kSlice).has_value(); });
    return Require(resumed, "a call on side b blocks until side a answers");
  }
  const pid_t other = std::stoi(Receive("stop"));
  if (stage_.before_dying) kill(other, SIGSTOP);
  const absl::Cleanup resume = [&] {
    if (stage_.before_dying) kill(other, SIGCONT);
    Send("resume");
  };
  std::this_thread::sleep_for(kSettle);
  body();
}

void Side::KillB() {
  if (is_b()) {
    Receive("kill");
    stage_.before_dying();
    raise(SIGKILL);
  }
  alone_ = true;
  Send("kill");
  Require(Retry(kPatienceWithOtherSide * subject().timeout,
                [this] {
                  std::this_thread::sleep_for(std::chrono::milliseconds(1));
                  return channel_.other_has_ended();
                }),
          "the other side is stuck");
}

Buffer& Side::NewBuffer(size_t size, size_t offset, Device* device) {
  Buffer buffer(size, offset, device);
  const std::lock_guard lock(memory_mutex_);
  return buffers_.emplace_back(std::move(buffer));
}

void Side::Keep(std::shared_ptr<void> memory) {
  const std::lock_guard lock(memory_mutex_);
  kept_.push_back(std::move(memory));
}

Side::Pairing Side::Introduce() {
  const uint64_t number = NextNumber();
  // The sides number each other differently, as hosts do.
  Pairing pairing = {.end = {host_.get(), 10'000 + 2 * number + rank()},
                     .secret = absl::StrCat("the secret of pair ", number),
                     .topic = absl::StrCat("twin ", number)};
  channel_.Handle(pairing.topic, host_->MailboxFor(pairing.end.peer));
  pairing.endpoint = Exchange(transport().endpoint());
  return pairing;
}

Outcome Side::Connect(const Pairing& pairing) {
  const std::string_view dialled = is_b() ? address_ : std::string_view();
  return host_->Connect(
      {pairing.end.peer, pairing.endpoint, pairing.secret, dialled},
      [this, topic = pairing.topic](std::string message) { Send(topic, std::move(message)); });
}

void Side::Establish(const Pairing& pairing, const Outcome& connected) {
  end_ = pairing.end;
  AwaitOk(connected);
  Meet();
  if (!has_teams_) return;
  // A GPU need serve only one team at a time.
  LeaveTeam();
  Meet();
  team_ = end_.peer;
  plugin::TeamInfo team = {end_.peer, rank(), device()->info().index, {end_.peer, end_.peer}};
  team.peers[rank()] = 0;
  AwaitOk(host_->Join(team));
  Meet();
}

void Side::Reconnect() {
  const Pairing pairing = Introduce();
  Establish(pairing, Connect(pairing));
}

void Side::Disconnect(const End& end) {
  AwaitOk(end.Disconnect());
  if (team_ == end.peer) LeaveTeam();
}

// A team that has broken may say so.
void Side::LeaveTeam() {
  if (team_ != 0) Await(host_->Leave(std::exchange(team_, 0))).IgnoreError();
}

std::unique_ptr<TestHost> Side::NewHost() {
  auto host = TestHost::Create(*subject().registry, subject().transport, subject().settings,
                               {stage_.device, referee()});
  Require(host.ok(), "the transport could not be created: ", host.status().message());
  return *std::move(host);
}

void Side::DestroyHost() {
  host_.reset();
  team_ = 0;
  if (const std::optional<std::string> call = referee()->Overdue()) {
    Fail(absl::StrCat("the transport was destroyed before the `done` of ", *call, " had fired"));
  }
}

}  // namespace weft::conformance
