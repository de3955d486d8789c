#include "core/ranks/agreement.h"

namespace graphkiln::ranks {
namespace {

bool IsKnown(const std::string& text) { return !text.empty(); }
template <typename T>
bool IsKnown(const std::optional<T>& number) {
  return number.has_value();
}

}  // namespace

std::optional<Agreement::Breach> Agreement::Add(const Visit& visit, bool point_to_point) {
  std::optional<Breach> breach;
  size_t part = 0;
  const auto compare = [&](auto member, Finding finding, bool must_be_equal = true) {
    const Visit*& witness = witnesses_[part++];
    if (breach || !IsKnown(visit.collective->*member)) return;
    if (witness == nullptr) {
      witness = &visit;
    } else if (const bool is_equal = witness->collective->*member == visit.collective->*member;
               is_equal != (must_be_equal || witness->rank == visit.rank)) {
      breach = {finding, witness, &visit};
    }
  };
  compare(&Collective::op, point_to_point ? Finding::kUnmatchedTransfer : Finding::kDifferentOp,
          !point_to_point);
  compare(&Collective::dtype, Finding::kDifferentType);
  compare(&Collective::shape, Finding::kDifferentShape);
  compare(&Collective::bytes, Finding::kDifferentShape);
  compare(&Collective::reduce_op, Finding::kDifferentReduceOp);
  compare(&Collective::root, Finding::kDifferentRoot);
  return breach;
}

bool Agree(const Visit& a, const Visit& b, bool point_to_point) {
  Agreement agreement;
  agreement.Add(a, point_to_point);
  return !agreement.Add(b, point_to_point);
}

}  // namespace graphkiln::ranks
