graphkiln_library(base USES absl::status absl::statusor absl::strings fmt::fmt OpenSSL::Crypto)
target_compile_definitions(graphkiln_base PRIVATE GRAPHKILN_VERSION="${PROJECT_VERSION}")
