"""Write runs' results as CSV, with a row for each agent."""

from collections.abc import Sequence
from pathlib import Path

from jaxrl.cli.folders import OVERWRITE, check_replaceable, load_all
from jaxrl.cli.parsing import Parser
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Field
from jaxrl.report import tidy

FILE = "results.csv"
_FIELDS = {
    "out": Field(str, None, f"The file. By default {FILE}: in DIR if there is one, else here."),
    "overwrite": OVERWRITE,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    (out, overwrite), folders = parser.values(flags, _FIELDS), flags["folders"]
    file = Path(out or Path("" if folders[1:] else folders[0], FILE)).expanduser()
    if file.suffix.lower() != ".csv":
        raise JaxrlError(f"--out must name a .csv file, not {file}.")
    check_replaceable(file, tidy.SIGNATURE, overwrite)
    tidy.write(file, {str(result.out): result.series() for result in load_all(folders)})
    print(file)
    return 0
