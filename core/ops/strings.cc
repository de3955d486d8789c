// Ops on text.
#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferMatch(OpCall& call) {
  call.result() = {DType::kBool, call.shape(0)};
  return OkStatus();
}

Status InferStringSplit(OpCall& call) {
  call.result(0) = {DType::kString, call.shape(0)};
  if (call.shape(0)) call.result(0).shape->emplace_back();
  call.result(1) = {DType::kI64, call.shape(0)};
  return OkStatus();
}

Status InferTfIdf(OpCall& call) {
  call.result() = {DType::kF32, call.shape(0)};
  const auto places = AttributeOr(call.attributes(), "ngram_indexes", std::vector<int64_t>());
  if (call.type(0).rank() > 0)
    call.result().shape->back() = places.empty() ? Dim() : Dim(std::ranges::max(places)) + 1;
  return OkStatus();
}

}  // namespace

void AddStringOps(OnnxOps& ops) {
  ops.Add("RegexFullMatch", {.since = 20, .infer = InferMatch});
  ops.Add("StringConcat", {.since = 20, .inputs = {2}, .infer = InferBroadcast});
  ops.Add("StringNormalizer", {.since = 10, .infer = InferRankOfInput});
  ops.Add("StringSplit", {.since = 20, .outputs = {2}, .infer = InferStringSplit});
  ops.Add("TfIdfVectorizer", {.since = 9, .infer = InferTfIdf});
}

}  // namespace graphkiln::ops
