#include "tools/weft/job/neighbours.h"

#include <gtest/gtest.h>

#include <vector>

namespace weft::cli {
namespace {

Site On(char machine, std::initializer_list<int> cpus) {
  Site site = {.machine = {machine}, .cpus = {}};
  for (const int cpu : cpus) CPU_SET(cpu, &site.cpus);
  return site;
}

TEST(NeighboursTest, CountsOnlyRanksThatCompeteForACpu) {
  const std::vector<Site> sites = {On('a', {0, 1}), On('b', {0, 1}), On('a', {2, 3}),
                                   On('a', {0, 1}), On('b', {2})};
  std::vector<int> before;
  std::vector<int> on_own_cpus;
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    const Neighbours neighbours = Neighbours::Among(sites, rank);
    before.push_back(neighbours.before);
    on_own_cpus.push_back(neighbours.on_own_cpus);
  }
  EXPECT_EQ(before, (std::vector<int>{0, 0, 1, 2, 1}));
  EXPECT_EQ(on_own_cpus, (std::vector<int>{2, 1, 1, 2, 1}));
}

}  // namespace
}  // namespace weft::cli
