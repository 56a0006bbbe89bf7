// What can be learnt from NVIDIA's real libraries and compiler with no GPU.

#include <elf.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "core/base/testing.h"
#include "core/executor/device_registry.h"
#include "plugins/cuda/api/blas.h"
#include "plugins/cuda/api/runtime.h"
#include "plugins/cuda/device_code/catalog.h"
#include "plugins/cuda/device_code/fatbin.h"

namespace weft::cuda {
namespace {

template <typename T>
T ReadAt(std::string_view bytes, size_t offset) {
  T value = {};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value), offset);
  return value;
}

// The size of each kernel's constant bank, which holds a fixed header and then its arguments.
std::map<std::string, uint64_t> ReadKernels(std::string_view cubin) {
  constexpr std::string_view kPrefix = ".nv.constant0.";
  const auto header = ReadAt<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](size_t number) {
    return ReadAt<Elf64_Shdr>(cubin, header.e_shoff + (number * header.e_shentsize));
  };
  std::map<std::string, uint64_t> kernels;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const std::string name = &cubin.at(section(header.e_shstrndx).sh_offset + section(i).sh_name);
    if (name.starts_with(kPrefix)) kernels[name.substr(kPrefix.size())] = section(i).sh_size;
  }
  return kernels;
}

TEST(ToolkitTest, TheRealLibrariesHaveEverySymbol) {
  ASSERT_OK_AND_ASSIGN(const RuntimeApi* runtime, RuntimeApi::Get());
  ASSERT_OK_AND_ASSIGN(const BlasApi* blas, BlasApi::Get());
  // The double knows neither of these.
  EXPECT_STREQ(runtime->cudaGetErrorName(cudaErrorAssert), "cudaErrorAssert");
  EXPECT_STREQ(blas->cublasGetStatusName(CUBLAS_STATUS_MAPPING_ERROR),
               "CUBLAS_STATUS_MAPPING_ERROR");
}

TEST(ToolkitTest, ALibraryThatWillNotDoIsNamed) {
  EXPECT_FAILS(LoadTable<BlasApi>({"WEFT_CUDA_RUNTIME_LIBRARY", ""}), "libcudart",
               "cublasCreate_v2");
  EXPECT_FAILS(LoadTable<BlasApi>({"WEFT_PIGEON", "libpigeon.so"}), "libpigeon.so", "WEFT_PIGEON");
}

TEST(ToolkitTest, SaysWhyThereIsNoGpu) {
  if (std::filesystem::exists("/dev/nvidiactl")) GTEST_SKIP() << "this machine has a driver";
  EXPECT_FAILS(OpenDevice("cuda"), "NVIDIA driver", "nvidia-smi");
}

TEST(ToolkitTest, TheFatbinHasEveryKernelWithTheHostsArguments) {
#define WEFT_SIZE(Kernel) {#Kernel, sizeof(Kernel)},
  const std::map<std::string, uint64_t> arguments = {WEFT_CUDA_KERNELS(WEFT_SIZE)};
#undef WEFT_SIZE
  const std::string_view fatbin = Fatbin();
  int cubins = 0;
  for (size_t at = 0; (at = fatbin.find(ELFMAG, at)) != std::string_view::npos; ++at, ++cubins) {
    const std::map<std::string, uint64_t> kernels = ReadKernels(fatbin.substr(at));
    std::set<uint64_t> header_sizes;
    for (const auto& [name, size] : arguments) {
      ASSERT_TRUE(kernels.contains(name)) << name;
      header_sizes.insert(kernels.at(name) - size);
    }
    EXPECT_EQ(header_sizes.size(), 1);
  }
  EXPECT_EQ(cubins, 2);
}

}  // namespace
}  // namespace weft::cuda
