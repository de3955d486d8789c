graphkiln_library(passes USES graphkiln_ops)
