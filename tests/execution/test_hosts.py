"""Each process is started here, on loopback, with an explicit coordinator."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest

from benchmarks import resume
from jaxrl.cli import main
from jaxrl.execution import connection

RUN = "q-learning --env Maze --env-param slip=0.2 --num-seeds 11 --total-steps 1e6"
SWEEP = "sweep sarsa --env Maze --num-seeds 5 --grid num_envs=1,3 --grid gamma=0.9,1 --tensorboard"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    main(["train", *RUN.split(), "--out", str(out)])
    return out


@contextlib.contextmanager
def started(*commands, devices=1, timeout=30):
    """Run a process for each command. Several are joined as hosts."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    join = f"--distributed --coordinator 127.0.0.1:{port} --host-timeout {timeout}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    with contextlib.ExitStack() as stack:
        processes = []
        for i, command in enumerate(commands):
            command += f" {join} --num-processes {len(commands)} --process-id {i}" * bool(
                commands[1:]
            )
            words = [sys.executable, "-m", "jaxrl", *command.split()]
            pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(subprocess.Popen(words, env=env, **pipes)))
            stack.callback(processes[-1].kill)
        yield processes


def ended(processes):
    outputs = ["".join(process.communicate(timeout=120)) for process in processes]
    return [process.returncode for process in processes], outputs


def test_three_devices_then_two_hosts_then_one_give_the_bits_of_one_device(alone, tmp_path):
    command = f"train {RUN} --out {tmp_path} --checkpoint-seconds 0.02"
    with started(command, devices=3) as (process,):
        resume.await_checkpoint(process, tmp_path)
        process.terminate()
        assert ended([process])[0] == [143]
    with started(command, command, devices=2) as hosts:
        resume.await_checkpoint(hosts[0], tmp_path)
        hosts[1].send_signal(signal.SIGINT)  # One host's signal stops them all, with a checkpoint.
        statuses, outputs = ended(hosts)
        assert statuses == [130, 130], outputs
    with started(f"train {RUN} --out {tmp_path}", devices=3) as processes:
        assert "as 3 devices" in ended(processes)[1][0]
    assert resume.same_bits(alone, tmp_path)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.long
def test_a_lost_host_ends_the_run_and_it_resumes_on_one(alone, tmp_path, victim):
    command = f"train {RUN} --out {tmp_path}"
    with started(*[f"{command} --checkpoint-seconds 0.02"] * 2, timeout=4) as hosts:
        resume.await_checkpoint(hosts[0], tmp_path)
        hosts[victim].kill()
        statuses, outputs = ended(hosts)
    if victim:
        assert statuses[0] == 1 and "error: Host 1 was lost" in outputs[0]
    else:  # JAX itself aborts the others when the coordinator goes.
        assert statuses[1] != 0 and "JAX distributed service" in outputs[1]
    assert resume.newest_checkpoint(tmp_path) and not (tmp_path / "summary.json").exists()
    main(command.split())
    assert resume.same_bits(alone, tmp_path)


@pytest.mark.long  # It is compared with the bits of other processes.
def test_two_hosts_make_one_folder_and_return_it_when_asked_again(tmp_path, cli):
    commands = [f"{SWEEP} --out {tmp_path / name}" for name in ("first", "second")]
    for _ in range(2):
        with started(*commands) as hosts:
            statuses, outputs = ended(hosts)
        assert statuses == [0, 0] and "2 hosts" in outputs[0] and "Host 0 has" in outputs[1]
    assert [path.name for path in tmp_path.iterdir()] == ["first"]
    cli(f"{SWEEP} --out one")
    assert resume.same_bits(tmp_path / "one", tmp_path / "first")


@pytest.mark.long
def test_two_hosts_extend_a_run_with_its_evaluations(tmp_path, cli):
    command = "train sarsa --env Maze --env-param slip=0.1 --eval-every 1000 --stop-at -20"
    longer = f"{command} --num-seeds 7 --total-steps 2e4 --extend"
    for out in ("one", "two"):
        assert cli(f"{command} --num-seeds 5 --total-steps 5e3 --out {out}")[0] == 0
    assert cli(f"{longer} --out one")[0] == 0
    with started(*[f"{longer} --out {tmp_path / 'two'}"] * 2) as hosts:
        statuses, outputs = ended(hosts)
    assert statuses == [0, 0], outputs
    assert resume.same_bits(tmp_path / "one", tmp_path / "two")


@pytest.mark.parametrize(
    "flag, words", [("--seed 1", "differs in seed"), ("--config no", "read no")]
)
def test_one_hosts_mistake_is_named_on_all(tmp_path, flag, words):
    with started(*(f"train {RUN} {own} --out {tmp_path}" for own in ("", flag))) as hosts:
        statuses, outputs = ended(hosts)
    assert statuses == [2, 2] and all(words in output for output in outputs)


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--process-id 0", "--process-id needs --distributed"),
        ("--distributed --coordinator 127.0.0.1 --num-processes 2 --process-id 0", "HOST:PORT"),
        ("--distributed --coordinator 127.0.0.1:1 --num-processes 2 --process-id 2", "0 and 1"),
    ],
)
def test_a_mistake_is_named_before_any_connection(flags, words, capsys):
    assert main(["train", *flags.split()]) == 2 and words in capsys.readouterr().err


SLURM = dict(SLURM_JOB_ID="7", SLURM_STEP_NODELIST="node[3-4]", SLURM_NTASKS="2", SLURM_PROCID="0")


@pytest.mark.parametrize(
    "given, variables, address, gpus",
    [
        (("10.0.0.5:8476", 2, 0), {}, "10.0.0.5:8476", None),
        (("10.0.0.5:8476", 2, 0), dict(SLURM, SLURM_LOCALID="1"), "10.0.0.5:8476", [1]),
        (("node3:1", 2, 0), dict(SLURM_LOCALID="1", CUDA_VISIBLE_DEVICES="1"), "node3:1", None),
        ((None, None, None), dict(SLURM, SLURM_LOCALID="1"), "node3:61447", [1]),
    ],
)
def test_the_coordinator_has_one_address_and_a_process_one_gpu(given, variables, address, gpus):
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("jax.distributed.initialize") as joined,
        mock.patch.object(jax.config, "update"),
    ):
        connection._initialize(*given, timeout=30)
    options = joined.call_args.kwargs
    assert (options["coordinator_bind_address"], options["local_device_ids"]) == (address, gpus)


def test_parallel_uses_every_device_whatever_the_count():
    script = """
import jax, jaxrl
from jaxrl.execution import machine
spread, used = machine.jit_over_devices, []
machine.jit_over_devices = lambda *a: used.append(len(a[2])) or spread(*a)
for count in (3, 7, 100_001):
    keys = jax.random.split(jax.random.key(0), count)
    bits, folded = jaxrl.parallel(lambda k: (jax.random.bits(k), jax.random.fold_in(k, 1)))(keys)
    assert (bits == jax.vmap(jax.random.bits)(keys)).all() and used.pop() == 3
    assert folded[-1] == jax.random.fold_in(keys[-1], 1)
"""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
