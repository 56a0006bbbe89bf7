// Every socket on which a real worker listens, with and without TLS.

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "plugins/support/test_authority.h"
#include "plugins/support/test_caller.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using plugin::Caller;
using ::testing::Contains;
using ::testing::HasSubstr;

struct Listener {
  plugin::SocketAddress address;
  int type = 0;
};

// The rows of /proc/PID/net/TABLE for the sockets that the process itself holds.
std::vector<Words> SocketsOf(pid_t pid, std::string_view table, size_t inode_column) {
  std::set<std::string> held;
  for (const auto& entry :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", pid, "/fd"))) {
    std::error_code closed;
    held.insert(std::filesystem::read_symlink(entry, closed));
  }
  std::vector<Words> rows;
  std::ifstream file(absl::StrCat("/proc/", pid, "/net/", table));
  for (std::string line; std::getline(file, line);) {
    Words row = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (held.contains("socket:[" + row.at(inode_column) + "]")) rows.push_back(std::move(row));
  }
  return rows;
}

// Any that is open beyond 127.0.0.1 is a failure.
std::vector<Listener> ListenersOf(pid_t pid) {
  for (const char* table : {"tcp6", "udp", "udp6"}) {
    EXPECT_THAT(SocketsOf(pid, table, 9), ::testing::IsEmpty()) << table;
  }
  std::vector<Listener> listeners;
  for (const Words& row : SocketsOf(pid, "tcp", 9)) {
    if (row[3] != "0A") continue;  // TCP_LISTEN.
    EXPECT_THAT(row[1], ::testing::StartsWith("0100007F:"));
    Listener& listener = listeners.emplace_back(Listener{.type = SOCK_STREAM});
    reinterpret_cast<sockaddr_in&>(listener.address.storage) = {
        AF_INET, htons(std::stoi(row[1].substr(9), nullptr, 16)), {htonl(INADDR_LOOPBACK)}};
  }
  for (const Words& row : SocketsOf(pid, "unix", 6)) {
    if (row[3] != "00010000") continue;  // It accepts connections.
    Listener& listener = listeners.emplace_back(Listener{.type = std::stoi(row[4])});
    auto& address = reinterpret_cast<sockaddr_un&>(listener.address.storage);
    address.sun_family = AF_UNIX;
    listener.address.size =
        offsetof(sockaddr_un, sun_path) + row.at(7).copy(address.sun_path, sizeof address.sun_path);
    if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  }
  return listeners;
}

Words FlagsFor(const TlsFiles& files) {
  return {"--tls-cert", files.certificate, "--tls-key", files.key, "--tls-ca", files.authority};
}

class ListenersTest : public ::testing::Test {
 protected:
  Outcome Run(const std::string& cluster, const Words& flags) const {
    std::filesystem::remove(folder_ / "y.npy");
    return Weft(Words{"run", path_, "--input", folder_ / "x.npy", "--output", folder_ / "y.npy",
                      "--cluster", cluster, "--json"} +
                flags);
  }

  // Returns the edges of the run's report.
  nlohmann::json ExpectRunOver(std::string_view transport, const std::string& cluster,
                               const Words& flags) const {
    const Outcome outcome = Run(cluster, flags);
    EXPECT_TRUE(Succeeded(outcome));
    if (outcome.status != 0) return {};
    EXPECT_TRUE(model_.IsRightInFile(folder_ / "y.npy"));
    nlohmann::json edges = nlohmann::json::parse(outcome.out)["edges"];
    EXPECT_FALSE(edges.empty());
    for (const nlohmann::json& edge : edges) EXPECT_EQ(edge["transport"], std::string(transport));
    return edges;
  }

  const TempFolder folder_;
  const RotationModel model_;
  const std::string path_ = model_.Write(folder_.path());
  const Words root_ = {"--model-root", folder_.path()};
  TestAuthority authority_;
};

TEST_F(ListenersTest, AWorkerServesAfterGarbageAtEachOfItsSockets) {
  WriteFile(folder_ / "token", "a token that is long enough\n");
  for (const Words& flags :
       {Words{"--token-file", folder_ / "token"}, FlagsFor(authority_.Issue())}) {
    SCOPED_TRACE(flags[0]);
    const WorkerProcess worker(root_ + flags);
    const WorkerProcess other(root_ + flags);
    const std::vector<Listener> listeners = ListenersOf(worker.pid());
    ASSERT_EQ(listeners.size(), 2) << "grpc's and shm's; another belongs in docs/security.md";
    std::deque<Caller> lingering;
    for (const auto& [address, type] : listeners) {
      for (const size_t size : {0, 1, 48, 1000, 100'000}) {
        const Caller& caller = lingering.emplace_back(address, type);
        ASSERT_TRUE(caller.is_connected());
        if (size > 0) caller.Say(plugin::Garbage(size, size));
        EXPECT_TRUE(size < 1000 || caller.IsDropped());
      }
    }
    for (const char* transport : {"shm", "tcp", "grpc"}) {
      ExpectRunOver(transport, worker.address() + "," + other.address(),
                    flags + Words{"--transport", transport});
    }
    EXPECT_EQ(ListenersOf(worker.pid()).size(), 2) << "tcp listens only while a pair connects";
  }
}

TEST_F(ListenersTest, AModelRunsOverTlsWhichPassesOverTcpUnlessItIsNamed) {
  // As between machines, shm is of no use.
  setenv("WEFT_SHM_RING_BYTES", "1", 1);
  const absl::Cleanup restore = [] { unsetenv("WEFT_SHM_RING_BYTES"); };
  const WorkerProcess first(root_ + FlagsFor(authority_.Issue()));
  const WorkerProcess second(root_ + FlagsFor(authority_.Issue()));
  const std::string cluster = first.address() + "," + second.address();

  TestAuthority other;
  TlsFiles untrusted = other.Issue();
  const TlsFiles trusted = authority_.Issue();
  WriteFile(untrusted.authority, Contents(untrusted.authority) + Contents(trusted.authority));
  EXPECT_THAT(Run(cluster, FlagsFor(untrusted)).err, HasSubstr("refused the TLS certificate"));
  EXPECT_THAT(Run(cluster, {}).err, HasSubstr("requires TLS"));

  for (const nlohmann::json& edge : ExpectRunOver("grpc", cluster, FlagsFor(trusted))) {
    EXPECT_THAT(edge["rejected_transports"].get<Words>(),
                Contains(::testing::AllOf(::testing::StartsWith("tcp"), HasSubstr("TLS"))));
  }
  ExpectRunOver("tcp", cluster, FlagsFor(trusted) + Words{"--transport", "tcp"});
}

}  // namespace
}  // namespace weft::testing
