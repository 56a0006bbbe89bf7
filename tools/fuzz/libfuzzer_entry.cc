// Joins the program's one target to libFuzzer. It writes the seeds into $WEFT_FUZZ_SEEDS.

#include <cstdlib>
#include <fstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "tools/fuzz/fuzzer.h"

namespace {

weft::fuzz::Fuzzer* fuzzer = nullptr;  // Never destroyed: libFuzzer exits from any thread.

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  CHECK_EQ(weft::fuzz::Targets().size(), 1);
  fuzzer = weft::fuzz::Targets().begin()->second().release();
  if (const char* folder = std::getenv("WEFT_FUZZ_SEEDS")) {
    int count = 0;
    for (const std::string& seed : fuzzer->Seeds()) {
      std::ofstream file(absl::StrCat(folder, "/seed-", count++), std::ios::binary);
      CHECK(file << seed << std::flush) << "cannot write a seed in " << folder;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzzer->Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
