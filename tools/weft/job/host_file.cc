#include "tools/weft/job/host_file.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/session/group/address.h"
#include "core/tensorweft.h"

namespace weft::cli {
namespace {

constexpr size_t kLargestFile = kMiB;
constexpr size_t kLongestQuote = 80;
constexpr std::string_view kForms = "HOST or HOST:PORT, as in node1, 192.0.2.1:7070 or [::1]:7070";

bool IsIpv6(std::string_view text) {
  in6_addr address{};
  const std::string without_zone(text.substr(0, text.find('%')));
  return inet_pton(AF_INET6, without_zone.c_str(), &address) == 1;
}

// A name, an IPv4 address, or an IPv6 one in brackets. A bare number is a port that lost its host.
bool IsHost(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) return IsIpv6(text.substr(1, text.size() - 2));
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(".-_", c);
  };
  return !std::ranges::all_of(text, absl::ascii_isdigit) && absl::ascii_isalnum(text[0]) &&
         std::ranges::all_of(text, is_allowed);
}

// The host is left for whoever dials it to judge.
bool HasPort(std::string_view text) {
  const absl::StatusOr<internal::HostPort> address = internal::ParseAddress(text);
  return address.ok() && address->port > 0 && !address->host.empty() &&
         !absl::StrContains(text, '/');
}

// Windows PowerShell's `>` writes UTF-16. Hosts are ASCII, so other letters need not survive.
std::string FromUtf16(std::string_view bytes, bool is_little_endian) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const char low = bytes[is_little_endian ? i : i + 1];
    const char high = bytes[is_little_endian ? i + 1 : i];
    text += high == 0 && absl::ascii_isascii(low) ? low : '?';
  }
  return text;
}

std::string ToPlainText(std::string_view contents) {
  const bool is_little_endian = contents.starts_with("\xFF\xFE");
  const std::string text = is_little_endian || contents.starts_with("\xFE\xFF")
                               ? FromUtf16(contents.substr(2), is_little_endian)
                               : std::string(contents);
  // A byte order mark, which joining files leaves anywhere, and a no-break space from a web page.
  return absl::StrReplaceAll(
      text, {{"\xEF\xBB\xBF", ""}, {"\xC2\xA0", " "}, {"\t", " "}, {"\r\n", "\n"}, {"\r", "\n"}});
}

// Drops the spaces round ":" and "=", so that the rest part an entry's words.
std::vector<std::string> WordsOf(std::string_view entry) {
  std::vector<std::string> words;
  for (const std::string_view word : absl::StrSplit(entry, ' ', absl::SkipEmpty())) {
    const bool follows_sign =
        !words.empty() && (words.back().ends_with('=') ||
                           (words.back().ends_with(':') && !words.back().ends_with("::")));
    if (words.empty() || !(follows_sign || word[0] == ':' || word[0] == '=')) words.emplace_back();
    words.back() += word;
  }
  return words;
}

// mpirun's counts of processes. A worker uses all of its machine's cores.
bool IsSlots(std::string_view word) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
  const std::string key = absl::StrReplaceAll(absl::AsciiStrToLower(parts.first), {{"-", "_"}});
  uint32_t count = 0;
  return (key == "slots" || key == "max_slots" || key == "cpu") &&
         absl::SimpleAtoi(parts.second, &count);
}

class HostList {
 public:
  absl::Status Add(std::string_view entry, int line) {
    const std::vector<std::string> words = WordsOf(entry);
    std::string address = WithDefaultPort(words[0]);
    if (!HasPort(address) || !IsHost(address.substr(0, address.rfind(':')))) {
      return InvalidArgument("\"", words[0].substr(0, kLongestQuote), "\" is not ", kForms);
    }
    const auto extra = std::find_if_not(words.begin() + 1, words.end(), IsSlots);
    if (extra != words.end()) {
      return InvalidArgument("unexpected \"", extra->substr(0, kLongestQuote), "\" after ",
                             words[0], "; give each worker a line, with ", kForms);
    }
    const Mention mention = {line, address == words[0]};
    const auto [first, is_new] = mentions_.emplace(absl::AsciiStrToLower(address), mention);
    if (is_new) {
      addresses_.push_back(std::move(address));
    } else if (mention.has_port || first->second.has_port) {
      // Schedulers list a host once for each of its cores, but a port that is repeated is a slip.
      return InvalidArgument(address, " is on line ", first->second.line, " already");
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  struct Mention {
    int line;
    bool has_port;
  };

  std::map<std::string, Mention> mentions_;
  std::vector<std::string> addresses_;
};

// It may be a pipe, as in `--cluster <(scontrol show hostnames)`.
absl::StatusOr<std::string> ReadHostFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string contents(kLargestFile + 1, '\0');
  if (file) contents.resize(std::fread(contents.data(), 1, contents.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) {
    const char* reason = std::strerror(errno);
    return InvalidArgument("--cluster: \"", path,
                           "\" is not HOST:PORT, as in 127.0.0.1:7070 or [::1]:7070, and cannot be "
                           "read as a host file: ",
                           reason);
  }
  if (contents.size() > kLargestFile) {
    return InvalidArgument("--cluster: ", path, " is too long to be a host file");
  }
  return contents;
}

}  // namespace

std::string WithDefaultPort(std::string_view address) {
  if (IsIpv6(address)) return absl::StrCat("[", address, "]:", internal::kDefaultPort);
  if (IsHost(address)) return absl::StrCat(address, ":", internal::kDefaultPort);
  return std::string(address);
}

absl::StatusOr<std::vector<std::string>> ParseHostFile(std::string_view contents,
                                                       std::string_view path) {
  const std::string text = ToPlainText(contents);
  if (absl::StrContains(text, '\0')) {
    return InvalidArgument(path, " is not a host file: it must be text, saved as UTF-8");
  }
  HostList hosts;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    for (const std::string_view entry :
         absl::StrSplit(line.substr(0, line.find('#')), ',', absl::SkipWhitespace())) {
      WEFT_RETURN_IF_ERROR(Annotate(hosts.Add(entry, number), absl::StrCat(path, ":", number)));
    }
  }
  if (hosts.addresses().empty()) {
    return InvalidArgument(path, " lists no workers; give each a line, with ", kForms);
  }
  return hosts.addresses();
}

absl::StatusOr<std::vector<std::string>> ExpandHostFiles(const std::vector<std::string>& items) {
  std::vector<std::string> addresses;
  for (const std::string& item : items) {
    if (HasPort(item)) {
      addresses.push_back(item);
      continue;
    }
    WEFT_ASSIGN_OR_RETURN(const std::string contents, ReadHostFile(item));
    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> listed, ParseHostFile(contents, item));
    addresses.insert(addresses.end(), listed.begin(), listed.end());
  }
  return addresses;
}

}  // namespace weft::cli
