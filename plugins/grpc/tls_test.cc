#include <gtest/gtest.h>

#include <cstdlib>
#include <sstream>
#include <string>

#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/base/testing.h"
#include "core/transport/conformance/conformance.h"
#include "plugins/support/test_authority.h"
#include "plugins/support/test_caller.h"

namespace weft::plugin::rpc {
namespace {

using conformance::TestHost;
using testing::Contents;
using testing::TestAuthority;
using testing::TlsFiles;

// A dial that waited for its timeout would outlast the test's patience.
constexpr int64_t kAnHourMs = 3'600'000;

TestHost::Settings SettingsFor(const TlsFiles& files) {
  return {{"tls_cert", files.certificate}, {"tls_key", files.key}, {"tls_ca", files.authority}};
}

absl::StatusOr<std::unique_ptr<TestHost>> NewHost(const TlsFiles& files) {
  return TestHost::Create(*TransportRegistry::Default(), "grpc", SettingsFor(files));
}

TestHost::Settings LastingSettings() {
  static TestAuthority authority;
  static const TlsFiles kFiles = authority.Issue();
  return SettingsFor(kFiles);
}

class TlsTest : public ::testing::Test {
 protected:
  // gRPC notes a failed handshake at the level INFO, and must have nothing else to say.
  void SetUp() override { ::testing::internal::CaptureStderr(); }
  void TearDown() override {
    server_.reset();
    std::istringstream log(::testing::internal::GetCapturedStderr());
    for (std::string line; std::getline(log, line);) {
      EXPECT_TRUE((line.starts_with('I') && line.find("Handshake failed") != std::string::npos) ||
                  line.find("before absl::InitializeLog") != std::string::npos)
          << line;
    }
  }

  void Listen(const TlsFiles& files, std::string_view address = "127.0.0.1:0") {
    server_ = NewHost(files).value();
    address_ = server_->Listen(address).value();
  }
  absl::Status Dial(const TlsFiles& files) {
    WEFT_ASSIGN_OR_RETURN(const auto client, NewHost(files));
    return client->Dial(1, address_, kAnHourMs).Wait();
  }
  void ExpectRefusal(const TlsFiles& files, std::string_view words) {
    const absl::Status status = Dial(files);
    EXPECT_FAILS(status, address_, words);
    EXPECT_EQ(status.code(), absl::StatusCode::kUnauthenticated);
    EXPECT_TRUE(server_->accepted().empty());
  }

  std::string Write(std::string_view contents) {
    std::string path = folder_ / std::to_string(++written_);
    testing::WriteFile(path, contents);
    return path;
  }
  TlsFiles TrustingBoth(TlsFiles files) {
    files.authority = Write(Contents(ours_.authority) + Contents(theirs_.authority));
    return files;
  }

  const testing::TempFolder folder_;
  int written_ = 0;
  TestAuthority authority_;
  TestAuthority other_authority_;
  const TlsFiles ours_ = authority_.Issue();
  const TlsFiles theirs_ = other_authority_.Issue();
  std::unique_ptr<TestHost> server_;
  std::string address_;
};

TEST_F(TlsTest, AdmitsAnyCertificateOfTheAuthorityUnderAnyName) {
  for (const char* address : {"127.0.0.1:0", "localhost:0"}) {
    Listen(ours_, address);
    EXPECT_OK(Dial(authority_.Issue({.usage = "clientAuth"})));
  }
}

TEST_F(TlsTest, RefusesAnUntrustedOrMissingCertificateAndSaysSoAtOnce) {
  Listen(ours_);
  ExpectRefusal(TrustingBoth(theirs_), "it refused the TLS certificate");
  ExpectRefusal({}, "it requires TLS");
  EXPECT_OK(Dial(ours_));
}

TEST_F(TlsTest, DoesNotTalkToAnUntrustedOrPlainListener) {
  Listen(TrustingBoth(theirs_));
  ExpectRefusal(ours_, "its TLS certificate is not trusted");
  Listen({});
  ExpectRefusal(ours_, "it does not use TLS");
}

TEST_F(TlsTest, NeverTrustsTheSystemsRoots) {
  const auto variables = {"SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"};
  for (const char* name : variables) setenv(name, theirs_.authority.c_str(), 1);
  Listen(TrustingBoth(theirs_));
  ExpectRefusal(ours_, "not trusted");
  Listen(ours_);
  ExpectRefusal(TrustingBoth(theirs_), "refused");
  for (const char* name : variables) unsetenv(name);
}

TEST_F(TlsTest, GarbageAHalfHandshakeAndSilenceLeaveItServing) {
  Listen(ours_);
  const Caller silent(address_);
  const Caller half(address_);
  half.Say("\x16\x03\x01\x02\x01\x01");
  const Caller garbage(address_);
  garbage.Say(Garbage(4096));
  EXPECT_TRUE(garbage.IsDropped());
  EXPECT_TRUE(server_->accepted().empty());
  EXPECT_OK(Dial(ours_));
}

TEST_F(TlsTest, WaitsForAWorkerThatIsStartingBehindAPortForwarder) {
  HostPort address = {"127.0.0.1", 0};
  std::shared_ptr<TcpSocket> forwarder;
  ASSERT_TRUE(TcpSocket::Listen(&address, &forwarder).ok());
  const auto client = NewHost(ours_).value();
  const conformance::Outcome dialled = client->Dial(1, address.ToString(), kAnHourMs);
  for (int dropped = 0; dropped < 4; ++dropped) {
    std::string caller;
    ASSERT_TRUE(testing::Eventually([&] { return forwarder->Accept(&caller) != nullptr; }));
  }
  forwarder.reset();
  Listen(ours_, address.ToString());
  EXPECT_OK(dialled.Wait());
}

TEST_F(TlsTest, TakesFilesAsEditorsSaveThem) {
  const auto resaved = [](const std::string& path) {
    return "\xef\xbb\xbf" + absl::StrReplaceAll(Contents(path), {{"\n", "\r\n"}});
  };
  std::string key = resaved(ours_.key);
  key.resize(key.size() - 2);
  const TlsFiles files = {Write(resaved(ours_.certificate) + "\r\n"), Write(key),
                          Write(resaved(theirs_.authority) + resaved(ours_.authority))};
  Listen(files);
  EXPECT_OK(Dial(files));
  const std::string both = Write(Contents(ours_.key) + Contents(ours_.certificate));
  EXPECT_OK(Dial({both, both, ours_.authority}));
}

TEST_F(TlsTest, NamesABadFileAtTheStart) {
  const auto& [certificate, key, authority] = ours_;
  const std::string missing = folder_ / "missing";
  const std::string junk = Write(Garbage(500));
  const std::string cut = Write(Contents(certificate).substr(0, 200));
  EXPECT_FAILS(NewHost({certificate, "", authority}), "grpc.tls_key", "no key");
  EXPECT_FAILS(NewHost({certificate, key, ""}), "no authority");
  EXPECT_FAILS(NewHost({certificate, missing, authority}), missing, "No such file");
  EXPECT_FAILS(NewHost({certificate, key, folder_.path()}), "authority", "Is a directory");
  EXPECT_FAILS(NewHost({Write(std::string(2 * kMiB, 'x')), key, authority}), "larger than");
  EXPECT_FAILS(NewHost({junk, key, authority}), junk, "no certificate");
  EXPECT_FAILS(NewHost({certificate, key, Write("")}), "no certificate");
  EXPECT_FAILS(NewHost({cut, key, authority}), cut, "damaged");
  EXPECT_FAILS(NewHost({certificate, certificate, authority}), "no private key");
  EXPECT_FAILS(NewHost({certificate, theirs_.key, authority}), theirs_.key, "not the key of");
  EXPECT_FAILS(NewHost({certificate, key, theirs_.authority}), "not signed by", theirs_.authority);
  EXPECT_FAILS(NewHost(authority_.Issue({.password = "open sesame"})), "needs a password");
  EXPECT_FAILS(NewHost(authority_.Issue({.first_day = -9, .last_day = -2})), "expired at 20");
  EXPECT_FAILS(NewHost(authority_.Issue({.first_day = 2, .last_day = 9})), "not valid until");
  EXPECT_FAILS(NewHost(authority_.Issue({.usage = "serverAuth"})), "clientAuth");
  EXPECT_FAILS(NewHost(authority_.Issue({.usage = "clientAuth"})).value()->Listen("127.0.0.1:0"),
               "serverAuth");
}

}  // namespace
}  // namespace weft::plugin::rpc

WEFT_CONFORMANCE_SUITE(GrpcOverTls, {.transport = "grpc",
                                     .settings = weft::plugin::rpc::LastingSettings(),
                                     .largest = 2 << 20,
                                     .in_flight = 200});
