// Shares with the library what two C++ runtimes could not: a team of threads, a stream and a log.

#include <atomic>
#include <cstdint>
#include <iostream>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "core/base/openmp_team.h"
#include "core/tensorweft.h"

int main() {
  weft::OpenMpTeam team(2);
  const weft::ScopedTeam scope(&team);
  CHECK_EQ(weft::MaxParallelThreads(), 2);
  std::atomic<int64_t> sum = 0;
  weft::ParallelFor(0, 1000, /*grain=*/10, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) sum += i;
  });
  std::cout << weft::Model::FromBytes("not a model").status() << "\n";
  LOG(WARNING) << "sum " << sum.load();
}
