#include "client/cpp/reshaped_axes.h"

#include <algorithm>
#include <cmath>

namespace graphkiln::client {
namespace {

// The estimate of a symbolic quotient is not whole.
constexpr double kSlack = 1 + 1e-9;

bool AreAlike(double a, double b) { return a <= b * kSlack && b <= a * kSlack; }

}  // namespace

// Where an axis lies among a tensor's elements, which a reshape keeps in order.
struct ReshapedAxes::Extent {
  double outer = 1;  // The product of the axes before it.
  double size = 1;

  double end() const { return outer * size; }
  // The factor that two axes have in common. At most 1 if they have none.
  double SharedWith(const Extent& other) const {
    return std::min(end(), other.end()) / std::max(outer, other.outer);
  }
};

struct ReshapedAxes::Axis {
  Extent before;
  Extent now;
  bool varies = false;
  bool is_number = false;

  bool Overlaps(const Axis& other) const {
    return before.SharedWith(other.before) > kSlack || now.SharedWith(other.now) > kSlack;
  }
  bool HasOuterGrowthOf(const Axis& other) const {
    return AreAlike(now.outer / before.outer, other.now.outer / other.before.outer);
  }
  bool IsFixedOne() const { return !varies && before.size == 1; }
};

std::vector<ReshapedAxes::Axis> ReshapedAxes::AxesOf(const ShapePair& shapes) const {
  std::vector<Axis> axes;
  Axis last;
  for (size_t i = 0; i < shapes.now.size(); ++i) {
    last = axes.emplace_back(Axis{{last.before.end(), graph_.Estimate(shapes.before[i])},
                                  {last.now.end(), graph_.Estimate(shapes.now[i])},
                                  shapes.before[i] != shapes.now[i],
                                  shapes.now[i].constant().has_value()});
  }
  return axes;
}

ReshapedAxes::Parts ReshapedAxes::PartsOf(const Axis& axis) const {
  const auto known = parts_.find({axis.before.size, axis.now.size});
  return known != parts_.end() ? known->second : Parts{axis.before.size, axis.before.size == 1};
}

void ReshapedAxes::NoteParts(const Axis& axis, const Parts& parts) {
  if (parts_.try_emplace({axis.before.size, axis.now.size}, parts).second) old_sizes_.insert(parts.varying);
}

void ReshapedAxes::Note(const Dims& before, const Dims& now) {
  for (const Axis& axis : AxesOf({before, now})) {
    if (axis.varies) NoteParts(axis, PartsOf(axis));
  }
}

void ReshapedAxes::NoteMerged(const Axis& result, const std::vector<Axis>& sources) {
  Parts merged;
  for (const Axis& source : sources) {
    if (!source.varies || !source.Overlaps(result)) continue;
    merged.varying *= PartsOf(source).varying;
    merged.had_length_one |= PartsOf(source).had_length_one;
  }
  merged.varying = std::min(merged.varying, result.before.size);
  NoteParts(result, merged);
}

bool ReshapedAxes::KeepsItsPlace(const Axis& fixed, const std::vector<Axis>& sources,
                                 bool has_fixed_target) const {
  return std::ranges::all_of(sources, [&](const Axis& source) {
    const double shared = source.before.SharedWith(fixed.before);
    if (shared <= kSlack) return true;
    if (!source.varies) return source.HasOuterGrowthOf(fixed);
    if (!fixed.is_number) return true;
    // It is cut out of a varying axis. Only what was merged into that axis is sure to be there at any size.
    return !old_sizes_.contains(fixed.before.size) &&
           (!has_fixed_target || shared <= kSlack * source.before.size / PartsOf(source).varying);
  });
}

// A 1 in the target may be the old batch, whose elements now go to the axis beside it.
bool ReshapedAxes::HidesLengthOne(const std::vector<Axis>& sources, const std::vector<Axis>& results) const {
  const auto had_length_one = [&](const Axis& axis) { return axis.varies && PartsOf(axis).had_length_one; };
  const auto stands_alone = [](const Axis& axis) { return axis.varies && axis.before.size == 1; };
  const auto is_new_one = [&](const Axis& result) {
    return result.IsFixedOne() && std::ranges::none_of(sources, [&](const Axis& source) {
             return source.IsFixedOne() && AreAlike(source.before.outer, result.before.outer) &&
                    source.HasOuterGrowthOf(result);
           });
  };
  return std::ranges::any_of(sources, had_length_one) && std::ranges::none_of(results, stands_alone) &&
         std::ranges::any_of(results, is_new_one);
}

bool ReshapedAxes::Follow(const ShapePair& from, const ShapePair& to, bool has_fixed_target) {
  const std::vector<Axis> sources = AxesOf(from);
  const std::vector<Axis> results = AxesOf(to);
  const Axis all_sources = sources.empty() ? Axis() : sources.back();
  const Axis all_results = results.empty() ? Axis() : results.back();
  // Then it is empty, or has sizes that inference does not know.
  if (all_sources.before.end() == 0 || !AreAlike(all_sources.before.end(), all_results.before.end()))
    return true;
  const auto is_in_place = [&](const Axis& result) {
    return result.varies || KeepsItsPlace(result, sources, has_fixed_target);
  };
  const bool is_safe = std::ranges::all_of(results, is_in_place) && !HidesLengthOne(sources, results);
  for (const Axis& result : results) {
    if (result.varies) NoteMerged(result, sources);
  }
  return is_safe;
}

}  // namespace graphkiln::client
