#include "core/transport/registry.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "core/base/testing.h"
#include "core/transport/conformance/conformance.h"
#include "core/transport/install_paths.h"
#include "core/transport/sdk/export.h"

WEFT_CONFORMANCE_SUITE(Inproc, {.transport = "inproc"});

namespace weft {
namespace {

using conformance::TestHost;
using plugin::PeerId;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;
using Names = std::vector<std::string>;

// A plugin that was built against an earlier release relies on every one of these.
TEST(Abi, FieldsNeverMove) {
#define PIN(type, field, offset) EXPECT_EQ(offsetof(type, field), offset)
  PIN(WeftStatus, code, 8);
  PIN(WeftStatus, message, 16);
  PIN(WeftStatus, message_size, 24);
  PIN(WeftTensorView, data, 8);
  PIN(WeftTensorView, size, 16);
  PIN(WeftTensorView, memory_kind, 24);
  PIN(WeftTensorView, device, 28);
  PIN(WeftTensorView, arena, 32);
  PIN(WeftTensorView, ready_event, 40);
  PIN(WeftPeerInfo, id, 8);
  PIN(WeftPeerInfo, endpoint, 16);
  PIN(WeftPeerInfo, endpoint_size, 24);
  PIN(WeftPeerInfo, secret, 32);
  PIN(WeftPeerInfo, secret_size, 40);
  PIN(WeftPeerInfo, dialled_address, 48);
  PIN(WeftPeerInfo, dialled_address_size, 56);
  PIN(WeftEnvironment, self, 8);
  PIN(WeftEnvironment, setting, 16);
  PIN(WeftEnvironment, log, 24);
  PIN(WeftEnvironment, defer, 32);
  PIN(WeftEnvironment, send_to_twin, 40);
  PIN(WeftEnvironment, report_failure, 48);
  PIN(WeftEnvironment, on_link_message, 56);
  PIN(WeftEnvironment, on_accept, 64);
  PIN(WeftEnvironment, on_control_message, 72);
  PIN(WeftBootstrap, listen, 8);
  PIN(WeftBootstrap, dial, 16);
  PIN(WeftBootstrap, send_control, 24);
  PIN(WeftBootstrap, hang_up, 32);
  PIN(WeftLink, send_message, 8);
  PIN(WeftAllocator, allocate, 8);
  PIN(WeftAllocator, free_block, 16);
  PIN(WeftAllocator, trim, 24);
  PIN(WeftAdoption, adopt, 8);
  PIN(WeftAdoption, end_adoption, 16);
  PIN(WeftPolling, progress, 8);
  PIN(WeftPolling, arm, 16);
  PIN(WeftPolling, descriptor, 24);
  PIN(WeftTransport, self, 8);
  PIN(WeftTransport, destroy, 16);
  PIN(WeftTransport, endpoint, 24);
  PIN(WeftTransport, connect, 32);
  PIN(WeftTransport, transport_options_from_tensor, 40);
  PIN(WeftTransport, tensor_from_transport_options, 48);
  PIN(WeftTransport, release, 56);
  PIN(WeftTransport, disconnect, 64);
  PIN(WeftTransport, moves, 72);
  PIN(WeftTransport, on_twin_message, 80);
  PIN(WeftTransport, bootstrap, 88);
  PIN(WeftTransport, link, 96);
  PIN(WeftTransport, allocator, 104);
  PIN(WeftTransport, adoption, 112);
  PIN(WeftTransport, polling, 120);
  PIN(WeftTransport, on_arena_destroyed, 128);
  PIN(WeftTransport, collectives, 136);
  PIN(WeftEnvironment, devices, 80);
  PIN(WeftDeviceInfo, device, 8);
  PIN(WeftDeviceInfo, numa_node, 12);
  PIN(WeftDeviceInfo, pci_address, 16);
  PIN(WeftDeviceInfo, pci_address_size, 24);
  PIN(WeftDevices, describe, 8);
  PIN(WeftDevices, when_ready, 16);
  PIN(WeftDevices, copy, 24);
  PIN(WeftDevices, allocate, 32);
  PIN(WeftDevices, free_block, 40);
  PIN(WeftDevices, find_arena, 48);
  PIN(WeftDevices, export_dma_buf, 56);
  PIN(WeftDevices, flush_writes, 64);
  PIN(WeftTeamInfo, id, 8);
  PIN(WeftTeamInfo, rank, 16);
  PIN(WeftTeamInfo, device, 20);
  PIN(WeftTeamInfo, peers, 24);
  PIN(WeftTeamInfo, peer_count, 32);
  PIN(WeftCollective, id, 8);
  PIN(WeftCollective, kind, 16);
  PIN(WeftCollective, reduction, 20);
  PIN(WeftCollective, element_type, 24);
  PIN(WeftCollective, root, 28);
  PIN(WeftCollective, input, 32);
  PIN(WeftCollective, output, 40);
  PIN(WeftCollectives, join, 8);
  PIN(WeftCollectives, supports, 16);
  PIN(WeftCollectives, run, 24);
  PIN(WeftCollectives, cancel, 32);
  PIN(WeftCollectives, leave, 40);
  PIN(WeftPlugin, abi_version, 8);
  PIN(WeftPlugin, priority, 12);
  PIN(WeftPlugin, name, 16);
  PIN(WeftPlugin, self, 24);
  PIN(WeftPlugin, create, 32);
  PIN(WeftPlugin, gpu_only, 40);
#undef PIN
}

// Throws or drops its callbacks.
class Careless final : public plugin::Transport, plugin::Link {
 public:
  static plugin::Status Create(plugin::Environment&, std::unique_ptr<Transport>* transport) {
    *transport = std::make_unique<Careless>();
    return {};
  }
  plugin::Endpoint endpoint() const override { return "here"; }
  bool Moves(plugin::MemoryKind) const override { return true; }
  void Connect(const plugin::PeerInfo&, StatusCallback done) override { done({}); }
  void TransportOptionsFromTensor(PeerId, TransferId, TensorView,
                                  plugin::OptionsCallback) override {
    throw std::runtime_error("out of string");
  }
  void TensorFromTransportOptions(PeerId, TransferId, TensorView, plugin::TransportOptions,
                                  StatusCallback) override {}
  void Release(PeerId, TransferId, StatusCallback done) override { done({}); }
  void Disconnect(PeerId, StatusCallback done) override { done({}); }
  Link* link() override { return this; }
  void SendMessage(PeerId, std::string_view) override {}
};

// Careless, as a release whose WeftTransport was `size` bytes long would have exported it.
struct OtherRelease {
  explicit OtherRelease(size_t size) : size(size) {
    table.self = this;
    table.create = [](void* self, const WeftEnvironment* host, WeftCallback reply,
                      void* context) -> const WeftTransport* {
      auto& release = *static_cast<OtherRelease*>(self);
      const WeftPlugin& current = *release.current.get();
      release.instance[0] = *current.create(current.self, host, reply, context);
      release.instance[0].struct_size = release.size;
      return release.instance;
    };
  }

  size_t size;
  plugin::PluginTable current{"careless", 1, Careless::Create};
  WeftPlugin table = *current.get();
  WeftTransport instance[2] = {};
};

TEST(Abi, FieldsThatAnOlderPluginLacksAreAbsent) {
  OtherRelease older(offsetof(WeftTransport, moves));
  TransportRegistry registry;
  ASSERT_OK(registry.AddTable(&older.table));
  ASSERT_OK_AND_ASSIGN(const auto host, TestHost::Create(registry, "careless"));
  EXPECT_EQ(host->transport().endpoint(), "here");
  EXPECT_EQ(host->transport().link(), nullptr);
  EXPECT_TRUE(host->transport().Moves(plugin::MemoryKind::kHost));
  EXPECT_FALSE(host->transport().Moves(plugin::MemoryKind::kGpu));
}

TEST(Abi, FieldsThatANewerPluginAddsAreIgnored) {
  OtherRelease newer(2 * sizeof(WeftTransport));
  TransportRegistry registry;
  ASSERT_OK(registry.AddTable(&newer.table));
  EXPECT_EQ(registry.List().back().capabilities, (Names{"link", "gpu"}));
}

TEST(Abi, AnErrorWithoutACodeIsStillAnError) {
  const WeftStatus error = {.struct_size = sizeof error, .message = "lost", .message_size = 4};
  const plugin::Status status = plugin::abi::FromC(&error);
  EXPECT_FALSE(status.ok());
  EXPECT_EQ(status.message(), "lost");
}

TEST(Abi, UnusableTablesAreRefused) {
  OtherRelease incomplete(offsetof(WeftTransport, release));
  TransportRegistry registry;
  WeftPlugin table = incomplete.table;
  table.abi_version = 99;
  EXPECT_FAILS(registry.AddTable(&table), "version 99", "rebuild");
  table = incomplete.table;
  table.struct_size = offsetof(WeftPlugin, create);
  EXPECT_FAILS(registry.AddTable(&table), "lacks");
  EXPECT_FAILS(registry.AddTable(nullptr), "no table");
  EXPECT_FAILS(registry.Add("Bad Name", 1, Careless::Create), "Bad Name", "lower-case");
  EXPECT_FAILS(registry.Add("inproc", 1, Careless::Create), "already");

  ASSERT_OK(registry.AddTable(&incomplete.table));
  EXPECT_FAILS(TestHost::Create(registry, "careless"), "lacks a required function");
}

TEST(Abi, ExceptionsAndDroppedCallbacksBecomeErrors) {
  TransportRegistry registry;
  ASSERT_OK(registry.Add("careless", 1, Careless::Create));
  ASSERT_OK(registry.Add("explosive", 1,
                         [](auto&, auto*) -> plugin::Status { throw std::runtime_error("bang"); }));
  EXPECT_FAILS(TestHost::Create(registry, "explosive"), "bang");
  ASSERT_OK_AND_ASSIGN(const auto host, TestHost::Create(registry, "careless"));
  EXPECT_FAILS(host->Offer(7, 1, {}).Wait(), "abandoned");
  EXPECT_FAILS(host->failure(7), "out of string");
  EXPECT_FAILS(host->Fetch(8, 1, {}, "").Wait(), "abandoned");
}

TEST(Inproc, DoesNotReachAnotherRegistry) {
  // The registries are gone by the time that their transports are used.
  ASSERT_OK_AND_ASSIGN(const auto a, TestHost::Create(TransportRegistry(), "inproc"));
  ASSERT_OK_AND_ASSIGN(const auto b, TestHost::Create(TransportRegistry(), "inproc"));
  EXPECT_FAILS(a->Connect(1, *b, 2, "secret").Wait(), "another process");
  ASSERT_OK_AND_ASSIGN(const std::string address, a->Listen("any text"));
  EXPECT_FAILS(b->Dial(1, address).Wait(), "nothing", address);
}

TEST(Inproc, GivesEachListenerItsOwnAddress) {
  const TransportRegistry registry;
  ASSERT_OK_AND_ASSIGN(const auto a, TestHost::Create(registry, "inproc"));
  ASSERT_OK_AND_ASSIGN(const auto b, TestHost::Create(registry, "inproc"));
  EXPECT_NE(a->Listen("worker").value(), b->Listen("worker").value());
}

// A folder that is on WEFT_PLUGIN_PATH.
class Discovery : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    const auto path = FindInstalledFile("-", "core/transport/testdata/libweft_pigeon.so");
    ASSERT_TRUE(path.has_value());
    std::ifstream file(*path, std::ios::binary);
    pigeon_.assign(std::istreambuf_iterator<char>(file), {});
    setenv("WEFT_PLUGIN_PATH", absl::StrCat("/no/such/folder::", folder_).c_str(), 1);
  }
  void TearDown() override { unsetenv("WEFT_PLUGIN_PATH"); }

  std::string Install(std::string_view name, std::string_view contents) {
    std::string path = absl::StrCat(folder_, "/", name);
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }

  std::string folder_ = ::testing::TempDir() + "pluginsXXXXXX";
  std::string pigeon_;
};

TEST_F(Discovery, LoadsAPluginOnlyWhenItIsNeeded) {
  const std::string path = Install("libweft_pigeon.so", pigeon_);
  const auto loaded = [&] { return dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr; };
  TransportRegistry registry;
  EXPECT_FALSE(registry.Contains("pigeon"));
  registry.AddInstalledPlugins();
  EXPECT_TRUE(registry.Contains("pigeon"));
  EXPECT_OK(TestHost::Create(registry, "inproc"));
  EXPECT_FAILS(TestHost::Create(registry, "owl"), "\"owl\"", "inproc, pigeon", "WEFT_PLUGIN_PATH");
  EXPECT_FALSE(loaded());

  EXPECT_FAILS(TestHost::Create(registry, "pigeon", {{"home", "barn"}}), "no pigeon in the barn");
  EXPECT_TRUE(loaded());
  EXPECT_EQ(registry.Names(), (Names{"pigeon", "inproc"}));
  const PluginInfo info = registry.List().front();
  EXPECT_EQ(info.path, path);
  EXPECT_EQ(info.priority, 200);
  EXPECT_FAILS(info.availability, "no pigeon in the loft");
}

TEST_F(Discovery, GivesEachBadFileItsReason) {
  const std::string text = Install("libweft_a.so", std::string(200, 'x'));
  const std::string cut = Install("libweft_b.so", pigeon_.substr(0, 5000));
  const std::string misnamed = Install("libweft_c.so", pigeon_);
  Dl_info library = {};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(&::testing::TempDir), &library), 0);
  ASSERT_EQ(symlink(library.dli_fname, (folder_ + "/libweft_d.so").c_str()), 0);
  ASSERT_EQ(mkfifo((folder_ + "/libweft_e.so").c_str(), 0600), 0);

  TransportRegistry registry;
  registry.AddInstalledPlugins();
  EXPECT_FAILS(TestHost::Create(registry, "a"), text, "not a shared library");
  EXPECT_FAILS(TestHost::Create(registry, "b"), cut, "truncated");
  EXPECT_FAILS(TestHost::Create(registry, "c"), misnamed, "rename it to libweft_pigeon.so");
  EXPECT_FAILS(TestHost::Create(registry, "d"), "does not export WeftGetTransportPlugin");
  EXPECT_FALSE(registry.Contains("e"));
  EXPECT_FAILS(registry.AddFile(folder_ + "/missing.so"), "missing.so", "No such file");
  EXPECT_OK(TestHost::Create(registry, "inproc"));
  EXPECT_FAILS(registry.List().back().availability, "does not export");
}

TEST_F(Discovery, AddsAFileUnderTheNameInItsTable) {
  TransportRegistry registry;
  ASSERT_OK(registry.AddFile(Install("anything.so", pigeon_)));
  EXPECT_EQ(registry.Names(), (Names{"pigeon", "inproc"}));
}

TEST_F(Discovery, NeverSearchesTheCurrentDirectory) {
  const std::string path = Install("libweft_owl.so", "");
  EXPECT_EQ(FindInstalledFile("libweft_owl.so", "-"), path);
  const std::unique_ptr<char, decltype(&free)> before(getcwd(nullptr, 0), &free);
  ASSERT_EQ(chdir(folder_.c_str()), 0);
  setenv("WEFT_PLUGIN_PATH", ":.:./", 1);
  EXPECT_EQ(FindInstalledFile("libweft_owl.so", "libweft_owl.so"), std::nullopt);
  for (const PluginFile& file : FindPluginFiles()) EXPECT_NE(file.name, "owl");
  EXPECT_EQ(chdir(before.get()), 0);
}

}  // namespace
}  // namespace weft
