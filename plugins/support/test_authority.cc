#include "plugins/support/test_authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <atomic>

#include "absl/log/check.h"

namespace weft::testing {
namespace {

std::shared_ptr<EVP_PKEY> NewKey() {
  return {EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
}

std::shared_ptr<BIO> Create(const std::string& path) {
  return {BIO_new_file(path.c_str(), "w"), BIO_free};
}

void Extend(X509* certificate, int kind, const char* value) {
  X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, kind, value);
  CHECK(X509_add_ext(certificate, extension, -1));
  X509_EXTENSION_free(extension);
}

}  // namespace

TestAuthority::TestAuthority() : key_(NewKey()) {
  certificate_ = Sign(key_.get(), {}, folder_ / "ca.pem");
}

TlsFiles TestAuthority::Issue(const CertificateTerms& terms) {
  const std::string stem = folder_ / std::to_string(++issued_);
  TlsFiles files = {stem + ".pem", stem + ".key", folder_ / "ca.pem"};
  const std::shared_ptr<EVP_PKEY> key = NewKey();
  Sign(key.get(), terms, files.certificate);
  CHECK(PEM_write_bio_PrivateKey(Create(files.key).get(), key.get(),
                                 terms.password.empty() ? nullptr : EVP_aes_128_cbc(), nullptr, 0,
                                 nullptr, const_cast<char*>(terms.password.c_str())));
  return files;
}

// The first is the authority's own.
std::shared_ptr<X509> TestAuthority::Sign(EVP_PKEY* key, const CertificateTerms& terms,
                                          const std::string& path) {
  static std::atomic<int> last_serial = 0;
  const int serial = ++last_serial;
  const std::string name = "test " + std::to_string(serial);
  std::shared_ptr<X509> made(X509_new(), X509_free);
  X509* const issuer = certificate_ != nullptr ? certificate_.get() : made.get();
  CHECK(X509_set_version(made.get(), X509_VERSION_3) &&
        ASN1_INTEGER_set(X509_get_serialNumber(made.get()), serial) &&
        X509_time_adj_ex(X509_getm_notBefore(made.get()), terms.first_day, 0, nullptr) &&
        X509_time_adj_ex(X509_getm_notAfter(made.get()), terms.last_day, 0, nullptr) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                   0) &&
        X509_set_issuer_name(made.get(), X509_get_subject_name(issuer)) &&
        X509_set_pubkey(made.get(), key));
  Extend(made.get(), NID_basic_constraints, issuer == made.get() ? "critical,CA:TRUE" : "CA:FALSE");
  if (!terms.usage.empty()) Extend(made.get(), NID_ext_key_usage, terms.usage.c_str());
  CHECK(X509_sign(made.get(), key_.get(), EVP_sha256()) > 0);
  CHECK(PEM_write_bio_X509(Create(path).get(), made.get()));
  return made;
}

}  // namespace weft::testing
