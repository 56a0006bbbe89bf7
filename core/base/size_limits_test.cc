#include "core/base/size_limits.h"

#include <string>

#include "core/base/testing.h"

namespace weft {
namespace {

TEST(JsonSizeTest, Depth) {
  const std::string deepest(kMaxJsonDepth, '[');
  EXPECT_OK(CheckJsonSize(deepest + "],["));
  EXPECT_FAILS(CheckJsonSize(deepest + "{"), "33 levels", "limit is 32");
  EXPECT_FAILS(CheckJsonSize("]]" + deepest + "["), "33 levels");
}

TEST(JsonSizeTest, SkipsStringsToTheirTrueEnds) {
  const std::string too_deep(kMaxJsonDepth + 1, '[');
  EXPECT_OK(CheckJsonSize(R"("\")" + too_deep + '"'));
  EXPECT_FAILS(CheckJsonSize(R"("\\")" + too_deep), "33 levels");
}

TEST(JsonSizeTest, Values) {
  const std::string commas(kMaxJsonValues - 1, ',');
  EXPECT_OK(CheckJsonSize(commas));
  EXPECT_FAILS(CheckJsonSize(commas + "["), "10000001 values", "limit is 10000000");
}

}  // namespace
}  // namespace weft
