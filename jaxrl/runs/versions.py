"""The versions of jaxrl, and of the libraries that its results depend on."""

import tomllib
from importlib import metadata
from pathlib import Path

_LIBRARIES = "jax", "flax", "optax", "gymnax"
_SUITES = "brax", "jumanji", "navix", "gymnasium", "envpool", "playground", "craftax", "pgx"


def own_version() -> str:
    """A clone's pyproject.toml moves on with its code. What pip noted when installing does not."""
    file = Path(__file__).parents[2] / "pyproject.toml"
    project = tomllib.loads(file.read_text("utf-8")).get("project", {}) if file.is_file() else {}
    return project["version"] if project.get("name") == "jaxrl" else metadata.version("jaxrl")


def versions(env_name: str) -> dict[str, str]:
    suite = [name for name in _SUITES if env_name.startswith(f"{name}/")]
    suite += ["ale-py"] * env_name.startswith("ale/")
    return {"jaxrl": own_version()} | {n: metadata.version(n) for n in (*_LIBRARIES, *suite)}
