import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

import jaxrl
from jaxrl.envs.tasks.random_maze import MazeState
from tests.helpers import keys


def starts(count=500, **params):
    return np.asarray(jax.jit(jax.vmap(jaxrl.make("RandomMaze", **params).reset))(keys(count))[1])


@pytest.mark.parametrize("size", [5, 7, 15])
def test_every_maze_is_a_tree_with_the_agent_and_the_goal_on_it(size):
    for agent, goal, walls in starts(size=size).transpose(0, 3, 1, 2):
        floor = ~walls
        links = (floor[1:] & floor[:-1]).sum() + (floor[:, 1:] & floor[:, :-1]).sum()
        assert scipy.ndimage.label(floor)[1] == 1 and links == floor.sum() - 1
        assert (agent & floor).sum() == (goal & floor & ~agent).sum() == 1


def test_mazes_are_new_unless_levels_are_counted():
    def kinds(**params):
        return {image.tobytes() for image in starts(**params)}

    assert len({walls.tobytes() for walls in starts()[..., 2]}) > 480
    assert len(kinds(num_levels=10)) == 10
    assert not kinds(num_levels=10) & kinds(num_levels=10, first_level=10)


def test_walls_block_and_the_goal_pays_and_ends():
    env = jaxrl.make("RandomMaze", size=5, max_steps_in_episode=2)
    walls = jnp.zeros((5, 5), bool).at[1, 0].set(True)
    state = MazeState(walls, agent=jnp.zeros(2, int), goal=jnp.arange(2)), 0
    for action in (0, 2, 3):
        after, outcome = env.step(state, action, None)
        assert after[0].agent.tolist() == [0, 0] and not any(outcome[1:4])
    assert env.step(after, 0, None)[1][1:4] == (0, False, True)
    assert env.step(state, 1, None)[1][1:4] == (1, True, False)
    assert jaxrl.make("RandomMaze").with_params(size=9).max_steps_in_episode == 81
    with pytest.raises(jaxrl.JaxrlError, match="must be odd"):
        jaxrl.make("RandomMaze", size=8)
