import jax
import numpy as np
import pytest

import jaxrl
from tests.helpers import keys


@pytest.mark.parametrize(
    "space, low, high",
    [
        (jaxrl.Discrete(3), 0, 2),
        (jaxrl.MultiDiscrete((2, 5)), [0, 0], [1, 4]),
        (jaxrl.Box((2,), low=np.array([2, -np.inf]), high=np.array([6, np.inf])), [2, -1], [6, 1]),
    ],
)
def test_samples_spread_evenly_over_a_space(space, low, high):
    drawn = jax.vmap(space.sample)(keys(4000))
    assert drawn.shape[1:] == space.shape and drawn.dtype == space.dtype
    found, middle = (drawn.min(0), drawn.mean(0), drawn.max(0)), np.add(low, high) / 2
    np.testing.assert_allclose(found, (low, middle, high), atol=0.08)
