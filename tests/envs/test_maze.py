import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.envs.tasks.maze_text import parse_maze

CLEAN = "#####\nS..##\n#.#.G\n#...#\n#####"


def walk(env, moves):
    state, obs = env.reset(jax.random.key(0))
    outcomes = []
    for move in moves:
        state, outcome = env.step(state, jnp.int32("NESW".index(move)), jnp.float32(0.5))
        outcomes.append(jax.tree.map(lambda x: x.item(), outcome))
    return int(obs), outcomes


def test_the_shortest_path_through_silvers_maze():
    env = jaxrl.make("Maze")
    start, outcomes = walk(env, "ENEEEEESSWSSESEE")
    assert (start, env.mdp.num_states, outcomes[-1].obs, env.solved_return) == (6, 28, 27, -16)
    assert [o.reward for o in outcomes] == [-1] * 16
    assert [o.terminated for o in outcomes] == [False] * 15 + [True]


def test_walls_and_edges_stop_a_move_and_time_runs_out():
    start, outcomes = walk(jaxrl.make("maze", max_steps_in_episode=3), "NWS")
    assert [o.obs for o in outcomes] == [start] * 3
    assert [(o.terminated, o.truncated) for o in outcomes[1:]] == [(False, False), (False, True)]


def test_the_time_limit_grows_with_the_maze():
    assert jaxrl.make("Maze").max_steps_in_episode == 100
    assert jaxrl.make("Maze", layout="S" + "." * 500 + "G").max_steps_in_episode > 1000


def test_the_nearest_of_several_goals_counts():
    assert jaxrl.make("Maze", layout="G...S.G").solved_return == -2


@given(
    st.sampled_from(["\n", "\r\n", "\r", " \n", "\t\n"]),
    st.sampled_from(["", "\n\n", "  \n"]),
    st.sampled_from(["", "    ", "\t"]),
    st.sampled_from([".", " "]),
    st.sampled_from([str.lower, str.upper]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_file_reads_the_same_however_it_was_saved(
    tmp_path_factory, line_end, margin, indent, floor, case, encoding
):
    rows = [indent + row for row in case(CLEAN).replace(".", floor).split("\n")]
    path = tmp_path_factory.mktemp("maze") / "maze.txt"
    path.write_bytes((margin + line_end.join(rows) + line_end + margin).encode(encoding))
    assert jaxrl.make("Maze", file=path).grid == tuple(CLEAN.split())


@given(st.text("#.SGsg \n\tx", max_size=30))
def test_any_text_gives_a_rectangle_with_one_start_or_a_clear_error(text):
    try:
        grid = parse_maze(text)
    except jaxrl.JaxrlError as error:
        assert str(error).startswith("The maze")
    else:
        assert len(set(map(len, grid))) == 1 and "".join(grid).count("S") == 1
        assert parse_maze("\n".join(grid)) == grid


@pytest.mark.parametrize(
    "params, words",
    [
        (dict(layout="..G"), "no start"),
        (dict(layout="S.."), "no goal"),
        (dict(layout="S#G"), "no path"),
        (dict(layout=" \n"), "empty"),
        (dict(layout="\nS.G\n.S."), "line 3, column 2: a second start"),
        (dict(layout="S.G\n.x."), "line 2, column 2: unexpected 'x'"),
        (dict(layout="S.G\n.."), "line 2, column 3: this row has 2 cells"),
        (dict(layout="S . G\n# # #"), "every second column is blank"),
        (dict(layout="S" + "." * 5_000_000 + "G"), "limit is 4,200,000"),
        (dict(layout="SG", file="maze.txt"), "not both"),
        (dict(file="no-such-maze.txt"), "Cannot read no-such-maze.txt"),
        (dict(layuot="SG"), "Did you mean layout"),
        (dict(max_steps_in_episode=0), "max_steps_in_episode must be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_maze_is_explained(params, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.make("Maze", **params)
