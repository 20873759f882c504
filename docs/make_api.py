"""Write docs/api.md from the docstrings. Run `python -m docs.make_api` in the checkout."""

import inspect
import re
import textwrap
from pathlib import Path

from docstring_parser import numpydoc

import fastknn
import fastknn.distributed
import fastknn.plot

PAGE = Path(__file__).with_name("api.md")
# A name goes to the first section whose pattern it matches.
SECTIONS = {
    "Search": r"Index|Same|Other|Before|kmeans",
    "Neighbours and graphs": r"NearestNeighbors|\w+sTransformer|\w+_graph|\w+Tree",
    "Prediction": r"(K|Radius)Neighbors(Classifier|Regressor)",
    "Raw tables": r"Auto\w+|TableEncoder|MetricLearner",
    "Tuning": r"\w+CV|FeatureScaleSearch|edit|condense",
    "Outliers and imputing": r"LocalOutlierFactor|KNNImputer",
    "Plots": r"plot\..+",
    "Dask": r"distributed\..+",
    "Running": r".+",
}
# Methods by which the package's layers talk to each other, or to scikit-learn.
PLUMBING = re.compile(
    r"_.*|nearest|within|count|with(out)?_rows|allows|checked|part|replaced"
    r"|[gs]et_params|set_output|set_\w+_request|get_metadata_routing"
)
INTRODUCTION = """\
# API reference

<!-- Written by `python -m docs.make_api` from the docstrings. Edit those, and run it again. -->

Import every name from `fastknn`, as in `from fastknn import Index` or `from fastknn import plot`.
What several classes share is described once, and linked from the others. The estimators also have
scikit-learn's `get_params`, `set_params` and metadata routing, and transformers `set_output`."""


def is_ours(item):
    return getattr(item, "__module__", "").startswith("fastknn")


def public_items():
    """Our classes and functions, by their names under `fastknn`."""
    return {
        f"{module.__name__}.{name}".removeprefix("fastknn."): getattr(module, name)
        for module in (fastknn, fastknn.plot, fastknn.distributed)
        for name in module.__all__
        if is_ours(getattr(module, name))
    }


def members(item):
    """A class's public methods and properties, with `fit` first."""
    if not inspect.isclass(item):
        return {}
    found = inspect.getmembers(item, lambda it: inspect.isroutine(it) or isinstance(it, property))
    found.sort(key=lambda pair: pair[0] != "fit")
    return {name: member for name, member in found if not PLUMBING.fullmatch(name)}


def parameters(item):
    found = inspect.signature(item).parameters.values()
    return [it.replace(annotation=it.empty) for it in found if it.name != "self"]


def parse(item):
    return numpydoc.parse(item.__doc__ or "")


def one_line(text):
    return " ".join((text or "").split())


def entries(item, kind):
    """The (names, type, meaning) of a docstring's entries of a `kind`: "param" or "attribute"."""
    return [
        (tuple(it.arg_name.split(", ")), it.type_name or "", one_line(it.description))
        for it in parse(item).params
        if it.args[0] == kind
    ]


def undocumented(item):
    """The parameters that have no entry in the docstring, and that its text does not name."""
    named = {name.lstrip("*") for names, *_ in entries(item, "param") for name in names}
    named |= set(re.findall(r"`(\w+)`", item.__doc__ or ""))
    return [parameter.name for parameter in parameters(item) if parameter.name not in named]


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def signature(name, item):
    call = f"{name}{inspect.Signature(parameters(item))}".replace("'", '"')
    lines = textwrap.fill(call, 96, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{lines}\n```"


class Writer:
    """Renders items in turn, and links to whatever it has rendered before."""

    def __init__(self):
        self.first_seen = {}

    def table(self, name, item, kind, title):
        rows, shared = [], {}
        for entry in entries(item, kind):
            names, type_, meaning = entry
            owner = self.first_seen.setdefault(entry, name) if inspect.isclass(item) else name
            if owner == name or not meaning or meaning.startswith("As "):
                rows.append(f"| {code(names)} | {type_} | {meaning} |")
            else:
                shared.setdefault(owner, []).extend(names)
        rows += [f"| {code(names)} | | As in {link(owner)}. |" for owner, names in shared.items()]
        return rows and "\n".join([f"| {title} | Type | Meaning |", "|---|---|---|", *rows])

    def describe(self, name, item, heading):
        parsed = parse(item)
        yield f"{heading} {name}"
        yield signature(name, item)
        yield parsed.short_description
        yield parsed.long_description
        yield self.table(name, item, "param", "Parameter")
        yield self.table(name, item, "attribute", "Attribute")
        yield "\n".join(
            f"- Returns {f'`{it.return_name}`: ' if it.return_name else ''}{it.type_name}. "
            f"{one_line(it.description)}".strip()
            for it in parsed.many_returns
        )
        yield from (f"- Raises `{it.type_name}`. {it.description}" for it in parsed.raises)
        lines = [text for it in parsed.examples for text in (it.snippet, it.description) if text]
        yield lines and "\n".join(["```pycon", *lines, "```"])

    def item(self, name, item):
        yield from self.describe(name, item, "###")
        properties, shared, inherited, own = [], [], [], []
        for key, member in members(item).items():
            path = f"{name}.{key}"
            if isinstance(member, property):
                properties.append(f"| `{key}` | {parse(member).short_description} |")
            elif not is_ours(member):
                inherited.append(key)
            elif (first := self.first_seen.setdefault(identity(key, member), path)) != path:
                shared.append(link(first).replace(first, key, 1))
            else:
                own += self.describe(path, member, "####")
        yield properties and "\n".join(["| Property | Meaning |", "|---|---|", *properties])
        yield shared and f"Methods that are described above: {', '.join(shared)}."
        yield inherited and f"Methods that are scikit-learn's own: {code(inherited)}."
        yield from own


def identity(key, method):
    return key, method.__doc__, signature(key, method)


def render():
    left, sections = public_items(), {}
    for title, pattern in SECTIONS.items():
        names = [name for name in left if re.fullmatch(pattern, name)]
        # The leading class of a section goes first, so that the others link to it.
        names.sort(key=lambda name: not re.search("Index|NearestNeighbors", name))
        sections[title] = {name: left.pop(name) for name in names}
    contents = [f"| {title} | {', '.join(map(link, it))} |" for title, it in sections.items()]
    borrowed = [name for name in fastknn.__all__ if not is_ours(getattr(fastknn, name))]
    contents.append(f"| scikit-learn's own, unchanged | {code(borrowed)} |")
    blocks, writer = (
        [INTRODUCTION, "\n".join(["| For | Names |", "|---|---|", *contents])],
        Writer(),
    )
    for title, items in sections.items():
        blocks.append(f"## {title}")
        for name, item in items.items():
            blocks += writer.item(name, item)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
