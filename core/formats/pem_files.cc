#include "core/formats/pem_files.h"

#include <memory>

#include <absl/strings/str_replace.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "core/base/files.h"

namespace graphkiln {
namespace {

constexpr size_t kMaxPemBytes = size_t{16} << 20U;

// Null if the text has none. OpenSSL would otherwise ask the terminal for a password.
template <auto Read, auto Free>
auto FirstIn(const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  auto* object = Read(input.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr);
  ERR_clear_error();
  return std::shared_ptr<std::remove_pointer_t<decltype(object)>>(object, Free);
}

constexpr auto kFirstCertificate = FirstIn<PEM_read_bio_X509, X509_free>;
constexpr auto kFirstKey = FirstIn<PEM_read_bio_PrivateKey, EVP_PKEY_free>;

StatusOr<std::string> ReadPem(const std::filesystem::path& path) {
  GK_ASSIGN_OR_RETURN(const std::string pem, AtFile(path, ReadFile(path, kMaxPemBytes)));
  return absl::StrReplaceAll(pem, {{"\xEF\xBB\xBF", ""}});
}

}  // namespace

StatusOr<std::string> ReadCertificates(const std::filesystem::path& path) {
  GK_ASSIGN_OR_RETURN(std::string pem, ReadPem(path));
  if (!kFirstCertificate(pem)) return AtFile(path, Invalid("it holds no certificate in PEM format"));
  return pem;
}

StatusOr<PemIdentity> ReadIdentity(const std::filesystem::path& certificates,
                                   const std::filesystem::path& key) {
  PemIdentity identity;
  GK_ASSIGN_OR_RETURN(identity.certificates, ReadCertificates(certificates));
  GK_ASSIGN_OR_RETURN(identity.key, ReadPem(key));
  const auto parsed_key = kFirstKey(identity.key);
  if (!parsed_key)
    return AtFile(key, Invalid("it holds no private key in PEM format, or one with a password"));
  if (X509_check_private_key(kFirstCertificate(identity.certificates).get(), parsed_key.get()) != 1)
    return AtFile(key,
                  Invalid("it is not the key of the first certificate in {}", Escape(certificates.native())));
  return identity;
}

}  // namespace graphkiln
