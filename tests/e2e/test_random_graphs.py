import pytest

import rewrite_cases
from fuzz import FLAGS, faults_among, fuzz, sample_of


@pytest.mark.parametrize("first_seed", [0, 100_000])
def test_results_are_right_and_final(first_seed):
    faults, fired = fuzz(first_seed, 600)
    assert faults == []
    assert len(fired) > 50


@pytest.mark.parametrize("flags", sorted(set(FLAGS)))
def test_the_cases_of_rewrites_keep_their_values(flags):
    by_opset = {}
    for seed, title in enumerate(rewrite_cases.CASES):
        if each := sample_of(rewrite_cases.model_of(title), seed):
            by_opset.setdefault(each.model.opset_import[0].version, []).append(each)
    # Those that take shapes or places as inputs do not run on random ones.
    assert sum(map(len, by_opset.values())) >= len(rewrite_cases.CASES) - 8
    assert [fault for samples in by_opset.values() for fault in faults_among(samples, flags)] == []
