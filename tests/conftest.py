import os
import sys
from unittest import mock

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")
# Without cached bytecode, each process that a test starts would spend seconds on its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Tests compile far more than they compute.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1 " + os.environ.get("XLA_FLAGS", "")


@pytest.fixture(autouse=True, scope="session")
def private_compilation_cache(tmp_path_factory):
    """Keep the commands under test out of the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Those that tests compile themselves would use up the process's memory maps."""
    import jax

    yield
    jax.clear_caches()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the `jaxrl` command in an empty folder, and return its status, output and errors."""
    from jaxrl.cli import cache, main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "jax", mock.MagicMock())  # The cache would outlive the test.

    def run(*words):
        status = main([str(word) for word in (words[0].split() if len(words) == 1 else words)])
        return (status, *capsys.readouterr())

    return run
