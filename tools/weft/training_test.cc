// The parts of `weft train` that need no process.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "core/base/units.h"
#include "tools/weft/data_set.h"
#include "tools/weft/load_display.h"
#include "tools/weft/progress.h"

namespace weft::cli {
namespace {

// A change to these would make every checkpoint resume with other batches.
TEST(ShuffledTest, IsTheSameOnEveryPlatform) {
  EXPECT_EQ(Shuffled(8, 0, 0), (std::vector<int64_t>{4, 5, 7, 2, 1, 6, 0, 3}));
  EXPECT_EQ(Shuffled(8, 7, 3), (std::vector<int64_t>{4, 6, 1, 7, 5, 2, 0, 3}));
  EXPECT_TRUE(std::ranges::is_permutation(Shuffled(1000, 1, 2), std::views::iota(0, 1000)));
}

TEST(ProgressTest, RedrawsOneLineThatFitsTheTerminal) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0 || unlockpt(screen) != 0) GTEST_SKIP() << "no pseudo-terminals here";
  std::FILE* terminal = fdopen(open(ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  ASSERT_NE(terminal, nullptr);
  const winsize size = {.ws_row = 24, .ws_col = 56};
  ioctl(screen, TIOCSWINSZ, &size);
  setenv("TERM", "xterm", /*replace=*/1);
  {
    Progress progress(terminal);
    progress.Update({1, 2, 3, 40, 0.25, 1200, absl::Seconds(184.5)});
    progress.Say("done\x1b");
  }
  std::fclose(terminal);
  std::string shown;
  for (char c = 0; read(screen, &c, 1) == 1;) shown += c;
  close(screen);
  EXPECT_EQ(shown,
            "\r\x1b[Kepoch 1/2  batch 3/40  loss 0.25  1200 samples/s  3m05s"
            "\r\x1b[Kdone\\x1b\r\n");
}

TEST(ProgressTest, RoundsTheTimeLeftUp) {
  EXPECT_EQ(FormatTimeLeft(absl::Milliseconds(10)), "1s");
  EXPECT_EQ(FormatTimeLeft(absl::Seconds(3599.5)), "1h00m");
}

TEST(ProgressTest, FollowsALoadFromPartToPart) {
  internal::LoadProgress load;
  const auto line = [&] { return DescribeLoad(load, absl::Seconds(2)); };
  EXPECT_EQ(line(), "loading the model  2s");
  load.weights = load.compared.total = 4 * kGiB;
  load.compared.done = kGiB;
  load.streamed.total = 2 * kGiB;
  EXPECT_EQ(line(), "checking weights  [#####...............] 25%  1 GiB of 4 GiB  2s");
  load.compared.done = 4 * kGiB;
  load.streamed.done = kGiB;
  EXPECT_EQ(line(), "sending weights  [##########..........] 50%  1 GiB of 2 GiB  2s");
  load.streamed.done = 2 * kGiB;
  EXPECT_EQ(line(), "loading 4 GiB of weights  2s");
}

}  // namespace
}  // namespace weft::cli
