"""What each released version stored opens, keeps its outputs, and resumes."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.runs import identity
from jaxrl.runs.identity import FORMAT
from tests.fixtures.cases import CASES, outputs
from tests.helpers import steps_resumed

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.filterwarnings("error::UserWarning:jaxrl")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for format in range(1, FORMAT + 1):
        shutil.unpack_archive(FIXTURES / f"format-{format}.zip", root / str(format))
    # Its replay holds whole stacks, which no run in that format's own archive does.
    shutil.unpack_archive(FIXTURES / "format-4-stacked.zip", root / "4")
    return root


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_run_opens_and_resumes(stored, name, monkeypatch):
    case, resumed_at = CASES[name], steps_resumed(monkeypatch)
    # This tree stands for a later release, even while it shares a fixture's version number.
    now = identity.versions("") | {"jaxrl": "later"}
    monkeypatch.setattr(identity, "versions", lambda _: now)
    for folder in sorted(stored.glob(f"*/{name}")):
        finished = jaxrl.load(folder / "finished", case.network)
        expected = json.loads((folder / "outputs.json").read_text())
        first = finished.policy((0,) * finished.returns.ndim)
        for policy in (first, jaxrl.load_policy(folder / "policy.safetensors", case.network)):
            for ours, theirs in zip(outputs(policy), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)

        resumed_at.clear()
        with monkeypatch.context() as patch:
            if folder == stored / "1/dqn-prioritized":
                # Version 0.1 drew a wrapped task's starts itself, and shrank tiny readings.
                patch.setattr("jaxrl.envs.adapters.gymnax.stepping.Wrapped.resets", False)
                patch.setattr("jaxrl.ops.normalization._FLOORS", (1e-8, 1e-8))
            assert case.run(folder / "finished").finished == finished.finished
            resumed = case.run(folder / "stopped")
        assert resumed_at[0] > 0 and not resumed.diverged.any()
        both = jaxrl.load(folder / "stopped", case.network), finished
        assert len({jax.tree.structure(each.stacks[0].policies) for each in both}) == 1
        # Networks amplify rounding, which differs between processors. Tables agree to the end.
        points = slice(None if not hasattr(case.algo, "network") else 2)
        for metric, curves in finished.metrics.items():
            np.testing.assert_allclose(
                resumed.metrics[metric][..., points], curves[..., points], rtol=0.02, atol=1e-4
            )


@pytest.mark.parametrize("name", ["dqn-prioritized", "ppo-evaluated"])
def test_a_stored_run_is_extended(stored, name, tmp_path, monkeypatch):
    now = identity.versions("") | {"jaxrl": "later"}
    monkeypatch.setattr(identity, "versions", lambda _: now)
    shorter = jaxrl.load(shutil.copytree(stored / f"4/{name}/finished", tmp_path / "run"))
    longer = CASES[name]._replace(steps=960).run(tmp_path / "run", extend=True)
    assert longer.steps_per_agent == 960 and not longer.diverged.any()
    np.testing.assert_array_equal(longer.eval_returns[..., :40], shorter.eval_returns)


def test_a_run_from_the_first_release_gains_seeds(stored, tmp_path):
    case = CASES["sarsa-masked"]
    shorter = jaxrl.load(shutil.copytree(stored / "1/sarsa-masked/finished", tmp_path / "run"))
    with pytest.raises(jaxrl.JaxrlError, match="can gain seeds but not steps"):
        case._replace(steps=40_000).run(tmp_path / "run", extend=True)
    case = case._replace(options={"num_seeds": 3})
    more = case.run(tmp_path / "run", extend=True)
    np.testing.assert_array_equal(more.policies.q_values[:2], shorter.policies.q_values)
    np.testing.assert_array_equal(more.returns[2], case.run(None).returns[2])


def test_the_earliest_files_open_too(tmp_path, monkeypatch):
    result = jaxrl.load(FIXTURES / "format-1/run")
    assert result.returns.tolist() == [[-3, -3], [-3, -3]] and result.steps_per_agent == 4000
    assert result.policy((1, 0)).act(np.arange(3)).tolist() == [1, 1, 1]
    policy, obs = jaxrl.load_policy(FIXTURES / "format-1/policy.safetensors"), [0.6, 0.8, -2.0]
    np.testing.assert_allclose(
        [policy.act(obs)[0], policy.value(obs)], [-0.516474, -432.6412], rtol=1e-4
    )
    resumed_at = steps_resumed(monkeypatch)
    out = shutil.copytree(FIXTURES / "format-1/stopped", tmp_path / "run[1]")
    result = jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze", layout="S..G"), 4000, num_seeds=2, out=out)
    assert result.solved.all() and resumed_at[0] > 0
    assert [each["jaxrl"] for each in jaxrl.load(out).provenance["earlier_versions"]] == ["0.1.0"]


def test_commands_read_format_1(stored, cli):
    runs = [shutil.copytree(stored / f"1/{name}/finished", name) for name in ("trpo", "pqn-image")]
    assert cli("export", *runs)[0] == cli("eval trpo")[0] == 0
    with pytest.raises(jaxrl.JaxrlError, match="image_layout is cropped"):
        CASES["pqn-image"].run(None, initial_policy=jaxrl.load("pqn-image").policy())


def test_a_folder_from_a_newer_version_is_explained(tmp_path):
    out = shutil.copytree(FIXTURES / "format-1/run", tmp_path / "run")
    config = out / "config.json"
    config.write_text(config.read_text().replace('"format": 1', f'"format": {FORMAT + 1}'))
    for call in (lambda: jaxrl.load(out), lambda: CASES["trpo"].run(out)):
        with pytest.raises(jaxrl.JaxrlError, match="upgrade jaxrl"):
            call()
