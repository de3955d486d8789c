# Free of gRPC and Prometheus, so that sanitizers can run on all that has threads.
graphkiln_library(server_parts USES graphkiln_kernels graphkiln_ranks graphkiln_store absl::time PkgConfig::libre2 Threads::Threads)
