graphkiln_library(edge USES graphkiln_service gRPC::grpc++_reflection ${civetweb_library})
