// Every call but Compile and CheckRanks. They are short, and run on gRPC's own threads.
#pragma once

#include "graphkiln/v1/compiler.grpc.pb.h"
#include "server/edge/authenticator.h"
#include "server/edge/refusal_log.h"
#include "server/edge/statuses.h"
#include "server/service.h"
#include "server/unknown_fields.h"

namespace graphkiln {

class ShortCalls final : public v1::Compiler::WithRawMethod_CheckRanks<
                             v1::Compiler::WithGenericMethod_Compile<v1::Compiler::Service>> {
 public:
  // All of these outlive it.
  ShortCalls(graphkiln::Service& service, Authenticator& authenticator, RefusalLog& refusals)
      : service_(service), authenticator_(authenticator), refusals_(refusals) {}

  grpc::Status FindTrace(grpc::ServerContext* context, const v1::FindTraceRequest* request,
                         v1::FindTraceResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.traces().Find(*request, caller); });
  }

  grpc::Status StoreTrace(grpc::ServerContext* context, const v1::StoreTraceRequest* request,
                          v1::StoreTraceResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.traces().Store(*request, caller); });
  }

  grpc::Status ReportStart(grpc::ServerContext* context, const v1::ReportStartRequest* request,
                           v1::ReportStartResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.traces().Report(*request, caller); });
  }

  grpc::Status ListPasses(grpc::ServerContext* context, const v1::ListPassesRequest* request,
                          v1::ListPassesResponse* response) override {
    return Serve(*context, *request, *response,
                 [](const Caller&) { return graphkiln::Service::ListPasses(); });
  }

  grpc::Status ListRecords(grpc::ServerContext* context, const v1::ListRecordsRequest* request,
                           v1::ListRecordsResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.ListRecords(*request, caller); });
  }

  grpc::Status ExportRecords(grpc::ServerContext* context, const v1::ExportRecordsRequest* request,
                             v1::ExportRecordsResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.ExportRecords(*request, caller); });
  }

  grpc::Status PurgeCache(grpc::ServerContext* context, const v1::PurgeCacheRequest* request,
                          v1::PurgeCacheResponse* response) override {
    return Serve(*context, *request, *response,
                 [&](const Caller& caller) { return service_.PurgeCache(caller); });
  }

  // The first and the last step of each, which CheckRanks takes too.
  StatusOr<Caller> Identify(const grpc::ServerContext& context) { return authenticator_.Identify(context); }
  grpc::Status Refuse(grpc::ServerContext& context, const Status& status) {
    if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) {
      service_.metrics().CallDenied(status.code());
      refusals_.Note("", context.peer(), status);
    }
    // These calls have no queue, so it is a limit of size or the disk.
    if (absl::IsResourceExhausted(status) || absl::IsUnavailable(status)) ForbidRetry(context);
    return ToGrpc(status);
  }

 private:
  StatusOr<Caller> Admit(const grpc::ServerContext& context, const google::protobuf::Message& request) {
    GK_ASSIGN_OR_RETURN(Caller caller, Identify(context));
    GK_RETURN_IF_ERROR(
        RefuseUnknownFields({request.SerializeAsString()}, *request.GetDescriptor(), caller.user_agent));
    return caller;
  }

  template <typename Response>
  grpc::Status Serve(grpc::ServerContext& context, const google::protobuf::Message& request,
                     Response& response, const auto& call) {
    NameBuild(context);
    const StatusOr<Caller> caller = Admit(context, request);
    StatusOr<Response> answer = caller.ok() ? StatusOr<Response>(call(*caller)) : caller.status();
    if (!answer.ok()) return Refuse(context, answer.status());
    response = *std::move(answer);
    return grpc::Status::OK;
  }

  graphkiln::Service& service_;
  Authenticator& authenticator_;
  RefusalLog& refusals_;
};

}  // namespace graphkiln
