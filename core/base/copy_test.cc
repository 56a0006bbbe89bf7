#include "core/base/copy.h"

#include <algorithm>
#include <vector>

#include "gtest/gtest.h"

namespace weft {
namespace {

TEST(CopyTest, CopiesAtAnyAlignmentAndTouchesNothingElse) {
  std::vector<std::byte> source(17'000);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(1 + (i % 251));
  HandoverCopier copier;
  for (size_t offset = 0; offset <= 64; ++offset) {
    for (const size_t size : {0, 1, 63, 64, 65, 300, 16'384, 16'500}) {
      std::vector<std::byte> expected(source.size());
      std::copy_n(&source[3], size, &expected[offset]);
      std::vector<std::vector<std::byte>> actual(3, std::vector<std::byte>(source.size()));
      CopyBytes(&actual[0][offset], &source[3], size, /*streaming=*/false);
      CopyBytes(&actual[1][offset], &source[3], size, /*streaming=*/true);
      copier.Copy(&actual[2][offset], &source[3], size);
      ASSERT_EQ(std::ranges::count(actual, expected), 3) << size << " bytes at " << offset;
    }
  }
}

// How many of `copies` stream, if each way costs as given.
int CountStreamed(HandoverCopier& copier, int copies, uint32_t ordinary, uint32_t streamed) {
  int count = 0;
  for (int i = 0; i < copies; ++i) {
    const bool streaming = copier.ChooseStreaming();
    copier.Record(streaming, streaming ? streamed : ordinary);
    count += streaming ? 1 : 0;
  }
  return count;
}

TEST(HandoverCopierTest, FollowsTheFasterWayAsCoresMove) {
  HandoverCopier copier;
  for (int move = 0; move < 3; ++move) {
    EXPECT_LT(CountStreamed(copier, 1000, /*ordinary=*/700, /*streamed=*/1500), 100);
    EXPECT_GT(CountStreamed(copier, 1000, /*ordinary=*/6000, /*streamed=*/1500), 900);
  }
}

TEST(HandoverCopierTest, OneSlowCopyChangesNothing) {
  HandoverCopier copier;
  CountStreamed(copier, 70, /*ordinary=*/700, /*streamed=*/1500);
  copier.Record(/*streamed=*/false, 5'000'000);
  EXPECT_EQ(CountStreamed(copier, 10, /*ordinary=*/700, /*streamed=*/1500), 0);
}

}  // namespace
}  // namespace weft
