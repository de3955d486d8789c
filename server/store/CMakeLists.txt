graphkiln_library(store USES graphkiln_base OpenSSL::SSL PkgConfig::hiredis PkgConfig::libre2 Threads::Threads)
