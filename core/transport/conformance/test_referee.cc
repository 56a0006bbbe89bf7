// Makes a fault that a TestHost or an Outcome sees fail the current test.

#include <gtest/gtest.h>

#include "core/base/testing.h"
#include "core/transport/conformance/referee.h"

namespace weft::conformance {
namespace {

[[maybe_unused]] const bool kInstalled = [] {
  Referee::Default() = std::make_shared<Referee>(
      testing::kPatience, [](const std::string& fault) { ADD_FAILURE() << fault; });
  return true;
}();

}  // namespace
}  // namespace weft::conformance
