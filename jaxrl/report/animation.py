"""One episode of an agent, as a GIF or an MP4."""

import io
import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, inner_state
from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.core.files import check_suffix, write_atomically
from jaxrl.core.spaces import split_mask
from jaxrl.core.types import EnvState, FilePath, Observation
from jaxrl.envs import drawing
from jaxrl.report.series import number
from jaxrl.simulators.pool import pool
from jaxrl.training.evaluation import Evaluation, PolicyLike, play

SIGNATURE = b"Made by jaxrl"
MAX_FRAMES = 5000


@pool.filming()
def render(
    policy: PolicyLike,
    env: Environment,
    path: FilePath,
    key: jax.Array | None = None,
    *,
    greedy: bool | None = None,
    max_steps: int = 1000,
) -> Evaluation:
    """Write an episode as a `.gif` or an `.mp4` file. Return its return and its length.

    Frames come from `env.render`. A task that has none is drawn by its observation, if that is an
    image. A longer episode is cut off after `max_steps`.
    """
    check_suffix(path, ".gif", ".mp4")
    encode = _gif if Path(path).suffix.lower() == ".gif" else _mp4
    key = jax.random.key(0) if key is None else key
    max_steps = values.whole("max_steps", max_steps, 1, MAX_FRAMES)
    states, observations, rewards = play(policy, env, key, max_steps, greedy)
    returns, font = np.cumsum([0, *rewards]), ImageFont.load_default(14)

    def captioned(step: int) -> Image.Image:
        picture = _picture(env, *trees.take((states, observations), step))
        image = Image.new("RGB", (max(picture.width, 200), picture.height + 26), "white")
        image.paste(picture, ((image.width - picture.width) // 2, 26))
        caption = f"Step {step:,}    Return {number(returns[step])}"
        ImageDraw.Draw(image).text((6, 4), caption, drawing.INK, font)
        return image

    write_atomically(
        path, encode(map(captioned, range(len(returns))), len(rewards), env.render_fps)
    )
    return Evaluation(returns[-1], len(rewards))  # type: ignore[arg-type]


def _picture(env: Environment, state: EnvState, obs: Observation) -> Image.Image:
    frame = env.render(inner_state(env, state))
    if frame is None:
        obs, frames = split_mask(obs)[0], env.params.get("frame_stack", 1)
        if getattr(obs, "ndim", 0) not in (2, 3):
            raise JaxrlError(
                f"{env.name} cannot be drawn: its observation is no image, and it has no frames of "
                "its own. Give it a method render(state) that returns an image."
            )
        frame = drawing.pixels(obs[..., -obs.shape[-1] // frames :])  # Only the latest is drawn.
    frame = np.asarray(frame)
    if frame.dtype.kind in "fb" and frame.min(initial=0) >= 0 and frame.max(initial=0) <= 1:
        frame = (255 * frame).astype(np.uint8)
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise JaxrlError(
            f"{env.name}'s render must return [height, width, 3], as bytes or as floats from 0 to "
            f"1, not {frame.dtype} of shape {frame.shape}."
        )
    picture = Image.fromarray(frame).convert("RGB")
    picture.thumbnail((2 * drawing.SIZE, 2 * drawing.SIZE))
    zoom = max(drawing.SIZE // 2 // max(picture.size), 1)  # A tiny one is enlarged.
    return picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST)


def _gif(frames: Iterator[Image.Image], steps: int, fps: float) -> bytes:
    images = (frame.quantize(64, Image.Quantize.MAXCOVERAGE) for frame in frames)
    gif, pauses = io.BytesIO(), [max(round(1000 / fps), 20)] * steps + [1200]
    next(images).save(
        gif, "GIF", append_images=images, duration=pauses, loop=0, comment=SIGNATURE, save_all=True
    )
    return gif.getvalue()


def _mp4(frames: Iterator[Image.Image], steps: int, fps: float) -> bytes:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise missing_extra("Writing an MP4", "video") from None
    first = next(frames)
    size = first.width + first.width % 2, first.height + first.height % 2  # As H.264 needs.
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "episode.mp4")
        # The package's own writer forks in a way that can deadlock beside JAX's threads.
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -".split()
        target = ["-pix_fmt", "yuv420p", "-metadata", f"comment={SIGNATURE.decode()}", str(file)]
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *source, *target]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin
            for frame in itertools.chain([first], frames):
                canvas = Image.new("RGB", size, "white")
                canvas.paste(frame)
                ffmpeg.stdin.write(canvas.tobytes())
        if ffmpeg.returncode:
            raise JaxrlError(f"ffmpeg could not write the MP4 (status {ffmpeg.returncode}).")
        return file.read_bytes()
