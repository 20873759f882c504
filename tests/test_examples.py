"""The examples that need no download, and the Python snippets of the README and the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SNIPPETS = {
    page.name: code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (code := "\n".join(SNIPPET.findall(page.read_text(encoding="utf-8"))))
}


@pytest.fixture
def run(tmp_path):
    """A function that runs a script as a user would, in an empty folder, and gives its output."""

    def run_script(*command):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"}
        done = subprocess.run(
            [sys.executable, *command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_script


def numbers_after(words, output):
    return [float(number) for number in re.findall(rf"{words}[^\d\n]*([\d.]+)", output)]


def test_iris_and_digits(run):
    iris, digits = run(ROOT / "examples" / "iris_and_digits.py").split("Digits")
    assert numbers_after("accuracy", iris) == [0.96] * 3
    assert re.search(r"exact .* 18 errors", digits)
    assert min(numbers_after("accuracy", digits)) > 0.85


def test_saved_image_model(run):
    before, after = numbers_after("Accuracy", run(ROOT / "examples" / "saved_image_model.py"))
    assert before < 0.91
    assert after > 0.97


def test_misspelt_names(run):
    assert numbers_after("Right at first try", run(ROOT / "examples" / "misspelt_names.py"))[0] > 90


def test_house_prices_on_a_table_of_our_own(run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(600, 4)), columns=["area", "age", "door", "street"])
    table["price"] = 3 * table["area"] - table["age"] + rng.normal(0, 0.05, len(table))
    table.insert(0, "district", rng.choice(["north", "south", "old town"], len(table)))
    table["price"] += table["district"] == "old town"
    table.loc[::20, "age"] = None
    table.to_csv(tmp_path / "houses.csv", index=False)
    output = run(ROOT / "examples" / "house_prices.py", "houses.csv")
    plain, automatic = numbers_after("R2 with", output)
    assert automatic > max(plain, 0.95)
    assert 80 < numbers_after("intervals hold", output)[0] < 97


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets_run_from_top_to_bottom(page, run, tmp_path):
    (tmp_path / "snippets.py").write_text(SNIPPETS[page], encoding="utf-8")
    run("snippets.py")
