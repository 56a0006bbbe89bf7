// Turns a user's Credentials into what a Host takes.

#ifndef CORE_SESSION_ACCESS_H_
#define CORE_SESSION_ACCESS_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "core/session/credentials.h"

namespace weft::internal {

// Holds the token that `weft launch` made for its ranks. It is not WEFT_TOKEN, since a rank may
// also be the client of workers that have another token, or none.
inline constexpr char kLaunchTokenVariable[] = "WEFT_LAUNCH_TOKEN";

// Ends the error for an address that nothing guards.
inline constexpr char kWaysBeyondLoopback[] =
    "Give a token (WEFT_TOKEN or --token-file), use TLS (--tls-cert, --tls-key and --tls-ca), or, "
    "if "
    "the network is trusted, pass --insecure. The library's options have the same three ways";

struct Access {
  // Reads the token's file, and falls back on the environment. No error quotes a token.
  static absl::StatusOr<Access> Resolve(const Credentials& credentials,
                                        std::map<std::string, std::string> settings);

  // Whether strangers are kept out, by a token or by TLS.
  bool is_guarded() const;

  std::string token;                            // Empty: none.
  std::map<std::string, std::string> settings;  // The user's, with the TLS files added.
};

// For members that this process starts, and that get a token from MakeToken. Adds the TLS files
// that `credentials` name, but none from the variables, which are meant for other machines.
absl::Status AddTlsFiles(const Credentials& credentials,
                         std::map<std::string, std::string>& settings);

std::string MakeToken();

}  // namespace weft::internal

#endif  // CORE_SESSION_ACCESS_H_
