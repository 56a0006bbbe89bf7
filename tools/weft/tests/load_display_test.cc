// What a terminal shows while weights stream to a worker.

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <list>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "core/base/file.h"
#include "core/session/progress/load_progress.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

constexpr char kErase[] = "\r\x1b[K";

// Passes connections on to a loopback port, but once it has carried 20 MiB there, only replies
// until Resume.
class Bottleneck {
 public:
  explicit Bottleneck(const std::string& target) {
    sockaddr_in own = Loopback(0);
    socklen_t size = sizeof(own);
    CHECK_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&own), size), 0);
    CHECK_EQ(getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&own), &size), 0);
    CHECK_EQ(listen(listener_.get(), 16), 0);
    address_ = absl::StrCat("127.0.0.1:", ntohs(own.sin_port));
    int port = 0;
    CHECK(absl::SimpleAtoi(target.substr(target.rfind(':') + 1), &port));
    acceptor_ = std::thread([this, port] { Accept(Loopback(port)); });
  }
  ~Bottleneck() {
    Resume();
    shutdown(listener_.get(), SHUT_RDWR);
    acceptor_.join();
    for (const UniqueFd& end : ends_) shutdown(end.get(), SHUT_RDWR);
    for (std::thread& pump : pumps_) pump.join();
  }

  const std::string& address() const { return address_; }
  bool is_holding() const { return carried_ >= kAllowance; }
  void Resume() {
    if (!resumed_.HasBeenNotified()) resumed_.Notify();
  }

 private:
  static constexpr uint64_t kAllowance = 20 * kMiB;

  static UniqueFd NewSocket() { return UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }
  static sockaddr_in Loopback(int port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  void Accept(const sockaddr_in& target) {
    for (int near = 0; (near = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      ends_.emplace_back(near);
      const int far = ends_.emplace_back(NewSocket()).get();
      CHECK_EQ(connect(far, reinterpret_cast<const sockaddr*>(&target), sizeof(target)), 0);
      pumps_.emplace_back(&Bottleneck::Pump, this, near, far, /*is_reply=*/false);
      pumps_.emplace_back(&Bottleneck::Pump, this, far, near, /*is_reply=*/true);
    }
  }

  void Pump(int from, int to, bool is_reply) {
    std::array<char, 64 * kKiB> buffer{};
    for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
      if (!is_reply && is_holding()) resumed_.WaitForNotification();
      if (send(to, buffer.data(), size, MSG_NOSIGNAL) != size) break;
      if (!is_reply) carried_ += size;
    }
    shutdown(to, SHUT_WR);
  }

  const UniqueFd listener_ = NewSocket();
  std::string address_;
  std::atomic<uint64_t> carried_ = 0;
  absl::Notification resumed_;
  std::list<UniqueFd> ends_;
  std::list<std::thread> pumps_;
  std::thread acceptor_;
};

// The worker has no --model-root, so all 48 MiB of weights stream through the bottleneck.
class LoadDisplayTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!screen_.is_open() || unlockpt(screen_.get()) != 0) {
      GTEST_SKIP() << "no pseudo-terminals here";
    }
  }

  Words Command(const std::string& name) const {
    return {name,  model_.Write(folder_.path()), "--cluster", bottleneck_.address(), "--transport",
            "grpc"};
  }
  Words RunCommand() const {
    return Command("run") + Words{"--input", folder_ / "x.npy", "--output", folder_ / "y.npy"};
  }
  ProcessOptions OnTerminal() const {
    return {.environment = {"TERM=xterm"}, .terminal = ptsname(screen_.get())};
  }

  // All that has been written to the terminal.
  const std::string& Shown() {
    for (char c = 0; read(screen_.get(), &c, 1) == 1;) shown_ += c;
    return shown_;
  }

  // Only the pieces that have crossed count, though all have been offered.
  ::testing::AssertionResult ShowsTheStall() {
    const bool shown =
        Eventually([&] { return absl::StrContains(Shown(), "] 33%  16 MiB of 48 MiB"); });
    return ::testing::AssertionResult(shown) << shown_;
  }

  ::testing::AssertionResult LeavesNothing() {
    return ::testing::AssertionResult(Shown().ends_with(kErase) && !absl::StrContains(shown_, '\n'))
           << shown_;
  }

  // For twice as long as it takes a line to appear.
  void StallForAWhile() {
    ASSERT_TRUE(Eventually([&] { return bottleneck_.is_holding(); }));
    absl::SleepFor(absl::Seconds(1));
    bottleneck_.Resume();
  }

  const RotationModel model_ = {.width = 2048, .layers = 3, .batch = 1};
  const TempFolder folder_;
  const WorkerProcess worker_;
  Bottleneck bottleneck_{worker_.address()};
  const UniqueFd screen_{posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)};
  std::string shown_;
};

TEST_F(LoadDisplayTest, RunShowsTheBytesThatHaveCrossedAndThenErasesThem) {
  Process run(RunCommand(), OnTerminal());
  ASSERT_TRUE(ShowsTheStall());
  bottleneck_.Resume();
  EXPECT_TRUE(Succeeded(run.Wait()));
  EXPECT_TRUE(LeavesNothing());
  EXPECT_TRUE(model_.IsRightInFile(folder_ / "y.npy"));
}

TEST_F(LoadDisplayTest, TrainShowsThemTooAndAnInterruptErasesThem) {
  const std::string data = folder_ / "data.npz";
  ASSERT_OK(WriteTensorFile(data, {{{"x", model_.Input()}, {"y", model_.Input()}}}));
  Process train(Command("train") + Words{"--data", data, "--labels", "y", "--loss", "mse"},
                OnTerminal());
  ASSERT_TRUE(ShowsTheStall());
  kill(train.pid(), SIGINT);
  EXPECT_EQ(train.Wait().status, 130);
  EXPECT_TRUE(LeavesNothing());
}

TEST_F(LoadDisplayTest, JsonShowsNothing) {
  Process run(RunCommand() + Words{"--json"}, OnTerminal());
  StallForAWhile();
  EXPECT_TRUE(Succeeded(run.Wait()));
  EXPECT_EQ(Shown(), "");
}

TEST_F(LoadDisplayTest, AFileGetsNothing) {
  Process run(RunCommand());
  StallForAWhile();
  EXPECT_TRUE(Succeeded(run.Wait()));
}

TEST(LoadWatchTest, CountsWhatIsCheckedAndWhatIsSent) {
  const RotationModel rotation;
  const TempFolder ours, same, other;
  rotation.Write(same.path());
  RotationModel{.first_rotation = 2}.Write(other.path());
  const WorkerProcess first({"--model-root", same.path()});
  const WorkerProcess second({"--model-root", other.path()});
  ASSERT_OK_AND_ASSIGN(const Model model, Model::Load(rotation.Write(ours.path())));
  ASSERT_OK_AND_ASSIGN(const Cluster cluster,
                       Cluster::Connect({first.address(), second.address()}));

  const internal::LoadWatch watch;
  ASSERT_OK(Session::Create(model, cluster, {.replicas = 2}));
  const internal::LoadProgress& progress = watch.progress();
  const uint64_t bytes = rotation.weight_bytes();
  EXPECT_EQ(progress.weights, 2 * bytes);
  EXPECT_EQ(progress.compared.total, 2 * bytes);
  EXPECT_EQ(progress.compared.done, 2 * bytes);
  EXPECT_EQ(progress.streamed.total, bytes);
  EXPECT_TRUE(Eventually([&] { return progress.streamed.done == bytes; }));
}

}  // namespace
}  // namespace weft::testing
