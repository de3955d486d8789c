graphkiln_library(base USES absl::status absl::statusor absl::strings fmt::fmt OpenSSL::Crypto)
