#ifndef CORE_SESSION_CREDENTIALS_H_
#define CORE_SESSION_CREDENTIALS_H_

#include <string>

namespace weft {

// How workers, clients and ranks know each other from strangers; see docs/security.md. Either a
// token or TLS lets a process listen beyond loopback, and it may have both.
//
// What is left empty comes from the variables WEFT_TOKEN, WEFT_TLS_CERT, WEFT_TLS_KEY and
// WEFT_TLS_CA.
struct Credentials {
  // A secret that every member holds: one line of at least 16 characters. It is never sent, and it
  // encrypts nothing.
  std::string token;
  // A file that holds the token, in its place.
  std::string token_file;

  // For mutual TLS, the paths of three PEM files: this process's certificate, its key, and the
  // certificate of the authority that signs every member's.
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_authority;
};

}  // namespace weft

#endif  // CORE_SESSION_CREDENTIALS_H_
