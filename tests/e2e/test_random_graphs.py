import pytest

from oracle import assert_equivalent
from random_graphs import Generator


@pytest.mark.parametrize("seed", range(200))
def test_the_result_is_right_and_final(optimise, seed):
    model = Generator(seed).model(steps=25)
    optimised = optimise(model)
    assert_equivalent(model, optimised)
    assert optimise(optimised) == optimised
