graphkiln_library(ir USES graphkiln_base absl::flat_hash_map absl::flat_hash_set absl::inlined_vector PkgConfig::libre2)
