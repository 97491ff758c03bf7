"""What a notebook shows of results and of progress."""

import re
from pathlib import Path

import pytest
from helpers import PROBES, slow, small

import rollick
from rollick.analysis.comparison import Comparison, difference_of


def cells_of(html):
    return [re.findall("<t[dh]>(.*?)</t", row) for row in re.findall("<tr>(.*?)</tr>", html)]


def test_an_evaluation_is_a_table_in_which_names_stay_text():
    metrics = {"<script>": [2.0, float("nan")]}
    html = rollick.Evaluation([1.0, 3.0], [5, 9], metrics, cut=1)._repr_html_()
    assert cells_of(html) == [
        ["2 episodes", "mean", "deviation", "lowest", "highest"],
        ["return", "2", "1", "1", "3"],
        ["steps", "7", "2", "5", "9"],
        ["&lt;script&gt;", "2", "0", "2", "2"],
    ]
    assert "cut at 9 steps" in html


def test_a_comparison_has_a_row_for_each_player_in_each_variation_and_shows_no_secret():
    own, rival = (rollick.Evaluation(x, [1] * 4, {}, 0) for x in ([4.0, 6, 8, 2], [3.0, 3, 3, 3]))
    against = [difference_of("mine", own, "<rule>", rival)]
    varied = [Comparison("mine", own, against, x) for x in ({"load": 2}, {"password": "hunter2"})]
    html = Comparison("mine", own, against, variations=varied)._repr_html_()
    rows = cells_of(html)
    assert rows[1] == ["mine", "5", "2", "", "", "", ""]
    assert rows[2][:4] + rows[2][5:] == ["&lt;rule&gt;", "3", "3", "2", "3", "1"]
    assert rows[3][0] == "mine, load=2" and len(rows) == 7
    assert "<rule>" not in html and "hunter2" not in html


def test_a_run_with_no_policy_to_give_says_why():
    run = rollick.Run(Path("gone"), rollick.Refused("It broke its limit."), [], True)
    assert "It broke its limit." in run._repr_html_()


SETTINGS = small("dqn", steps=600, eval_every=300) | {"quiet": False}
CELLS = {
    "run": f"import rollick; env = '{PROBES}:Chain'; settings = {SETTINGS}\n"
    "run = rollick.train('dqn', env, **settings); run",
    "evaluation": "rollick.evaluate(run.policy, env, episodes=5)",
    "comparison": "rollick.compare(run.policy, env, 'random', episodes=5)",
    "quiet": "rollick.train('dqn', env, **settings | {'quiet': True});",
    "seeds": "rollick.train('dqn', env, seeds=[0], **settings);",
    "learner": "env = rollick.make(env); observation, _ = env.reset(); del settings['eval_every']\n"
    "spaces = env.observation_space, env.action_space\n"
    "with rollick.Learner(*spaces, 'dqn', background=True, **settings) as learner:\n"
    "    while not learner.is_over:\n"
    "        learner.act(observation); learner.observe(None, 1.0, True)",
}


@slow
def test_in_a_real_kernel_progress_is_one_bar_and_results_are_tables(monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    from jupyter_client import AsyncKernelManager

    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    kernel = AsyncKernelManager(transport="ipc", ip="kernel")
    nbclient.NotebookClient(book, kernel, timeout=600).execute(cleanup_kc=True)
    nbformat.write(book, "shown.ipynb")

    outputs = {name: cell.outputs for name, cell in zip(CELLS, book.cells, strict=True)}
    shown = {k: [x.data["text/html"] for x in own if "data" in x] for k, own in outputs.items()}
    printed = "".join(x.text for own in outputs.values() for x in own if "text" in x)
    assert "Finished 600 steps" in printed and "\x1b" not in printed and "%  step" not in printed
    for name in ("run", "seeds", "learner"):
        (bar,) = (html for html in shown[name] if "<progress" in html)
        assert bar.count("<progress") == 1 and "100%" in bar
    assert "600" in cells_of(shown["run"][-1])[1] and "<img" in shown["run"][-1]
    assert cells_of(*shown["evaluation"])[1][:2] == ["return", "3"]
    assert cells_of(*shown["comparison"])[2][0] == "random"
    assert not shown["quiet"]
