import re
import subprocess
import sys
from unittest import mock

import pytest

import jaxrl
from jaxrl.execution import machine, waves
from tests.helpers import assert_same_bits, small, with_room


@pytest.mark.long
def test_a_population_that_does_not_fit_runs_in_waves_to_the_same_bits(monkeypatch):
    arguments = small("dqn", buffer_size=4000), jaxrl.make("CartPole-v1"), 4000
    whole, sizes, score = jaxrl.run(*arguments, num_seeds=301), [], waves.Wave.score

    def counting(self):
        sizes.append(self.agents)
        return score(self)

    monkeypatch.setattr(waves.Wave, "score", counting)
    with_room(monkeypatch, 50e6)
    assert_same_bits(jaxrl.run(*arguments, num_seeds=301).policies, whole.policies)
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


def test_what_a_large_program_takes_to_compile_counts_against_a_cap(monkeypatch):
    monkeypatch.setattr(machine, "process_memory", mock.Mock(side_effect=[2e8, 2e8, 2.2e9]))
    with pytest.raises(jaxrl.JaxrlError, match=r"would do is 23\d0MB"):
        jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze"), 400, max_memory="2GB")


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_counts(tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(f"{machine.process_memory() + 100_000_000}\n")
    assert machine.free_memory(tmp_path) == pytest.approx(1e8, rel=0.2)
    (tmp_path / name).write_text("max\n")
    assert machine.free_memory(tmp_path) > 2e8


@pytest.mark.parametrize(
    "line, root, limit, usage",
    [
        ("0::/slurm/job/step", "", "memory.max", "memory.current"),
        (
            "4:cpu,memory:/slurm/job/step",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
        ),
    ],
)
def test_the_tightest_limit_above_the_process_counts(tmp_path, line, root, limit, usage):
    (tmp_path / "own").write_text(f"1:name=systemd:/other\n{line}\n")
    for group, most, used in (
        ("slurm", 9000, 50),
        ("slurm/job", 1000, 700),
        ("slurm/job/step", "max", 9),
        ("other", 5, 0),
    ):
        (folder := tmp_path / root / group).mkdir(parents=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / usage).write_text(f"{used}\n")
    (tmp_path / root / "slurm/job/memory.stat").write_text("anon 500\ninactive_file 100\n")
    assert machine.free_memory(tmp_path, tmp_path / "own") == 400


def test_an_accelerator_that_reports_nothing_shares_the_hosts_memory(monkeypatch):
    monkeypatch.setattr(machine, "devices", lambda: [mock.Mock(memory_stats=lambda: None)])
    assert machine.accelerator_memory() == pytest.approx((machine.free_memory(), 0), rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_cap_is_refused_with_the_least_that_would_do_and_that_is_held(tmp_path):
    script = "import sys, jaxrl.cli; jaxrl.cli.main(sys.argv[1:]);"
    script += "print(open('/proc/self/status').read())"

    def train(cap):
        words = f"train dqn --total-steps 2e3 --checkpoint-seconds 0 --max-memory {cap}"
        command = [sys.executable, "-c", script, *words.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    least = int(re.search(r"would do is (\d+)MB", train("300MB"))[1])
    said = train(f"{least}MB")
    assert "steps/s" in said and 1024 * int(re.search(r"VmHWM:\s*(\d+)", said)[1]) <= 1e6 * least
