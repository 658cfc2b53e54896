import gc
import os
import sys
import tempfile

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")
# Without cached bytecode, each process that a test starts would spend seconds on its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Tests compile far more than they compute, and with these XLA takes a fifth of the time to do it.
# The checks in scripts/ and benchmarks/ run without them.
QUICK_COMPILER = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_disable_expensive_passes=true --xla_backend_extra_options="
    "xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_loop_unrolling=true"
)
gc.set_threshold(200_000, 30, 1000)  # Tracing makes millions of objects that live.


def pytest_configure(config):
    """Workers and their subprocesses inherit all this, and so share one new compilation cache."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ |= {
            "XLA_FLAGS": f"{QUICK_COMPILER} {os.environ.get('XLA_FLAGS', '')}",
            "XDG_CACHE_HOME": cache.name,  # The commands under test stay out of the user's own.
            "JAX_COMPILATION_CACHE_DIR": f"{cache.name}/jax",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS": "false",
            "OPENBLAS_NUM_THREADS": "1",  # The workers have a core each.
        }


@pytest.fixture(autouse=True)
def unoptimized_tiles(request, monkeypatch):
    """The runner asks XLA to optimise, which only pays in tests that are marked as `long`."""
    from jaxrl.execution import machine

    if not request.node.get_closest_marker("long"):
        usual, none = machine.compiler_options, {"xla_backend_optimization_level": 0}
        monkeypatch.setattr(
            machine, "compiler_options", lambda cores_busy: usual(cores_busy) | none
        )


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Those that tests compile themselves would use up the process's memory maps."""
    import jax

    yield
    jax.clear_caches()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the `jaxrl` command in an empty folder, and return its status, output and errors."""
    from jaxrl.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in (words[0].split() if len(words) == 1 else words)])
        return (status, *capsys.readouterr())

    return run
