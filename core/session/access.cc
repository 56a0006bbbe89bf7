#include "core/session/access.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/comm/control.h"

namespace weft::internal {
namespace {

using Settings = std::map<std::string, std::string>;

// Whoever overhears a handshake can test guesses at leisure, so a password will not do.
constexpr size_t kMinTokenSize = 16;
constexpr size_t kMaxTokenSize = 4096;
constexpr std::string_view kHowToMakeOne = "; `openssl rand -hex 32` makes a good token";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

struct TlsFile {
  std::string Credentials::* field;
  const char* setting;
  const char* variable;
  const char* settings_variable;  // The fallback that every setting has.
  const char* description;
  const char* flag;
};

constexpr std::array<TlsFile, 3> kTlsFiles = {{
    {&Credentials::tls_certificate, "grpc.tls_cert", "WEFT_TLS_CERT", "WEFT_GRPC_TLS_CERT",
     "certificate", "--tls-cert"},
    {&Credentials::tls_key, "grpc.tls_key", "WEFT_TLS_KEY", "WEFT_GRPC_TLS_KEY", "key",
     "--tls-key"},
    {&Credentials::tls_authority, "grpc.tls_ca", "WEFT_TLS_CA", "WEFT_GRPC_TLS_CA", "authority",
     "--tls-ca"},
}};

// `source` says where `text` came from.
absl::StatusOr<std::string> ParseToken(std::string_view text, std::string_view source) {
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(text, kByteOrderMark));
  if (token.empty()) return InvalidArgument(source, " is empty", kHowToMakeOne);
  if (std::ranges::any_of(token, absl::ascii_iscntrl)) {
    return InvalidArgument(source, " is not one line of ASCII or UTF-8 text", kHowToMakeOne);
  }
  if (token.size() < kMinTokenSize || token.size() > kMaxTokenSize) {
    return InvalidArgument(source, " must have ", kMinTokenSize, " to ", kMaxTokenSize,
                           " characters", kHowToMakeOne);
  }
  return std::string(token);
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  const absl::StatusOr<File> file = File::Open(path);
  if (!file.ok()) return InvalidArgument("cannot read the token: ", file.status().message());
  if (file->size() > 2 * kMaxTokenSize) return InvalidArgument(path, " is too long to be a token");
  std::string text(file->size(), '\0');
  WEFT_RETURN_IF_ERROR(file->Read(0, std::as_writable_bytes(std::span(text))));
  return ParseToken(text, absl::StrCat("the token in ", path));
}

absl::StatusOr<std::string> FindToken(const Credentials& credentials) {
  if (!credentials.token.empty() && !credentials.token_file.empty()) {
    return InvalidArgument("give a token or a token file, but not both");
  }
  if (!credentials.token.empty()) return ParseToken(credentials.token, "the token");
  if (!credentials.token_file.empty()) return ReadToken(credentials.token_file);
  // An empty variable is an error, since it is what a script's failure to read the token leaves.
  const char* variable = std::getenv("WEFT_TOKEN");
  if (variable != nullptr) return ParseToken(variable, "WEFT_TOKEN");
  return "";
}

void SetFromVariable(const char* variable, const char* setting, Settings& settings) {
  const char* path = std::getenv(variable);
  if (path != nullptr && *path != '\0') settings.emplace(setting, path);
}

bool Has(const Settings& settings, const TlsFile& file) {
  const auto entry = settings.find(file.setting);
  return entry != settings.end() && !entry->second.empty();
}

}  // namespace

absl::Status AddTlsFiles(const Credentials& credentials, Settings& settings) {
  bool uses_tls = false;
  for (const TlsFile& file : kTlsFiles) {
    const std::string& path = credentials.*file.field;
    if (!path.empty()) settings[file.setting] = path;
    SetFromVariable(file.settings_variable, file.setting, settings);
    uses_tls |= Has(settings, file);
  }
  if (!uses_tls) return absl::OkStatus();
  for (const TlsFile& file : kTlsFiles) {
    if (Has(settings, file)) continue;
    return InvalidArgument("TLS needs a certificate, a key and an authority, but has no ",
                           file.description, " (", file.flag, " or ", file.variable, ")");
  }
  return absl::OkStatus();
}

absl::StatusOr<Access> Access::Resolve(const Credentials& credentials, Settings settings) {
  WEFT_ASSIGN_OR_RETURN(std::string token, FindToken(credentials));
  for (const TlsFile& file : kTlsFiles) SetFromVariable(file.variable, file.setting, settings);
  WEFT_RETURN_IF_ERROR(AddTlsFiles(credentials, settings));
  return Access{std::move(token), std::move(settings)};
}

bool Access::is_guarded() const { return !token.empty() || Has(settings, kTlsFiles[0]); }

std::string MakeToken() { return absl::BytesToHexString(comm::RandomBytes(32)); }

}  // namespace weft::internal
