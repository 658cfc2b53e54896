"""A greedy policy as an ONNX model, with its normaliser and its action scaling inside."""

import jax
import jax.numpy as jnp

from jaxrl.core import masks
from jaxrl.core.errors import JaxrlError, brief, missing_extra
from jaxrl.core.files import write_atomically
from jaxrl.core.spaces import Masked, split_mask
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import FilePath, PyTree

SIGNATURE = b"\x12\x05jaxrl"  # The name of the producer, which is a model's second field.


@usual_rules()
def write(policy: PyTree, path: FilePath) -> None:
    """Write a model from `obs`, or each of its parts, to `action`, for a batch of any size.

    A masked task's model also takes `action_mask`. A recurrent one takes `memory`, which is zeros
    at the start of an episode, and also gives `next_memory`.
    """
    try:
        import jax2onnx
    except ImportError:
        raise missing_extra("Exporting to ONNX", "onnx") from None
    policy.check_single()
    policy, spec = jax.device_get(policy), policy.spec
    obs, mask = split_mask(spec.blank_observation())
    parts, structure = jax.tree.flatten_with_path(obs)
    names = [
        ".".join(["obs", *(jax.tree_util.keystr((k,), simple=True) for k in p)]) for p, _ in parts
    ]
    examples = dict(zip(names, jax.tree.leaves(obs), strict=True))
    examples |= {
        n: x for n, x in ((masks.PART, mask), ("memory", policy.blank_memory())) if x is not None
    }

    def greedy(*arrays: PyTree) -> PyTree:
        inputs = dict(zip(examples, arrays, strict=True))
        obs = jax.tree.unflatten(structure, arrays[: len(names)])
        if mask is not None:
            allowed = jnp.asarray(inputs[masks.PART])
            obs = Masked(obs, masks.standard_mask(allowed, spec.action_space, allowed.shape[:1]))
        distribution, memory = policy.observe(inputs.get("memory"), obs)
        return jax.tree.leaves((policy.to_action(distribution.mode()), memory))

    try:
        model = jax2onnx.to_onnx(
            greedy,
            [jax.ShapeDtypeStruct(("batch", *x.shape), x.dtype) for x in examples.values()],
            model_name="policy",
            opset=23,
            input_names=list(examples),
            output_names=["action", "next_memory"][: 1 + ("memory" in examples)],
        )
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(f"jax2onnx cannot convert this policy. {brief(error)}") from error
    model.producer_name = "jaxrl"
    write_atomically(path, model.SerializeToString())
