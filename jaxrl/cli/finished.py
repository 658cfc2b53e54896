"""The commands that read finished runs."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl.cli import tables
from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.parsing import Parser
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_replaceable, local_path
from jaxrl.core.settings import Field
from jaxrl.core.types import Keywords
from jaxrl.policies import export as onnx
from jaxrl.report import animation
from jaxrl.report.series import number
from jaxrl.runs.analysis.agents import Named, agent_of, healthy_agent, policy_of
from jaxrl.runs.analysis.reporting import REPORT, write_csv, write_figures, write_report
from jaxrl.runs.analysis.rescoring import rescore
from jaxrl.runs.analysis.summary import info_rows, score_rows
from jaxrl.runs.result import Result, load, load_all
from jaxrl.training.evaluation import fresh_key
from jaxrl.tuning.config.values import env_source, imported, literal, names_code

USER_CODE = {
    "network": Field(str, None, "MODULE:NAME of your own network, if the run used one."),
    "algorithm": Field(str, None, "MODULE:CLASS of your own algorithm, if it has its own Policy."),
}
_AGENT = Field(int, None, "Which agent, counting from 0. By default, the one that scored best.")
_GREEDY = Field(bool, None, "Act greedily; --no-greedy samples. By default, as the run did.")
_ENV = Field(str, None, "Another id, or MODULE:CLASS if the run used your own environment.")
_BEST = Field(bool, False, "Take the policy of the agent's best evaluation, not its final one.")
_RANK_BY = Field(str, None, "Rank by this, such as final_info/success. By default, as the run did.")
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
        "best": _BEST,
    }
    parser.add_fields("options", fields | {"env": _ENV, "rank_by": _RANK_BY} | USER_CODE)
    args = parser.read_values()
    result, options = load_run(args.folder, args), {name: vars(args)[name] for name in fields}
    use_compilation_cache()
    scores = rescore(result, env=_env(args.env), env_params=args.env_params, **options)

    print(f"{result.config['algorithm']} from {result.out}, on {scores.env}")
    count, is_ranked = f"{result.returns.size:,}", args.agent is None and len(result.settings) > 1
    agents = count if args.agent is None else f"number {args.agent}, of {count}"
    rows = score_rows(scores.returns.ravel(), scores.solved_return, args.episodes, scores.greedy)
    tables.print_rows(
        [("Agents", agents), *(rows[:1] if is_ranked else rows + info_rows(scores.info))]
    )
    if is_ranked:
        again = dataclasses.replace(
            result,
            returns=scores.returns,
            eval_info=scores.info,
            solved_return=scores.solved_return,
        )
        tables.print_ranking(again.ranked_by(args.rank_by or result.rank_by))
    return 0


def report(parser: Parser) -> int:
    """Write an HTML page on a run, or one that compares several. It works offline."""
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="A function of (obs, key), to play and compare with; repeat for more.",
    )
    fields = {
        "out": Field(
            str, None, f"The file. By default {REPORT}: in DIR if there is one, else here."
        ),
        "figures": Field(str, None, "Also write each figure in this folder, as PDF, SVG and CSV."),
        "smooth": Field(int, 1, "Average each curve over this many points."),
        "xlim": Field(str, None, "LOW:HIGH of the steps that curves show."),
        "ylim": Field(str, None, "LOW:HIGH of the returns that curves show."),
        "rank_by": _RANK_BY,
        "env": Field(str, None, "MODULE:CLASS of your own environment, for a baseline to play."),
        "overwrite": _OVERWRITE,
    }
    parser.add_fields("options", fields)
    args = parser.read_values()
    results = [r.ranked_by(args.rank_by) if args.rank_by else r for r in load_all(*args.folders)]
    options: Keywords = {name: vars(args)[name] for name in ("smooth", "overwrite")} | {
        **{name: _limits(vars(args)[name]) for name in ("xlim", "ylim")},
        "baselines": {
            name.rpartition(":")[2]: imported(name, call=False) for name in args.baseline
        },
        "env": _env(args.env),
    }
    print(write_report(results, _output_file(args.out, args.folders, REPORT), **options))
    if args.figures:
        count = len(write_figures(results, args.figures, **options)) // 3
        print(f"{count} figures, each as PDF, SVG and CSV: {args.figures}")
    return 0


def render(parser: Parser) -> int:
    """Animate one of a run's agents, as a GIF or an MP4."""
    parser.add_argument("folder", metavar="DIR", help="The run folder.")
    parser.add_env_params()
    fields = {
        "agent": _AGENT,
        "best": _BEST,
        "seed": Field(int, 0, "The seed of the episode."),
        "greedy": _GREEDY,
        "max_steps": Field(int, 1000, "Cut a longer episode off here."),
        "out": Field(str, None, "A .gif or .mp4 file. By default, agent-N.gif in the run folder."),
    }
    parser.add_fields("options", fields | {"overwrite": _OVERWRITE, "env": _ENV} | USER_CODE)
    args = parser.read_values()
    result = load_run(args.folder, args)
    agent = agent_of(
        result, args.agent, env=_env(args.env), env_params=args.env_params, best=args.best
    )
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
    parser.add_fields(
        "options", {"out": out, "agent": _AGENT, "best": _BEST, "overwrite": _OVERWRITE} | USER_CODE
    )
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
    agent = healthy_agent(result, args.agent, args.best)
    if kind == ".onnx":
        check_replaceable(file, onnx.SIGNATURE, args.overwrite)
        policy_of(result, agent, args.best).export(file)
    else:  # No signature would tell this from a run's own files.
        check_replaceable(file, b"", args.overwrite, whole=True)
        policy_of(result, agent, args.best).save(file)
    returns = np.asarray(result.best_returns if args.best else result.returns)
    print(f"Agent {agent}, which scored {returns.flat[agent]:.4g}: {file}")
    return 0


def load_run(folder: str, args: argparse.Namespace) -> Result:
    """Return a run, having imported the code that the `USER_CODE` flags name."""
    if args.algorithm:
        imported(args.algorithm, call=False)
    return load(folder, imported(args.network, call=True) if args.network else None)


def _env(name: str | None) -> object:
    return Named(env_source(name)) if names_code(name) else name


def _limits(text: str | None) -> list[object] | None:
    return (
        None
        if text is None
        else [literal(end) for end in re.split(r"\s*[:,]\s*|\s+", text.strip())]
    )


def _output_file(out: str | None, folders: Sequence[str], usual: str) -> Path:
    """Return the file to write: by default in the one folder, or here if there are several."""
    file = local_path(out or Path("" if folders[1:] else folders[0], usual))
    return file / usual if file.is_dir() or (out or "").endswith("/") else file
