graphkiln_library(ops USES graphkiln_ir)
