#ifndef PLUGINS_SUPPORT_TEST_AUTHORITY_H_
#define PLUGINS_SUPPORT_TEST_AUTHORITY_H_

#include <openssl/types.h>

#include <memory>
#include <string>

#include "core/base/test_files.h"

namespace weft::testing {

// Paths of PEM files.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string authority;
};

struct CertificateTerms {
  // From now.
  int first_day = -1;
  int last_day = 1;
  std::string usage;     // As "serverAuth". Empty: any.
  std::string password;  // Of the key's file. Empty: none.
};

// A new certificate authority. Its files, and those that it issues, last as long as it does.
class TestAuthority {
 public:
  TestAuthority();

  // The certificate names no host.
  TlsFiles Issue(const CertificateTerms& terms = {});

 private:
  std::shared_ptr<X509> Sign(EVP_PKEY* key, const CertificateTerms& terms, const std::string& path);

  const TempFolder folder_;
  const std::shared_ptr<EVP_PKEY> key_;
  std::shared_ptr<X509> certificate_;
  int issued_ = 0;
};

}  // namespace weft::testing

#endif  // PLUGINS_SUPPORT_TEST_AUTHORITY_H_
