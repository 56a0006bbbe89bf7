#include "plugins/support/proof.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <random>

namespace weft::plugin {

Nonce NewNonce() {
  std::random_device random;
  Nonce nonce;
  std::ranges::generate(nonce, [&] { return static_cast<char>(random()); });
  return nonce;
}

std::string Prove(std::string_view secret, std::initializer_list<std::string_view> claims) {
  std::string message;
  // With their sizes, no two lists of claims make one message.
  for (const std::string_view claim : claims) {
    message.append(std::to_string(claim.size())).append(":").append(claim);
  }
  // OpenSSL's exit handler would free what a transport's threads may still be using.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::string proof(kProofSize, '\0');
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(proof.data()), nullptr) == nullptr) {
    // It is out of memory. Nobody can match this, so the door stays shut.
    std::ranges::copy(NewNonce(), proof.begin());
  }
  return proof;
}

bool IsSameProof(std::string_view shown, std::string_view expected) {
  return shown.size() == expected.size() &&
         CRYPTO_memcmp(shown.data(), expected.data(), shown.size()) == 0;
}

}  // namespace weft::plugin
