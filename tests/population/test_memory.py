import pytest

import jaxrl
from jaxrl.population import machine, waves
from tests.helpers import assert_same_bits, small


def test_a_population_that_does_not_fit_runs_in_waves_to_the_same_bits(monkeypatch):
    arguments = small("dqn", buffer_size=4000), jaxrl.make("CartPole-v1"), 4000
    whole, sizes, score = jaxrl.run(*arguments, num_seeds=301), [], waves.Wave.score

    def counting(self):
        sizes.append(self.agents)
        return score(self)

    monkeypatch.setattr(waves.Wave, "score", counting)
    assert_same_bits(
        jaxrl.run(*arguments, num_seeds=301, max_memory="50MB").policies, whole.policies
    )
    assert sum(sizes) == 301 and max(sizes) * 4000 * 42 < 50e6 and len(sizes) > 1


@pytest.mark.parametrize(
    "algo, options, field",
    [
        (jaxrl.DQN(buffer_size=1e9), {}, "buffer_size"),
        (jaxrl.PPO(hidden_sizes=(30_000, 30_000)), {}, "hidden_sizes"),
        (jaxrl.PPO(num_envs=10_000, num_steps=10_000), {}, "num_envs or .*num_steps"),
        (jaxrl.PPO(), dict(eval_episodes=1e7), "eval_episodes"),
        (jaxrl.PPO(), dict(num_seeds=1e6), "num_seeds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_to_lower(algo, options, field):
    with pytest.raises(jaxrl.JaxrlError, match=f"Lower {field},"):
        jaxrl.run(algo, jaxrl.make("CartPole-v1"), 1e9, max_memory="1GB", **options)


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_counts(tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(f"{machine.process_memory() + 100_000_000}\n")
    assert machine.free_memory(tmp_path) == pytest.approx(1e8, rel=0.2)
    (tmp_path / name).write_text("max\n")
    assert machine.free_memory(tmp_path) > 2e8
