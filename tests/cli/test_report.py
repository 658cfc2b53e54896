import html
import re
import shlex
import shutil
from pathlib import Path

import pytest

import jaxrl
from benchmarks import resume
from tests import toys
from tests.helpers import small

HOSTILE = "<img src=x onerror=alert(1)> $\\frac$ 日本"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.filterwarnings("error")
def test_the_page_opens_offline_without_errors_and_names_stay_text(cli):
    from playwright.sync_api import sync_playwright

    grid = {"learning_rate": [0.1, 0.5], "gamma": [0.9, 1]}
    jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze"), 5000, num_seeds=4, sweep=grid, out=HOSTILE)
    jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze"), 5000, out="one")
    points = [{"env.reward": reward} for reward in (-1, 1)]
    jaxrl.run(small("ppo"), jaxrl.make(toys.Poisoned()), 320, num_seeds=4, sweep=points, out="sick")
    assert cli("report", HOSTILE, "one", "sick") == (0, "report.html\n", "")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split()).new_page()
        noise, requests, url = [], [], Path("report.html").absolute().as_uri()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: noise.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url, wait_until="networkidle")
        widths = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)")
        headings, text = page.locator("h2, h3").all_inner_texts(), page.inner_text("body")
    assert (noise, requests) == ([], [url]) and len(widths) > 10 and min(widths) > 100
    assert {HOSTILE, "Side by side on Maze", "Learning curves", "Final returns", "The sweep"} < {
        *headings
    }
    assert {"Diagnostics", "Values and policy", "Performance profiles"} < {*headings}
    assert "4 of 8 met a NaN" in text


@pytest.mark.parametrize(
    "command",
    [
        "train td-prediction --env Maze --env-param 'layout=S.\n#G' --env-param slip=0.2 --seed 3",
        "sweep sarsa --env Maze --num-seeds 2 --grid num_envs=1,2 --grid env.slip=0,0.5",
        "sweep ppo --env-param frame_stack=2 --num-seeds 2 --random gamma=0:1 --samples 2",
    ],
)
def test_the_command_on_the_page_reproduces_the_run(cli, command):
    assert cli(*shlex.split(f"{command} --total-steps 1024 --out first"))[0] == 0
    cli("report first")
    shown = re.search(r"<pre>jaxrl (.*)</pre>", Path("first/report.html").read_text(), re.DOTALL)
    words = shlex.split(html.unescape(shown[1]).replace("\\\n", ""))
    assert cli(*words, "--out", "second")[0] == 0
    assert jaxrl.load("first").config == jaxrl.load("second").config
    assert resume.same_bits(Path("first"), Path("second"))


@pytest.mark.parametrize(
    "command, file", [("report", "a.html"), ("render", "a.gif"), ("export", "a.csv")]
)
def test_a_command_replaces_its_own_file_and_no_other(cli, command, file):
    cli("train q-learning --env Maze --num-seeds 2 --out run")
    assert cli(f"{command} run --out {file}")[0] == cli(f"{command} run --out {file}")[0] == 0
    Path(file).write_text("mine")
    assert (
        "--overwrite" in cli(f"{command} run --out {file}")[2] and Path(file).read_text() == "mine"
    )
    assert cli(f"{command} run --out {file} --overwrite")[0] == 0
    assert "not a run folder" in cli(f"{command} nowhere")[2]


def test_render_shows_the_best_agent_in_its_own_environment(cli):
    cli("sweep q-learning --env Maze --num-seeds 1 --grid env.slip=0.5,0 --out run")
    assert cli("render run")[1] == "Agent 1, the best of 2, got -16 in 16 steps: run/agent-1.gif\n"
    cli("train q-learning --env MaximizationBias --total-steps 10 --out other")
    assert "cannot be drawn" in cli("render other")[2]


def test_runs_on_different_tasks_are_listed_and_not_ranked(cli):
    cli("train sarsa --env Maze --num-seeds 4 --out all/firm")
    cli("train sarsa --env Maze --num-seeds 4 --env-param slip=0.4 --out all/icy")
    shutil.copytree("all/icy", "all/unfinished", ignore=shutil.ignore_patterns("summary.json"))
    with pytest.warns(UserWarning, match="Leaving out all/unfinished"):
        cli("report all --out pages/")
    page = Path("pages/report.html").read_text()
    assert "<td>Maze slip=0.4</td>" in page and "Side by side" not in page
