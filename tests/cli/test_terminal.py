"""Whatever happens to a command's terminal or its cache, it ends without a traceback."""

import io
import os
import subprocess
import sys
from unittest import mock

from jaxrl.cli import cache, main


def test_output_that_cannot_take_a_character_spells_it(tmp_path, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    assert main(["solve", "Maze", "--out", str(tmp_path / "日本")]) == 0
    shown = output.buffer.getvalue()
    assert b"gamma = 1" in shown and b"S>  ^  #" in shown and rb"\u65e5" in shown


def test_a_closed_pipe_stops_no_work(tmp_path):
    (tmp_path / "a.toml").write_text('algorithm = "sarsa"\nenv = "Maze"\nnum_seeds = 1')
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jaxrl", "experiment", "a.toml"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"") and (tmp_path / "runs/a/report.html").exists()


def test_ctrl_c_while_jax_is_imported(pytestconfig):
    script = """
import runpy, signal, sys
sys.addaudithook(lambda e, a: (e, *a[:1]) == ("import", "jax") and
    signal.raise_signal(signal.SIGINT))
runpy.run_path("scripts/train.py", run_name="__main__")
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, cwd=pytestconfig.rootpath)
    assert (done.returncode, done.stderr) == (130, b"Stopped.\n")


def test_half_an_entry_is_cleared_from_the_compilation_cache(tmp_path, monkeypatch):
    for name in ("whole-cache", "whole-atime", "orphan-cache"):
        (tmp_path / name).write_bytes(bytes(8))
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda _: str(tmp_path))
    with mock.patch.object(cache, "jax") as jax:
        jax.config.values = {"jax_compilation_cache_dir": None}
        cache.use_compilation_cache()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["whole-atime", "whole-cache"]
