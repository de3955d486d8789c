#include "core/passes/rewriting/driver.h"

#include <algorithm>
#include <cmath>

#include "core/passes/rewriting/pattern.h"
#include "core/passes/rewriting/payoff.h"

namespace graphkiln {

class RewriteDriver {
 public:
  RewriteDriver(Graph& graph, PassContext& context)
      : graph_(graph),
        context_(context),
        rewriter_(graph, context),
        facts_(graph, rewriter_.nodes()),
        match_(graph, rewriter_, facts_) {
    match_.is_unguarded_ = context.options.is_unguarded;
  }

  void Add(const Rewrite& rewrite, std::vector<Term> patterns) {
    for (Term& pattern : patterns) rules_.push_back({&rewrite, std::move(pattern)});
  }

  bool Run() {
    const size_t values_before = graph_.value_capacity();
    // Rewrites that undid each other would otherwise never end.
    size_t rewrites_left = 8 * rewriter_.nodes().size();
    rewriter_.Sweep([&](NodeId next) {
      for (worklist_ = {next}; !worklist_.empty() && rewrites_left > 0;) {
        const NodeId id = worklist_.back();
        worklist_.pop_back();
        seen_[id] = true;
        if (!graph_.node(id).erased && TryRules(id)) --rewrites_left;
      }
    });
    if (!rewriter_.changed() && graph_.value_capacity() > values_before) ForgetErased();
    return rewriter_.changed();
  }

 private:
  struct Rule {
    const Rewrite* rewrite;
    Term pattern;
  };
  struct Goal {
    const Term* term;
    ValueId value;
    int64_t widest_rank;  // A number of a higher rank would change its reader's shape.
  };

  // Replacements that did not pay are still listed, and nobody sorts a graph that has not changed.
  void ForgetErased() {
    for (const RegionId region : AllRegions(graph_)) {
      std::vector<NodeId> nodes = graph_.region(region).nodes;
      std::erase_if(nodes, [&](NodeId id) { return graph_.node(id).erased; });
      graph_.Reorder(region, std::move(nodes));
    }
  }

  bool HasOpOf(const Term& term, NodeId id) const {
    if (term.trait != 0) return (graph_.traits(id) & term.trait) != 0;
    return std::ranges::any_of(term.ops, [&](std::string_view op) { return graph_.op(id).IsOnnx(op); });
  }

  bool TryRules(NodeId id) {
    std::optional<std::vector<const Rule*>>& rules = rules_by_op_[graph_.node(id).op];
    if (!rules) {
      rules.emplace();
      for (const Rule& rule : rules_) {
        const bool has_own_traits = rule.pattern.trait != 0 && graph_.op(id).def == nullptr;
        if (has_own_traits || HasOpOf(rule.pattern, id)) rules->push_back(&rule);
      }
    }
    match_.root_ = id;
    return std::ranges::any_of(*rules, [&](const Rule* rule) {
      rewrite_ = rule->rewrite;
      match_.may_touch_quantised_ = (rewrite_->flags & kKeepsQuantised) != 0;
      if (!match_.MayTouch(id)) return false;
      match_.named_.clear();
      goals_.assign(1, {&rule->pattern, match_.result(), 0});
      return Solve();
    });
  }

  // Searches depth first for a way to meet every goal, for which the rewrite then fires.
  bool Solve() {
    if (goals_.empty()) return Fire();
    const Goal goal = goals_.back();
    const size_t names = match_.named_.size();
    goals_.pop_back();
    if (Fits(goal) && (goal.term->is_call() ? SolveInputs(goal) : SolveAlternatives(goal))) return true;
    match_.named_.resize(names);
    goals_.push_back(goal);
    return false;
  }

  bool SolveAlternatives(const Goal& goal) {
    for (const Term& alternative : goal.term->alternatives) {
      goals_.push_back({&alternative, goal.value, goal.widest_rank});
      if (Solve()) return true;
      goals_.pop_back();
    }
    return goal.term->alternatives.empty() && Solve();
  }

  bool SolveInputs(const Goal& goal) {
    const NodeId id = graph_.value(goal.value).producer;
    const Node& node = graph_.node(id);
    const std::vector<Term>& terms = goal.term->inputs;
    const bool is_pair = node.inputs.size() == 2 && node.inputs[0] && node.inputs[1] && terms.size() == 2;
    const size_t orders = is_pair && Has(graph_.traits(id), kCommutative) ? 2 : 1;
    for (size_t swap = 0; swap < orders; ++swap) {
      for (size_t i = terms.size(); i-- > 0;) {
        const ValueId other = node.input(i == swap ? 1 : 0);
        goals_.push_back(
            {&terms[i], node.input(i ^ swap), other ? std::max<int64_t>(match_.rank(other), 0) : 0});
      }
      if (Solve()) return true;
      goals_.resize(goals_.size() - terms.size());
    }
    return false;
  }

  bool Fits(const Goal& goal) {
    const auto& [term, value, widest_rank] = goal;
    if (!value) return term->is_optional;
    if (term->is_known_at_load && !match_.IsKnownAtLoad(value)) return false;
    if (term->number) return IsNumber(*term, value) && match_.rank(value) <= widest_rank;
    if (term->is_call()) {
      const NodeId id = graph_.value(value).producer;
      if (!id || !HasOpOf(*term, id) || !match_.MayTouch(id)) return false;
      if (graph_.value(value).position != 0 && !graph_.op(id).IsOnnx("Split")) return false;
    }
    if (term->name.empty()) return true;
    if (const ValueId earlier = match_[term->name]) return earlier == value;
    match_.named_.emplace_back(term->name, value);
    return true;
  }

  bool IsNumber(const Term& term, ValueId value) const {
    constexpr double kSlack = 1e-6;
    const std::optional<double> real = match_.Real(value);
    if (!real || !term.is_approximate) return real == term.number;
    const DType dtype = graph_.type(value).dtype;
    return IsFloat(dtype) &&
           std::abs(*real / *OnlyElementOf(MakeTensor<double>(dtype, {}, {*term.number})) - 1) < kSlack;
  }

  bool Fire() {
    const ValueId first_new_value(graph_.value_capacity());
    match_.new_nodes_.clear();
    match_.new_constants_.clear();
    match_.likenesses_.clear();
    match_.replacements_.clear();
    const ValueId replacement = rewrite_->build(match_);
    std::vector<Replacement>& replacements = match_.replacements_;
    replacements.insert(replacements.begin(), {match_.result(), replacement});
    if (std::ranges::all_of(replacements, [&](const Replacement& each) { return CanMake(each); })) {
      EraseUnreadParts();
      if (Pays(first_new_value) && Commit(first_new_value)) return true;
    }
    replacements.clear();
    EraseUnreadParts();
    return false;
  }

  bool CanMake(const Replacement& replacement) {
    const auto& [old_value, new_value] = replacement;
    if (!new_value || !Unify(graph_.type(old_value), graph_.type(new_value))) return false;
    if ((rewrite_->flags & kRounds) != 0 && facts_.RoundingGrows(old_value)) return false;
    if (facts_.IsQuantised(old_value) && WouldJoinComputations(graph_, old_value, new_value)) return false;
    const auto is_replaced = [&](ValueId value) {
      return std::ranges::count(match_.replacements_, value, &Replacement::old_value) > 0;
    };
    const auto is_read_by_others = [&](ValueId output) {
      return output && graph_.value(output).is_used() && !is_replaced(output);
    };
    return !is_replaced(new_value) &&
           (old_value != match_.result() ||
            std::ranges::none_of(match_.node(old_value).outputs, is_read_by_others));
  }

  void EraseUnreadParts() {
    const auto is_unread = [&](ValueId value) {
      return !graph_.value(value).is_used() &&
             std::ranges::count(match_.replacements_, value, &Replacement::new_value) == 0;
    };
    for (size_t left = match_.new_nodes_.size(); left > 0; --left) {
      const NodeId id = match_.new_nodes_[left - 1];
      if (std::ranges::all_of(graph_.node(id).outputs, is_unread)) graph_.EraseNode(id);
    }
    for (const ValueId constant : match_.new_constants_) {
      if (graph_.constant(constant) != nullptr && is_unread(constant)) graph_.EraseConstant(constant);
    }
  }

  bool Pays(ValueId first_new_value) {
    const auto [added, freed] =
        PayoffOf(graph_, rewriter_, match_.replacements_, match_.new_nodes_, first_new_value);
    const bool tidies = (rewrite_->flags & kTidies) != 0;
    const bool is_smaller = (rewrite_->flags & kOpens) != 0 || added.nodes < freed.nodes + (tidies ? 1 : 0);
    return is_smaller && added.costly_nodes <= freed.costly_nodes &&
           context_.budget.TryGrow(added.bytes, freed.bytes);
  }

  bool Commit(ValueId first_new_value) {
    std::vector<NodeId> readers;
    for (const Replacement& replacement : match_.replacements_) {
      graph_.ForEachUse(replacement.old_value, [&](NodeId user, size_t) {
        if (seen_[user]) readers.push_back(user);  // The sweep is still to reach the others.
      });
    }
    // A node that goes leaves its name to the one made like it, or the root to the one that takes its place.
    std::vector<std::pair<NodeId, NodeId>>& heirs = match_.likenesses_;
    if (const ValueId last = match_.replacements_[0].new_value;
        last.index() >= first_new_value.index() && graph_.value(last).producer)
      heirs.emplace_back(match_.root_, graph_.value(last).producer);
    std::vector<Node> labels;
    labels.reserve(heirs.size());
    for (const auto& [old_node, heir] : heirs) labels.push_back(graph_.node(old_node));
    if (!rewriter_.Replace(match_.replacements_, first_new_value)) return false;
    absl::flat_hash_set<NodeId> settled;
    for (size_t i = 0; i < heirs.size(); ++i) {
      const auto [old_node, heir] = heirs[i];
      if (!graph_.node(old_node).erased || settled.contains(old_node) || settled.contains(heir)) continue;
      graph_.CopyLabels(labels[i], heir);
      settled.insert({old_node, heir});
    }
    worklist_.insert(worklist_.end(), readers.begin(), readers.end());
    worklist_.insert(worklist_.end(), match_.new_nodes_.rbegin(), match_.new_nodes_.rend());
    ++context_.fired[rewrite_->name];
    return true;
  }

  Graph& graph_;
  PassContext& context_;
  Rewriter rewriter_;
  Facts facts_;
  Match match_;
  std::vector<Rule> rules_;
  SideTable<OpId, std::optional<std::vector<const Rule*>>> rules_by_op_;
  std::vector<NodeId> worklist_;
  SideTable<NodeId, bool> seen_;
  const Rewrite* rewrite_ = nullptr;  // The one being tried.
  std::vector<Goal> goals_;
};

StatusOr<bool> ApplyRewrites(std::span<const Rewrite> family, Graph& graph, PassContext& context) {
  RewriteDriver driver(graph, context);
  for (const Rewrite& rewrite : family) {
    if (graph.opset(kOnnxDomain) < rewrite.since ||
        context.options.disabled_rewrites.contains(rewrite.name) ||
        (context.options.keeps_rounding && (rewrite.flags & kRounds) != 0))
      continue;
    GK_ASSIGN_OR_RETURN(std::vector<Term> patterns, At(rewrite.name, ParsePattern(rewrite.pattern)));
    driver.Add(rewrite, std::move(patterns));
  }
  return driver.Run();
}

}  // namespace graphkiln
