#include "tools/weft/job/host_file.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/base/test_files.h"
#include "core/base/testing.h"

namespace weft::cli {
namespace {

std::string Listed(std::string_view contents) {
  const absl::StatusOr<std::vector<std::string>> hosts = ParseHostFile(contents, "hosts");
  return hosts.ok() ? absl::StrJoin(*hosts, " ") : hosts.status().ToString();
}

std::string Utf16(std::u16string_view text, bool is_little_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const char low = static_cast<char>(unit);
    const char high = static_cast<char>(unit >> 8);
    bytes += is_little_endian ? std::string{low, high} : std::string{high, low};
  }
  return bytes;
}

TEST(HostFileTest, ReadsTheSameWorkersHoweverTheyAreTyped) {
  constexpr std::u16string_view kWide = u"\uFEFF# \u010A\u00FC\r\nnode1\r\n192.0.2.2:81\r\n";
  for (const std::string& contents : std::vector<std::string>{
           "node1:7070\n192.0.2.2:81\n",
           "node1\n192.0.2.2:81",
           "# rack 1\n\n  node1  # has the GPU, too\n\n#node9\n\t192.0.2.2:81\t\n\n\n",
           "\xEF\xBB\xBFnode1\r\n192.0.2.2:81\r\n",
           "node1\r192.0.2.2:81\r",
           "node1, 192.0.2.2:81,\n",
           "node1 : 7070\n192.0.2.2: 81\xC2\xA0\n",
           "node1 slots=4\n192.0.2.2:81\tslots = 2 max-slots=8\n",
           "node1\nnode1\nNODE1\n192.0.2.2:81\nnode1\n",
           Utf16(kWide, true),
           Utf16(kWide, false),
       }) {
    EXPECT_EQ(Listed(contents), "node1:7070 192.0.2.2:81") << contents;
  }
}

TEST(HostFileTest, ReadsIpv6) {
  EXPECT_EQ(Listed("::1\n[fd00::2]\n[fd00::2]:81\nfe80::1%eth0\nfd00:: slots=2"),
            "[::1]:7070 [fd00::2]:7070 [fd00::2]:81 [fe80::1%eth0]:7070 [fd00::]:7070");
}

TEST(HostFileTest, NamesTheFileAndLineOfAMistake) {
  for (const char* line : {"b:0", "b:65536", "b:port", "b:", ":81", "81", "tcp://b:81", "me@b",
                           "n[1-3]", "[::1", "b:1:2", "[b]:81"}) {
    EXPECT_FAILS(ParseHostFile(absl::StrCat("a\r\n\r\n", line), "hosts"), "hosts:3: ", line,
                 "HOST:PORT");
  }
  EXPECT_FAILS(ParseHostFile("a 81", "hosts"), "hosts:1: ", "unexpected \"81\" after a");
  EXPECT_FAILS(ParseHostFile("a port=81", "hosts"), "hosts:1: ", "port=81");
  EXPECT_FAILS(ParseHostFile("a:7070\nb\na", "hosts"), "hosts:3: ", "a:7070 is on line 1");
  EXPECT_FAILS(ParseHostFile("# none yet\n", "hosts"), "hosts lists no workers");
  EXPECT_FAILS(ParseHostFile(Utf16(u"a\n", true), "hosts"), "hosts is not a host file", "UTF-8");
}

TEST(HostFileTest, PutsAFilesWorkersInItsPlace) {
  const testing::TempFolder folder;
  testing::WriteFile(folder / "hosts", "b\nc:3\n");
  EXPECT_EQ(ExpandHostFiles({"a:1", folder / "hosts", "d:4"}).value(),
            (std::vector<std::string>{"a:1", "b:7070", "c:3", "d:4"}));
  EXPECT_FAILS(ExpandHostFiles({folder / "lost"}), "lost", "HOST:PORT", "No such file");
  EXPECT_FAILS(ExpandHostFiles({folder.path()}), "Is a directory");
  EXPECT_FAILS(ExpandHostFiles({"/dev/zero"}), "too long");
}

TEST(HostFileTest, AddsAPortOnlyWhereNoneIs) {
  EXPECT_EQ(WithDefaultPort("0.0.0.0"), "0.0.0.0:7070");
  EXPECT_EQ(WithDefaultPort("::"), "[::]:7070");
  for (const char* kept : {"a:0", "[::]:1", "7070", ""}) EXPECT_EQ(WithDefaultPort(kept), kept);
}

}  // namespace
}  // namespace weft::cli
