"""No error, path or full disk deletes, hides or hangs a good result."""

import errno
import json
import os
import resource
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import filelock
import numpy as np
import pytest

import jaxrl
from jaxrl.runs.storage import checkpoints, files
from tests.helpers import same_result, steps_resumed, stop_after

COMMAND = "train q-learning --env Maze --num-seeds 2"


def job(**options):
    algo, steps, _ = jaxrl.preset("q-learning", "Maze")
    return jaxrl.run(algo, jaxrl.make("Maze"), steps, **dict(num_seeds=2) | options)


def stop(out, saves=2):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(jaxrl.Interrupted, match="saved"):
        stop_after(patch, saves)
        job(out=out, checkpoint_seconds=0)
    return out


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def listing(folder):
    return {file: file.stat().st_size for file in folder.rglob("*") if file.is_file()}


@pytest.mark.filterwarnings("error::UserWarning:jaxrl")
@pytest.mark.parametrize(
    "name", ["hidden=[64,64]", "a*b?{c} 100%20#|日本", "x.orbax-checkpoint-tmp-1/gs:"]
)
def test_any_path_resumes(tmp_path, name, monkeypatch):
    out, resumed_at = stop(tmp_path / name, 1), steps_resumed(monkeypatch)
    same_result(job(out=out), job())
    assert resumed_at[0] > 0


@pytest.mark.parametrize("damage", ["halved", "zeroed", "missing"])
def test_a_torn_checkpoint_falls_back_on_the_one_before(tmp_path, damage, monkeypatch):
    sizes = listing(stop(tmp_path) / "checkpoints/checkpoint-2")
    largest, resumed_at = max(sizes, key=sizes.get), steps_resumed(monkeypatch)
    data = largest.read_bytes()
    largest.write_bytes(data[: len(data) // 2] if damage == "halved" else bytes(len(data)))
    if damage == "missing":
        largest.unlink()
    with pytest.warns(UserWarning, match="checkpoint-2 is damaged") as caught:
        same_result(job(out=tmp_path), job())
    assert len(caught) == 1 and resumed_at[0] > 0


@pytest.mark.parametrize("error", [ImportError("no tensorstore"), ValueError("a newer Orbax")])
def test_a_failure_that_is_no_damage_stops_and_deletes_nothing(tmp_path, error):
    before = listing(stop(tmp_path) / "checkpoints")
    with (
        mock.patch("orbax.checkpoint.Checkpointer.restore", side_effect=error),
        pytest.raises(jaxrl.JaxrlError, match=str(error)),
    ):
        job(out=tmp_path)
    assert listing(tmp_path / "checkpoints") == before


def test_what_a_killed_writer_left_does_not_spoil_the_next_checkpoint(tmp_path):
    kept = checkpoints.Checkpoints(tmp_path)
    assert kept.save({"x": np.zeros(3)}) is None
    half_written = tmp_path / "checkpoint-2.orbax-checkpoint-tmp/default"
    half_written.mkdir(parents=True)
    for number in range(10):
        (half_written / str(number)).touch()

    def on_a_slow_disk(*args, unlink=os.unlink, **options):
        time.sleep(0.05)
        unlink(*args, **options)

    with mock.patch("os.unlink", on_a_slow_disk):
        assert kept.save({"x": np.ones(3)}) is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-1", "checkpoint-2"]
    np.testing.assert_array_equal(checkpoints.Checkpoints(tmp_path).restore()["x"], 1)


def test_a_checkpoint_that_does_not_read_back_replaces_none(tmp_path):
    kept = checkpoints.Checkpoints(tmp_path)
    assert kept.save({"x": np.ones(3)}) is None
    with mock.patch("orbax.checkpoint.Checkpointer.restore", side_effect=ValueError("not found")):
        assert [kept.save({"x": np.zeros(3)}) for _ in range(2)] == ["not found"] * 2
    assert kept.restore()["x"].tolist() == [1, 1, 1]


def test_a_full_disk_loses_neither_the_checkpoint_nor_the_result(tmp_path, monkeypatch):
    out = stop(tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        with pytest.warns(UserWarning, match="No space") as caught:
            result = job(out=out, checkpoint_seconds=0)
    assert "result.save" in str(caught[-1].message) and "No space" in result.save_error
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["checkpoint-2"]
    result.save(tmp_path / "elsewhere")
    same_result(job(out=tmp_path / "elsewhere"), job(out=out))


def test_the_command_checks_for_room_first_and_shows_scores_that_it_cannot_store(cli):
    with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=1000)):
        assert "No space for the result" in cli(f"{COMMAND} --out run")[2]
    assert not Path("run").exists()
    with mock.patch.object(files, "write", side_effect=jaxrl.JaxrlError("No space left.")):
        status, out, err = cli(f"{COMMAND} --out run")
    assert status == 1 and "100.0% (2 of 2)" in out and "The result is not stored" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_logger_that_cannot_write_does_not_stall_training(tmp_path, monkeypatch):
    def full(path, *mode, **options):
        return opened(Path("/dev/full") if "tfevents" in path.name else path, *mode, **options)

    opened = Path.open
    monkeypatch.setattr(Path, "open", full)
    with pytest.warns(UserWarning, match="No space.*goes on without them") as caught:
        assert job(out=tmp_path, tensorboard=True).solved.all()
    assert len(caught) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_tensorboard_holds_no_file_open_for_each_setting(tmp_path):
    limits, sweep = resource.getrlimit(resource.RLIMIT_NOFILE), {"gamma": np.linspace(0, 1, 200)}
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, limits[1]))
    try:
        jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze"), 3, sweep=sweep, out=tmp_path, tensorboard=True)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sum(size > 100 for size in listing(tmp_path / "tensorboard").values()) == 200


def test_a_url_is_never_taken_for_a_folder(cli):
    cli(f"{COMMAND} --out run")
    Path("a.toml").write_text('algorithm = "sarsa"\nenv = "Maze"')
    for command in (
        f"{COMMAND} --out gs://bucket/run",
        "tune sarsa --env Maze --grid gamma=0,1 --out s3://bucket",
        "experiment a.toml --out gs://bucket",
        "export run --out gs://bucket/a.csv",
        "solve Maze --out https://example.org/a",
    ):
        assert "is a URL" in cli(command)[2]
    with pytest.raises(jaxrl.JaxrlError, match="is a URL"):
        jaxrl.load("run").policy().save("gs://bucket/policy")
    assert sorted(path.name for path in Path().iterdir()) == ["a.toml", "run"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return job(out=tmp_path_factory.mktemp("original"))


@pytest.mark.parametrize("name", ["metrics.safetensors", "policies.safetensors"])
@pytest.mark.parametrize("keep", [lambda data: data[:-4] + b"junk", lambda data: data[:50]])
def test_a_damaged_array_file_is_named_and_the_rest_loads(original, tmp_path, name, keep):
    file = shutil.copytree(original.out, tmp_path / "run") / name
    file.write_bytes(keep(file.read_bytes()))
    with pytest.warns(UserWarning, match=f"{name} is damaged"):
        result = jaxrl.load(file.parent)
    parts = {"metrics": lambda: result.metrics["td_error"], "policies": result.policy}
    with pytest.raises(jaxrl.JaxrlError, match=f"{name} is damaged"):
        parts.pop(file.stem)()
    assert parts.popitem()[1]() is not None and result.returns.tolist() == [-16, -16]


@pytest.mark.parametrize("name", ["config.json", "summary.json"])
def test_a_missing_entry_is_named_and_the_rest_loads(original, tmp_path, name, cli):
    file = shutil.copytree(original.out, tmp_path / "run") / name
    content = json.loads(file.read_text())
    for key in content.keys() - {"finished"}:
        file.write_text(json.dumps({k: v for k, v in content.items() if k != key}))
        with pytest.warns(UserWarning, match=f"{name} is damaged"):
            same_result(jaxrl.load("run"), original)
            for command in ("export run", f"{COMMAND} --out run"):
                status, _, err = cli(command)
                assert status == 0 or f"{name} is damaged" in err


def test_damage_to_the_returns_of_format_1_is_noticed(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/run", tmp_path / "run")
    data = (out / "metrics.safetensors").read_bytes()
    (out / "metrics.safetensors").write_bytes(data[:-4] + b"junk")
    with pytest.warns(UserWarning, match="metrics.safetensors is damaged"):
        assert (jaxrl.load(out).returns == -3).all()


def test_clutter_does_not_make_a_folder_foreign(tmp_path):
    for name in (".DS_Store", "Thumbs.db", "train.log", "slurm-17.out", "log.txt"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(jaxrl.JaxrlError, match=r"holds thesis\.tex"):
        job(out=tmp_path)
    with (tmp_path / "thesis.tex").open() as own_log, mock.patch("os.fstat") as stream:
        stream.return_value = os.stat(own_log.name)
        assert jaxrl.runs.storage.folder.Folder(tmp_path, False).record() is None
    (tmp_path / "thesis.tex").unlink()
    assert job(out=tmp_path).solved.all() and (tmp_path / "train.log").read_text() == "mine"


def test_a_finished_run_is_returned_without_writing(original, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    for owner, name in ((filelock.FileLock, "acquire"), (Path, "mkdir"), (os, "fsync")):
        monkeypatch.setattr(owner, name, read_only)
    assert job(out=original.out).loaded
