"""The commands that read finished runs."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from jaxrl.cli import tables
from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.parsing import Parser
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_replaceable, local_path
from jaxrl.core.settings import Field
from jaxrl.policies import export as onnx
from jaxrl.report import animation
from jaxrl.report.series import number
from jaxrl.runs.analysis.agents import agent_of, healthy_agent, policy_of
from jaxrl.runs.analysis.reporting import REPORT, write_csv, write_report
from jaxrl.runs.analysis.rescoring import rescore
from jaxrl.runs.analysis.summary import score_rows
from jaxrl.runs.result import Result, load, load_all
from jaxrl.training.evaluation import fresh_key
from jaxrl.tuning.config.values import env_source, imported

USER_CODE = {
    "network": Field(str, None, "MODULE:NAME of your own network, if the run used one."),
    "algorithm": Field(str, None, "MODULE:CLASS of your own algorithm, if it has its own Policy."),
}
_AGENT = Field(int, None, "Which agent, counting from 0. By default, the one that scored best.")
_GREEDY = Field(bool, None, "Act greedily; --no-greedy samples. By default, as the run did.")
_ENV = Field(str, None, "Another id, or MODULE:CLASS if the run used your own environment.")
_OVERWRITE = Field(bool, False, "Replace that file even if this command did not write it.")


def evaluate(parser: Parser) -> int:
    """Score the policies in a run folder on fresh episodes."""
    parser.add_argument("folder", metavar="DIR", help="The run folder.")
    parser.add_env_params()
    fields = {
        "episodes": Field(int, 32, "Episodes for each agent."),
        "greedy": _GREEDY,
        "seed": Field(int, 0, "The seed of the episodes."),
        "agent": Field(int, None, "Score only this agent, counting from 0."),
    }
    parser.add_fields("options", fields | {"env": _ENV} | USER_CODE)
    args = parser.read_values()
    result, options = load_run(args.folder, args), {name: vars(args)[name] for name in fields}
    use_compilation_cache()
    scores = rescore(result, env=env_source(args.env), env_params=args.env_params, **options)

    print(f"{result.config['algorithm']} from {result.out}, on {scores.env}")
    count, is_ranked = f"{result.returns.size:,}", args.agent is None and len(result.settings) > 1
    agents = count if args.agent is None else f"number {args.agent}, of {count}"
    rows = score_rows(scores.returns.ravel(), scores.solved_return, args.episodes, scores.greedy)
    tables.print_rows([("Agents", agents), *(rows[:1] if is_ranked else rows)])
    if is_ranked:
        tables.print_ranking(
            dataclasses.replace(result, returns=scores.returns, solved_return=scores.solved_return)
        )
    return 0


def report(parser: Parser) -> int:
    """Write an HTML page on a run, or one that compares several. It works offline."""
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    out = Field(str, None, f"The file. By default {REPORT}: in DIR if there is one, else here.")
    parser.add_fields("options", {"out": out, "overwrite": _OVERWRITE})
    args = parser.read_values()
    file = _output_file(args.out, args.folders, REPORT)
    print(write_report(load_all(*args.folders), file, overwrite=args.overwrite))
    return 0


def render(parser: Parser) -> int:
    """Animate one of a run's agents as a GIF."""
    parser.add_argument("folder", metavar="DIR", help="The run folder.")
    parser.add_env_params()
    fields = {
        "agent": _AGENT,
        "seed": Field(int, 0, "The seed of the episode."),
        "greedy": _GREEDY,
        "max_steps": Field(int, 1000, "Cut a longer episode off here."),
        "out": Field(str, None, "The file. By default, agent-N.gif in the run folder."),
    }
    parser.add_fields("options", fields | {"overwrite": _OVERWRITE, "env": _ENV} | USER_CODE)
    args = parser.read_values()
    result = load_run(args.folder, args)
    agent = agent_of(result, args.agent, env=env_source(args.env), env_params=args.env_params)
    file = _output_file(args.out, [args.folder], f"agent-{agent.number}.gif")
    check_replaceable(file, animation.SIGNATURE, args.overwrite)
    key = fresh_key(values.seed(args.seed), 0)
    greedy = result.config["eval_greedy"] if args.greedy is None else args.greedy
    score, steps = animation.render(
        agent.policy, agent.env, file, key, greedy=greedy, max_steps=args.max_steps
    )
    who = f"Agent {agent.number}"
    if args.agent is None and result.returns.size > 1:
        who += f", the best of {result.returns.size:,},"
    print(f"{who} got {number(float(score))} in {steps:,} steps: {file}")
    return 0


def export(parser: Parser) -> int:
    """Write runs' results as CSV, or one agent's policy as an ONNX model or a policy file."""
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    out = Field(str, None, ".csv, .onnx or .safetensors. By default results.csv or agent-N.onnx.")
    parser.add_fields("options", {"out": out, "agent": _AGENT, "overwrite": _OVERWRITE} | USER_CODE)
    args = parser.read_values()
    usual = "results.csv" if args.agent is None else f"agent-{args.agent}.onnx"
    file = _output_file(args.out, args.folders, usual)
    kind = file.suffix.lower()
    if kind == ".csv" and args.agent is None:
        print(write_csv(load_all(*args.folders), file, overwrite=args.overwrite))
        return 0
    if kind not in (".onnx", ".safetensors") or args.folders[1:]:
        raise JaxrlError(
            f"Cannot write {file}. A .csv file takes every agent of any runs, and an .onnx or "
            ".safetensors file one agent of one run."
        )
    result = load_run(args.folders[0], args)
    agent = healthy_agent(result, args.agent)
    if kind == ".onnx":
        check_replaceable(file, onnx.SIGNATURE, args.overwrite)
        policy_of(result, agent).export(file)
    else:  # No signature would tell this from a run's own files.
        check_replaceable(file, b"", args.overwrite, whole=True)
        policy_of(result, agent).save(file)
    print(f"Agent {agent}, which scored {result.returns.flat[agent]:.4g}: {file}")
    return 0


def load_run(folder: str, args: argparse.Namespace) -> Result:
    """Return a run, having imported the code that the `USER_CODE` flags name."""
    if args.algorithm:
        imported(args.algorithm, call=False)
    return load(folder, imported(args.network, call=True) if args.network else None)


def _output_file(out: str | None, folders: Sequence[str], usual: str) -> Path:
    """Return the file to write: by default in the one folder, or here if there are several."""
    file = local_path(out or Path("" if folders[1:] else folders[0], usual))
    return file / usual if file.is_dir() or (out or "").endswith("/") else file
