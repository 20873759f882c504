"""The examples that need no download, and the snippets, links and API reference of the docs."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastknn
from docs import make_api

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for folder in (ROOT, ROOT / "docs", ROOT / "bench")
    for page in sorted(folder.glob("*.md"))
}
SNIPPETS = {
    page: code for page, text in PAGES.items() if (code := "\n".join(SNIPPET.findall(text)))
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
    output = run("snippets.py")
    if page == "README.md":  # What its comments promise.
        assert numbers_after("", output) == pytest.approx([0.95, 300], rel=0.005)


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(text):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(PAGES[page])):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8")), link


def test_the_pages_that_the_code_names_exist():
    for folder in ("fastknn", "bench", "examples"):
        for path in (ROOT / folder).rglob("*.py"):
            named = re.findall(r"\b(?:docs|bench)/[\w-]+\.md", path.read_text(encoding="utf-8"))
            assert set(named) <= PAGES.keys(), path


def test_the_api_reference_is_current():
    assert PAGES["docs/api.md"] == make_api.render(), "run `python -m docs.make_api`"


def test_an_undocumented_parameter_is_noticed():
    def function(named, listed, forgotten):
        """Uses `named`, and has not forgotten.

        Parameters
        ----------
        listed : int
        """

    assert make_api.undocumented(function) == ["forgotten"]


def test_every_public_parameter_is_documented():
    gaps = {
        f"{name}.{key}": missing
        for name, item in make_api.public_items().items()
        for key, member in {"__init__": item, **make_api.members(item)}.items()
        if callable(member) and make_api.is_ours(member)
        if (missing := make_api.undocumented(member))
    }
    assert not gaps


@pytest.mark.parametrize(
    "name", [name for name, item in make_api.public_items().items() if ">>>" in item.__doc__]
)
def test_examples_of_the_api_reference(name):
    item = make_api.public_items()[name]
    names = {"np": np, **{key: getattr(fastknn, key) for key in fastknn.__all__}}
    names[item.__name__] = item
    examples = doctest.DocTestParser().get_doctest(item.__doc__, names, name, None, None)
    assert not doctest.DocTestRunner().run(examples).failed
