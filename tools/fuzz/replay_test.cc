// Runs every fuzz target without libFuzzer. A target aborts if its parser breaks a promise.

#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "core/base/test_files.h"
#include "tools/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

constexpr int kMutations = 2000;
const std::string kFindings = "tools/fuzz/findings";

void Mutate(std::string& bytes, std::mt19937& random) {
  const size_t at = random() % (bytes.size() + 1);
  const auto byte = static_cast<char>(random() % 2 == 0 ? random() : (random() % 6) - 2);
  switch (at == bytes.size() ? 0 : random() % 8) {
    case 0:
      bytes.insert(at, 1, byte);
      break;
    case 1:
      bytes.erase(at, 1 + (random() % 8));
      break;
    case 2:
      bytes.resize(at);
      break;
    default:
      bytes[at] = byte;
  }
}

TEST(ReplayTest, EveryFolderOfFindingsHasATarget) {
  for (const std::string& name : testing::ListFolder(kFindings)) {
    EXPECT_TRUE(Targets().contains(name)) << name;
  }
}

class TargetTest : public ::testing::TestWithParam<std::string> {
 protected:
  // In a block of just its size, so that a sanitizer sees a read past its end.
  bool Accepts(const std::string& input) const {
    const std::vector<char> copy(input.begin(), input.end());
    return fuzzer_->Run({copy.data(), copy.size()});
  }

  const std::unique_ptr<Fuzzer> fuzzer_ = Targets().at(GetParam())();
};

TEST_P(TargetTest, AcceptsItsSeedsAndSurvivesMutationsAndFindings) {
  const std::vector<std::string> seeds = fuzzer_->Seeds();
  ASSERT_FALSE(seeds.empty());
  for (size_t i = 0; i < seeds.size(); ++i) EXPECT_TRUE(Accepts(seeds[i])) << "seed " << i;

  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < kMutations; ++i) {
    std::string input = seeds[i % seeds.size()];
    for (int n = 0; n <= i % 3; ++n) Mutate(input, random);
    accepted += Accepts(input) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kMutations);

  const std::string folder = kFindings + "/" + GetParam();
  if (!std::filesystem::exists(folder)) return;
  for (const std::string& name : testing::ListFolder(folder)) {
    Accepts(testing::Contents(folder + "/" + name));
  }
}

std::vector<std::string> TargetNames() {
  std::vector<std::string> names;
  for (const auto& [name, make] : Targets()) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, TargetTest, ::testing::ValuesIn(TargetNames()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace weft::fuzz
