"""The Nature DQN's gradient step beside PyTorch's: `python -m benchmarks.convolutions`.

Each side takes plain SGD steps on batches of 84×84×4 bytes, in a loop of its own kind.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

STEPS, RATE = 10, 1e-6


def ours(frames: np.ndarray) -> Callable[[], Any]:
    import jax

    import jaxrl
    from jaxrl.execution.machine import compiler_options
    from jaxrl.networks import Network

    network = Network(jaxrl.Box((84, 84, 4), "uint8"), (512,), "relu", 6)

    def step(params: Any, batch: Any) -> Any:
        grads = jax.grad(lambda params: (network.run(params, batch) ** 2).mean())(params)
        return jax.tree.map(lambda x, g: x - RATE * g, params, grads), None

    inputs = network.init_params(jax.random.key(0), frames[0, 0]), jax.device_put(frames)
    steps = jax.jit(lambda *x: jax.lax.scan(step, *x), compiler_options=compiler_options(False))
    return lambda: jax.block_until_ready(steps(*inputs))


def theirs(frames: np.ndarray) -> Callable[[], Any]:
    import gymnasium
    import torch
    from stable_baselines3.common.torch_layers import NatureCNN

    torso = NatureCNN(gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8))
    network = torch.nn.Sequential(torso, torch.nn.Linear(512, 6))
    optimizer = torch.optim.SGD(network.parameters(), RATE)
    batches = torch.from_numpy(np.moveaxis(frames, -1, 2).copy())

    def steps() -> None:
        for batch in batches:
            optimizer.zero_grad()
            network(batch / 255).square().mean().backward()
            optimizer.step()

    return steps


def serve(side: str, batch: int) -> None:
    """Print the milliseconds of a step, for each line that is read."""
    frames = np.random.default_rng(0).integers(0, 256, (STEPS, batch, 84, 84, 4), np.uint8)
    steps = globals()[side](frames)
    for _ in sys.stdin:
        began = time.perf_counter()
        steps()
        print(1000 * (time.perf_counter() - began) / STEPS, flush=True)


def main() -> None:
    from benchmarks.compare import ROOT, peer_python

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has Stable-Baselines3 already")
    pythons = {
        "ours": sys.executable,
        "theirs": parser.parse_args().peer_python or peer_python("sb3"),
    }

    def start(side: str, batch: int) -> Any:
        code = f"from benchmarks.convolutions import serve; serve{side, batch}"
        pipes: Any = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return subprocess.Popen([pythons[side], "-c", code], cwd=ROOT, **pipes)

    def ask(process: Any) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    print("| Batch | jaxrl, ms | PyTorch | Lead |\n|---|---|---|---|")
    for batch in (32, 256):
        with start("ours", batch) as a, start("theirs", batch) as b:
            _, *pairs = [(ask(a), ask(b)) for _ in range(8)]  # The first includes compiling.
        own, peer = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {batch} | {own:.1f} | {peer:.1f} | {peer / own:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
