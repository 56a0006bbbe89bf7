// What is checked before any card is needed.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "core/base/testing.h"
#include "core/transport/conformance/test_host.h"
#include "plugins/gdr/twin.h"
#include "plugins/gdr/wire.h"

namespace weft::plugin::gdr {
namespace {

absl::Status CreateWith(const conformance::TestHost::Settings& settings) {
  return conformance::TestHost::Create(*TransportRegistry::Default(), "gdr", settings).status();
}

TEST(StartupTest, NamesABadSettingAndItsRange) {
  EXPECT_FAILS(CreateWith({{"queue_depth", "3"}}), "gdr.queue_depth", "from 4 to 65536");
  EXPECT_FAILS(CreateWith({{"staging_bytes", "1MiB"}}), "gdr.staging_bytes", "\"1MiB\"");
  EXPECT_FAILS(CreateWith({{"gid_index", "-1"}}), "gdr.gid_index");
  EXPECT_FAILS(CreateWith({{"keep_polling", "yes"}}), "gdr.keep_polling", "from 0 to 1");
}

TEST(StartupTest, NamesALibraryThatIsMissingOrIsAnotherOne) {
  EXPECT_FAILS(CreateWith({{"verbs_library", "/missing.so"}}), "/missing.so", "install rdma-core");
  EXPECT_FAILS(CreateWith({{"cm_library", "/missing.so"}}), "librdmacm", "gdr.cm_library");
  EXPECT_FAILS(CreateWith({{"verbs_library", "libm.so.6"}}), "libm.so.6 lacks ibv_");
}

TEST(TwinTest, ChecksEachFieldOfAnEndpoint) {
  const auto parse = [](const std::function<void(Twin&)>& damage) {
    Twin twin = {1, {{.ip = "abcd"}}, 1024, 1 << 30, 16, {4096, 64, 2}};
    damage(twin);
    Twin parsed;
    const bool ok = Twin::Parse(twin.Serialize(), &parsed).ok();
    EXPECT_TRUE(!ok || parsed.Serialize() == twin.Serialize());
    return ok;
  };
  EXPECT_TRUE(parse([](Twin&) {}));
  EXPECT_FALSE(parse([](Twin& twin) { twin.listeners.clear(); }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.listeners[0].ip = "abcde"; }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.queue_depth = 2; }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.max_message_bytes = 0; }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.max_reads_served = 0; }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.leases.size = 7; }));
  EXPECT_FALSE(parse([](Twin& twin) { twin.leases.address = UINT64_MAX - 8; }));
  Twin twin;
  EXPECT_THAT(Twin::Parse("\x08\x01", &twin).message(), ::testing::HasSubstr("version 1"));
  EXPECT_FALSE(Twin::Parse("\xff", &twin).ok());
}

TEST(TicketTest, FitsARequestAndDependsOnEveryByteOfTheSecretAndOnTheNonce) {
  const std::string secret(100, 's');
  const std::string ticket = Ticket(Wire::kLink, secret, "nonce");
  EXPECT_LE(ticket.size(), 56);
  EXPECT_NE(Ticket(Wire::kBulk, secret, "nonce").substr(1), ticket.substr(1));
  EXPECT_NE(Ticket(Wire::kLink, secret, "other"), ticket);
  for (size_t i = 0; i < secret.size(); ++i) {
    std::string other = secret;
    other[i] ^= 1;
    EXPECT_NE(Ticket(Wire::kLink, other, "nonce"), ticket) << i;
  }
}

}  // namespace
}  // namespace weft::plugin::gdr
