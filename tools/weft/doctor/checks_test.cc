// Reads made-up /proc, /sys and /dev trees, and judges them.

#include "tools/weft/doctor/checks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "core/base/test_files.h"
#include "core/base/units.h"
#include "tools/weft/doctor/report.h"

namespace weft::cli::doctor {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

::testing::Matcher<Finding> Is(const std::string& check, Verdict verdict, const char* detail,
                               const char* fix = "") {
  return FieldsAre(check, verdict, HasSubstr(detail), HasSubstr(fix));
}

auto Warns(const std::string& check, const char* detail, const char* fix) {
  return ElementsAre(Is(check, Verdict::kWarning, detail, fix));
}

auto Fails(const std::string& check, const char* detail, const char* fix) {
  return ElementsAre(Is(check, Verdict::kFailed, detail, fix));
}

// It starts as a healthy machine with no card and no GPU.
class DoctorTest : public ::testing::Test {
 protected:
  DoctorTest() {
    Write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 5 kB");
    Write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu avx avx2");
    Write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
    Write("sys/devices/system/node/node0/cpulist", "0-3");
    Write("sys/devices/system/node/online", "0");
    for (const char* name : {"cpu0", "cpu1", "cpu2", "cpu3", "cpufreq"}) {
      Write(absl::StrCat("sys/devices/system/cpu/", name, "/uevent"));
    }
  }

  void Write(const std::string& path, const std::string& line = "") {
    const std::filesystem::path file = root_ / path;
    std::filesystem::create_directories(file.parent_path());
    testing::WriteFile(file, line + "\n");
  }

  void Remove(const std::string& path) { ASSERT_TRUE(std::filesystem::remove(root_ / path)); }

  void AddPort(int number, const char* state, const char* physical, const char* layer) {
    const std::string port = absl::StrCat("sys/class/infiniband/mlx5_0/ports/", number);
    Write(port + "/state", state);
    Write(port + "/phys_state", physical);
    Write(port + "/link_layer", layer);
    Write(port + "/rate", "200 Gb/sec (4X HDR)");
  }

  void AddCard() {
    AddPort(1, "4: ACTIVE", "5: LinkUp", "InfiniBand");
    Write("sys/class/infiniband/mlx5_0/device/numa_node", "0");
    Write("sys/class/infiniband/mlx5_0/device/iommu_group/type", "identity");
    Write("dev/infiniband/uverbs0");
    Write("dev/infiniband/rdma_cm");
    Transport("gdr") = absl::OkStatus();
    process_.locked_bytes.reset();
  }

  Gpu& AddGpu() {
    process_.cuda.availability = Transport("nccl") = absl::OkStatus();
    return process_.gpus.emplace_back(Gpu{.name = absl::StrCat("cuda:", process_.gpus.size()),
                                          .model = "H100",
                                          .numa_node = 0,
                                          .total_bytes = 80 * kGiB,
                                          .free_bytes = 79 * kGiB,
                                          .exports_dma_buf = true});
  }

  void AddPciDevice(const std::string& address, const char* vendor, const char* kind) {
    Write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    Write("sys/bus/pci/devices/" + address + "/class", kind);
  }

  absl::Status& Transport(const std::string& name) {
    return std::ranges::find(process_.transports, name, &PluginInfo::name)->availability;
  }

  void Uninstall(const std::string& name) {
    std::erase_if(process_.transports, [&](const PluginInfo& info) { return info.name == name; });
  }

  Findings All() const { return Examine({ReadSystem(root_.path()), process_}); }

  Findings Problems() const {
    Findings findings = All();
    std::erase_if(findings, [](const Finding& found) { return found.verdict < Verdict::kWarning; });
    return findings;
  }

  testing::TempFolder root_;
  Process process_ = {
      .allowed_cpus = 4,
      .usable_cores = 2,
      .locked_bytes = 8 * kMiB,
      .descriptors = 1024,
      .free_dev_shm_bytes = 8 * kGiB,
      .transports = {{.name = "nccl", .availability = absl::UnavailableError("no driver")},
                     {.name = "shm"},
                     {.name = "gdr", .availability = absl::UnavailableError("no card")},
                     {.name = "tcp"},
                     {.name = "grpc"}},
      .cuda = {.name = "cuda", .path = "/cuda.so", .availability = absl::UnavailableError("why")},
  };
};

TEST_F(DoctorTest, AbsentHardwareIsNoProblem) {
  EXPECT_THAT(Problems(), IsEmpty());
  EXPECT_THAT(All(), AllOf(Contains(Is("rdma", Verdict::kAbsent, "no RDMA card")),
                           Contains(Is("gpus", Verdict::kAbsent, "no NVIDIA GPU")),
                           Contains(Is("plugins", Verdict::kOk, "shm, tcp, grpc")),
                           Contains(Is("memory", Verdict::kOk, "16")),
                           Contains(Is("numa", Verdict::kOk, "one node"))));
}

TEST_F(DoctorTest, ASandboxWithNoProcOrSysIsNoProblem) {
  std::filesystem::remove_all(root_ / "proc");
  std::filesystem::remove_all(root_ / "sys");
  EXPECT_THAT(Problems(), IsEmpty());
}

TEST_F(DoctorTest, DescribesAWellEquippedMachine) {
  AddCard();
  AddPort(2, "1: DOWN", "2: Polling", "InfiniBand");
  AddGpu();
  EXPECT_THAT(Problems(), IsEmpty());
  EXPECT_THAT(All(), AllOf(Contains(Is("rdma", Verdict::kOk, "mlx5_0 port 1: InfiniBand, 200 Gb")),
                           Contains(Is("rdma", Verdict::kAbsent, "port 2 is DOWN (Polling)")),
                           Contains(Is("gpus", Verdict::kOk, "cuda:0: H100")),
                           Contains(Is("gpudirect", Verdict::kOk, "dma-buf"))));
}

TEST_F(DoctorTest, OnlyTheLackOfGrpcIsAFailure) {
  Uninstall("gdr");
  Uninstall("nccl");
  EXPECT_THAT(Problems(), IsEmpty());
  Uninstall("shm");
  EXPECT_THAT(Problems(), Warns("plugins", "libweft_shm.so", "WEFT_PLUGIN_PATH"));
  Uninstall("grpc");
  EXPECT_THAT(Problems(), Contains(Is("plugins", Verdict::kFailed, "libweft_grpc.so")));
}

TEST_F(DoctorTest, TellsAPluginWithNoHardwareFromABrokenOne) {
  process_.transports.push_back(
      {.name = "mine", .path = "/mine.so", .availability = absl::UnavailableError("no fabric")});
  EXPECT_THAT(Problems(), IsEmpty());
  EXPECT_THAT(All(), Contains(Is("plugins", Verdict::kAbsent, "mine: no fabric")));
  Transport("mine") = absl::InvalidArgumentError("it is truncated");
  EXPECT_THAT(Problems(), Fails("plugins", "truncated", "/mine.so"));
}

TEST_F(DoctorTest, NoticesARankThatIsBoundToOneCore) {
  process_.allowed_cpus = 2;
  process_.usable_cores = 1;
  EXPECT_THAT(Problems(), Warns("cpus", "4 CPUs", "--bind-to none"));
  Write("sys/devices/system/cpu/cpu2/online", "0");
  Write("sys/devices/system/cpu/cpu3/online", "0");
  EXPECT_THAT(Problems(), IsEmpty());
}

TEST_F(DoctorTest, ShowsACgroupsQuota) {
  Write("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  Write("proc/self/cgroup", "0::/pod");
  Write("sys/fs/cgroup/pod/cpu.max", "50000 100000");
  process_.usable_cores = 1;
  EXPECT_THAT(All(), Contains(Is("cpus", Verdict::kOk, "0.5 CPUs")));
  EXPECT_THAT(Problems(), IsEmpty());
}

TEST_F(DoctorTest, WarnsOfWhatSlowsOrLimitsAWorker) {
  Write("proc/cpuinfo", "flags\t\t: fpu avx");
  Write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  process_.descriptors = 256;
  process_.file_bytes = kMiB;
  EXPECT_THAT(Problems(), ElementsAre(Is("cpus", Verdict::kWarning, "AVX2"),
                                      Is("memory", Verdict::kWarning, "huge pages", "madvise"),
                                      Is("limits", Verdict::kWarning, "256", "ulimit -n"),
                                      Is("limits", Verdict::kWarning, "1", "ulimit -f")));
}

TEST_F(DoctorTest, FindsACardWithNoDriver) {
  AddPciDevice("0000:01:00.0", "0x8086", "0x020000");
  EXPECT_THAT(Problems(), IsEmpty());
  AddPciDevice("0000:3b:00.0", "0x15b3", "0x020000");
  EXPECT_THAT(Problems(), Warns("rdma", "at 0000:3b:00.0", "modprobe"));
}

TEST_F(DoctorTest, SaysWhyNoPortIsActive) {
  AddPort(1, "2: INIT", "5: LinkUp", "InfiniBand");
  EXPECT_THAT(Problems(), Warns("rdma", "port 1 is INIT", "subnet manager"));
  AddPort(1, "1: DOWN", "2: Polling", "InfiniBand");
  EXPECT_THAT(Problems(), Warns("rdma", "port 1 is DOWN", "cable"));
  AddPort(1, "1: DOWN", "3: Disabled", "Ethernet");
  EXPECT_THAT(Problems(), Warns("rdma", "Disabled", "ip link set"));
}

TEST_F(DoctorTest, BlamesTheFirstThingThatGdrLacks) {
  AddCard();
  Transport("gdr") = absl::UnavailableError("has no IP address");
  EXPECT_THAT(Problems(), Fails("rdma", "has no IP address", "rdma-core"));
  Remove("dev/infiniband/rdma_cm");
  EXPECT_THAT(Problems(), Warns("rdma", "rdma_cm", "modprobe rdma_ucm"));
  Remove("dev/infiniband/uverbs0");
  EXPECT_THAT(Problems(), Warns("rdma", "uverbs", "--device /dev/infiniband"));
}

TEST_F(DoctorTest, TheLockedMemoryLimitBindsRootInAUserNamespace) {
  AddCard();
  process_.locked_bytes = 8 * kMiB;
  const auto warns = Warns("locked-memory", "`ulimit -l` is 8", "LimitMEMLOCK");
  Write("proc/self/uid_map", "         0          0 4294967295");
  Write("proc/self/status", "CapPrm:\t000001ffffffffff\nCapEff:\t00000000a80425fb");
  EXPECT_THAT(Problems(), warns);
  Write("proc/self/status", "CapEff:\t000001ffffffffff");
  EXPECT_THAT(Problems(), IsEmpty());
  Write("proc/self/uid_map", "         0       1000          1");
  EXPECT_THAT(Problems(), warns);
}

TEST_F(DoctorTest, FollowsAGpuFromTheBusToCuda) {
  AddPciDevice("0000:18:00.1", "0x10de", "0x040300");  // Its sound.
  AddPciDevice("0000:18:00.0", "0x10de", "0x030200");
  EXPECT_THAT(Problems(), Warns("gpus", "1 NVIDIA GPU,", "driver"));
  Write("proc/driver/nvidia/version");
  Write("dev/nvidiactl");
  EXPECT_THAT(Problems(), Warns("gpus", "/dev/nvidiaN", "--gpus all"));
  Write("dev/nvidia3");
  EXPECT_THAT(Problems(), Fails("gpus", "why", "CUDA 13"));
  process_.cuda = {.availability = absl::NotFoundError("not installed")};
  EXPECT_THAT(Problems(), Warns("gpus", "libweft-device-cuda.so", "toolkit"));
  process_.gpus_are_hidden = true;
  EXPECT_THAT(Problems(), IsEmpty());
}

TEST_F(DoctorTest, ABrokenDevicePluginFailsEvenWithNoGpu) {
  process_.cuda.availability = absl::FailedPreconditionError("another release");
  EXPECT_THAT(Problems(), Fails("gpus", "another release", "/cuda.so"));
}

TEST_F(DoctorTest, TellsAFullGpuFromABrokenOne) {
  AddGpu();
  AddGpu().status = absl::ResourceExhaustedError("cuda:1 is full");
  EXPECT_THAT(Problems(), Warns("gpus", "cuda:1 is full", "nvidia-smi"));
  process_.gpus[1].status = absl::InternalError("ECC");
  EXPECT_THAT(Problems(), Fails("gpus", "ECC", "CUDA_VISIBLE_DEVICES"));
}

TEST_F(DoctorTest, OnlyNcclMindsASmallDevShm) {
  process_.free_dev_shm_bytes = 64 * kMiB;
  EXPECT_THAT(Problems(), IsEmpty());
  AddGpu();
  EXPECT_THAT(Problems(), Warns("nccl", "/dev/shm has 64", "--shm-size"));
  Transport("nccl") = absl::UnavailableError("install libnccl.so.2");
  EXPECT_THAT(Problems(), Warns("nccl", "libnccl.so.2", "slower"));
}

TEST_F(DoctorTest, GpuDirectNeedsDmaBufOrPeermemAndAPassiveIommu) {
  AddCard();
  AddGpu().exports_dma_buf = false;
  EXPECT_THAT(Problems(), Warns("gpudirect", "host memory", "nvidia-peermem"));
  Write("sys/module/nvidia_peermem/version");
  EXPECT_THAT(Problems(), IsEmpty());
  Write("sys/class/infiniband/mlx5_0/device/iommu_group/type", "DMA-FQ");
  EXPECT_THAT(Problems(), Warns("gpudirect", "IOMMU", "iommu=pt"));
}

TEST_F(DoctorTest, FindsAGpuThatIsFarFromEveryCard) {
  Write("sys/devices/system/node/node1/cpulist");
  AddGpu();
  AddGpu().numa_node = 1;
  EXPECT_THAT(Problems(), IsEmpty());
  AddCard();
  EXPECT_THAT(Problems(), Warns("numa", "cuda:1 is on node 1", "topo"));
}

TEST(DoctorReportTest, OnlyAFailureFails) {
  Findings findings = {{"rdma", Verdict::kAbsent, "none"},
                       {"cpus", Verdict::kWarning, "few", "more"}};
  EXPECT_TRUE(ToStatus(findings).ok());
  EXPECT_EQ(ToText(findings),
            "absent   rdma  none\n"
            "warning  cpus  few\n"
            "               fix: more\n"
            "\n0 failures, 1 warning\n");
  findings.push_back({"gpus", Verdict::kFailed, "broken", "mend"});
  EXPECT_THAT(ToStatus(findings).message(), HasSubstr("gpus"));
}

TEST(DoctorReportTest, KeepsTextPlain) {
  const Findings findings = {{"plugins", Verdict::kFailed, "a\x1b[2J\n\"\xff", "b\x1b"}};
  EXPECT_THAT(ToText(findings), Not(HasSubstr("\x1b")));
  const auto json = nlohmann::json::parse(ToJson(findings));
  EXPECT_EQ(json["failures"], 1);
  EXPECT_EQ(json["findings"][0]["detail"], "a\x1b[2J\n\"\xef\xbf\xbd");
}

}  // namespace
}  // namespace weft::cli::doctor
