"""Reading the TOML files that people write: configs and experiments."""

import tomllib
from pathlib import Path

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import read_text
from jaxrl.core.types import FilePath, Keywords
from jaxrl.tuning.config.values import parse_env_param

TABLES = "env_params", "eval_env_params", "grid", "random"


def read_config(path: FilePath) -> Keywords:
    """Return a file's settings, with names in lower case and with underscores."""
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise JaxrlError(f"{path} is not valid TOML: {error}.") from error
    if not content:
        raise JaxrlError(f"{path} holds no settings.")
    return normalized(content, path)


def normalized(table: Keywords, path: FilePath) -> Keywords:
    settings: Keywords = {}
    for name, value in table.items():
        key = name.strip().lower().replace("-", "_")
        if key in settings:
            raise JaxrlError(f"{path} sets {key} twice.")
        settings[key] = value
    for name in TABLES:
        if not isinstance(settings.get(name, {}), dict):
            raise JaxrlError(f"{name} in {path} must be a table: put [{name}] on its own line.")
    for params in (settings.get("env_params", {}), settings.get("eval_env_params", {})):
        params |= {name: parse_env_param(name, value) for name, value in params.items()}
        if isinstance(params.get("file"), str):
            beside = Path(path).parent / params["file"]
            params["file"] = str(beside) if beside.exists() else params["file"]
    return settings
