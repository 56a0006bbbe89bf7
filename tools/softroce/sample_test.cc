#include <gtest/gtest.h>

TEST(SampleTest, IsNeverRunOutsideTheGuest) { FAIL(); }
