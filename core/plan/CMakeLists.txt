graphkiln_library(plan USES graphkiln_ir)
