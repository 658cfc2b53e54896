"""Write runs' results as CSV, or one agent's policy as an ONNX model or a policy file."""

from collections.abc import Sequence

from jaxrl.cli.environments import AGENT, healthy_agent, policy_of
from jaxrl.cli.folders import OVERWRITE, check_replaceable, load_all, output_file
from jaxrl.cli.parsing import Parser
from jaxrl.cli.user_code import NETWORK, network_named
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Field
from jaxrl.policies import export
from jaxrl.population import load
from jaxrl.report import tidy

_FIELDS = {
    "out": Field(str, None, ".csv, .onnx or .safetensors. By default results.csv or agent-N.onnx."),
    "agent": AGENT,
    "network": NETWORK,
    "overwrite": OVERWRITE,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    (out, agent, network, overwrite), folders = parser.values(flags, _FIELDS), flags["folders"]
    usual = "results.csv" if agent is None else f"agent-{agent}.onnx"
    file = output_file(out, folders, usual)
    kind = file.suffix.lower()
    if kind == ".csv" and agent is None:
        check_replaceable(file, tidy.SIGNATURE, overwrite)
        tidy.write(file, {str(result.out): result.series() for result in load_all(folders)})
        print(file)
    elif kind in (".onnx", ".safetensors") and not folders[1:]:
        result = load(folders[0], network_named(network))
        agent = healthy_agent(result, agent)
        if kind == ".onnx":
            check_replaceable(file, export.SIGNATURE, overwrite)
            policy_of(result, agent).export(file)
        else:  # No signature would tell this from a run's own files.
            check_replaceable(file, b"", overwrite, whole=True)
            policy_of(result, agent).save(file)
        print(f"Agent {agent}, which scored {result.returns.flat[agent]:.4g}: {file}")
    else:
        raise JaxrlError(
            f"Cannot write {file}. A .csv file takes every agent of any runs, and an .onnx or "
            ".safetensors file one agent of one run."
        )
    return 0
