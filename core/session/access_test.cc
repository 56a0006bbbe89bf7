#include "core/session/access.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "absl/strings/match.h"
#include "core/base/test_files.h"
#include "core/base/testing.h"

namespace weft::internal {
namespace {

using Settings = std::map<std::string, std::string>;

class AccessTest : public ::testing::Test {
 protected:
  AccessTest() {
    for (const char* name : {"WEFT_TOKEN", "WEFT_TLS_CERT", "WEFT_TLS_KEY", "WEFT_TLS_CA",
                             "WEFT_GRPC_TLS_CERT", "WEFT_GRPC_TLS_KEY", "WEFT_GRPC_TLS_CA"}) {
      unsetenv(name);
    }
  }

  absl::StatusOr<Access> FromFile(const std::string& contents) const {
    testing::WriteFile(path_, contents);
    return Access::Resolve({.token_file = path_}, {});
  }

  const testing::TempFolder folder_;
  const std::string path_ = folder_ / "saved";
  const std::string token_ = MakeToken();
};

TEST_F(AccessTest, ATokenIsTheSameHoweverItWasSaved) {
  EXPECT_NE(token_, MakeToken());
  for (const char* before : {"", "\xEF\xBB\xBF", "\n  "}) {
    for (const char* after : {"", "\n", "\r\n", "\r", " \t\r\n\r\n"}) {
      const std::string text = before + token_ + after;
      setenv("WEFT_TOKEN", text.c_str(), 1);
      EXPECT_EQ(Access::Resolve({}, {}).value().token, token_);
      setenv("WEFT_TOKEN", "only a fallback, and not used", 1);
      EXPECT_EQ(FromFile(text).value().token, token_);
      EXPECT_EQ(Access::Resolve({.token = text}, {}).value().token, token_);
    }
  }
}

TEST_F(AccessTest, ABadTokenIsRefusedAndNotQuoted) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : token_) utf16 += {c, '\0'};
  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {"\xEF\xBB\xBF\r\n", "empty"},
      {token_.substr(0, 15), "16 to 4096"},
      {token_ + std::string(4096, 'x'), "16 to 4096"},
      {token_ + std::string(1 << 20, 'x'), "too long"},
      {token_ + "\n" + token_, "one line"},
      {utf16, "UTF-8"},
  };
  for (const auto& [contents, complaint] : cases) {
    const absl::Status status = FromFile(contents).status();
    EXPECT_FAILS(status, path_, complaint);
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_FALSE(absl::StrContains(status.message(), token_.substr(0, 15)));
  }
  EXPECT_FAILS(Access::Resolve({.token_file = folder_ / "no"}, {}), "token", folder_ / "no");
  EXPECT_FAILS(Access::Resolve({.token_file = folder_.path()}, {}), "token", folder_.path());
  EXPECT_FAILS(Access::Resolve({.token = token_, .token_file = path_}, {}), "not both");
  setenv("WEFT_TOKEN", "", 1);
  EXPECT_FAILS(Access::Resolve({}, {}), "WEFT_TOKEN is empty");
}

TEST_F(AccessTest, TlsNeedsAllThreeFilesFromWhereverTheyCome) {
  EXPECT_FALSE(Access::Resolve({}, {{"grpc.tls_cert", ""}}).value().is_guarded());
  EXPECT_FAILS(Access::Resolve({.tls_key = "key"}, {}), "no certificate", "--tls-cert");
  setenv("WEFT_TLS_CERT", "only a fallback", 1);
  setenv("WEFT_TLS_KEY", "key", 1);
  EXPECT_FAILS(Access::Resolve({}, {}), "no authority", "WEFT_TLS_CA");

  setenv("WEFT_GRPC_TLS_CA", "ca", 1);
  const Settings expected = {
      {"grpc.tls_cert", "cert"}, {"grpc.tls_key", "key"}, {"grpc.tls_ca", "ca"}};
  for (const auto& access : {Access::Resolve({.tls_certificate = "cert"}, {}),
                             Access::Resolve({}, {{"grpc.tls_cert", "cert"}})}) {
    ASSERT_OK(access);
    EXPECT_EQ(access->settings, expected);
    EXPECT_TRUE(access->is_guarded());
  }
}

}  // namespace
}  // namespace weft::internal
