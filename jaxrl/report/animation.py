"""One episode of an agent, as a GIF."""

import io
from typing import Any

import jax
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.files import check_suffix, write_atomically
from jaxrl.core.spaces import split_mask
from jaxrl.core.types import FilePath
from jaxrl.policies import Policy
from jaxrl.report.series import number
from jaxrl.training.evaluation import Evaluation, play

SIGNATURE = b"Made by jaxrl"
MAX_FRAMES = 5000


def render(
    policy: Policy | jax.Array,
    env: Any,
    path: FilePath,
    key: jax.Array | None = None,
    *,
    greedy: bool | None = None,
    max_steps: int = 1000,
) -> Evaluation:
    """Write an episode as a GIF, cut off after `max_steps`. Return its return and its length."""
    from PIL import Image, ImageDraw, ImageFont

    from jaxrl.report.scenes import scene_of

    check_suffix(path, ".gif")
    key = jax.random.key(0) if key is None else key
    max_steps = values.whole("max_steps", max_steps, 1, MAX_FRAMES)
    states, observations, rewards = play(policy, env, key, max_steps, greedy)
    observations = split_mask(observations)[0]
    if "frame_stack" in env.params:  # Only the latest frame is drawn.
        env, states, channels = env.env, states[0], observations.shape[-1] // env.frames
        observations = observations[..., -channels:].reshape(-1, *env.spec.observation_space.shape)
    scene, seconds = scene_of(env)
    returns, font = np.cumsum([0, *rewards]), ImageFont.load_default(14)

    def frame(step: int) -> Image.Image:
        picture = scene(observations[step], trees.take(states, step))
        image = Image.new("RGB", (max(picture.width, 200), picture.height + 26), "white")
        image.paste(picture, ((image.width - picture.width) // 2, 26))
        caption = f"Step {step:,}    Return {number(returns[step])}"
        ImageDraw.Draw(image).text((6, 4), caption, "#33363d", font)
        return image.quantize(64, Image.Quantize.MAXCOVERAGE)

    gif, pauses = io.BytesIO(), [round(1000 * seconds)] * len(rewards) + [1200]
    later: Any = map(frame, range(1, len(returns)))
    frame(0).save(
        gif, "GIF", append_images=later, duration=pauses, loop=0, comment=SIGNATURE, save_all=True
    )
    write_atomically(path, gif.getvalue())
    return Evaluation(returns[-1], len(rewards))  # type: ignore[arg-type]
