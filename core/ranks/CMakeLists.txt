graphkiln_library(ranks USES graphkiln_base absl::flat_hash_map)
