"""The catalogue in words, as `methods` prints it."""

import inspect
import textwrap
from itertools import groupby
from typing import Any

import msgspec
import yaml
from msgspec import inspect as types
from rich.console import Console
from rich.text import Text

from streamdetect.cli.terminal import Indented, column, table
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Detector, Inputs, Layout
from streamdetect.detectors.shared.sampled import SampleParameters
from streamdetect.errors import ConfigError

WIDEST_PROSE, LONGEST_CELL = 100, 30
SAMPLING = {
    "sample": "the normal observations kept to fit on",
    "memory": "roughly how many observations the sample is drawn from",
    "refit_every": "how often to refit; some methods skip one while little is new",
    "per_entity": "under `by`, fit a model for each entity",
}
AUTO = {
    "one number": Layout(1),
    "one number, with `by`": Layout(1, per_entity=True),
    "several numbers": Layout(2),
    "one category": Layout(0, 1),
    "several categories": Layout(0, 2),
    "numbers and categories": Layout(1, 1),
}


def show_methods(console: Console) -> None:
    # River's names are long, and would squeeze every other line.
    for prefix, names in groupby(catalogue.names(), lambda name: "".join(name.rpartition(".")[:2])):
        rows = table(column(f"{prefix}NAME" if prefix else "method"), column("finds", wrap=True))
        for name in names:
            kind = catalogue.find(name)
            finds = paragraphs(kind)[0].split(". ")[0].removeprefix("Finds ").removesuffix(".")
            rows.add_row(Text(name.removeprefix(prefix), "bold"), finds)
            own = [field for field in msgspec.structs.fields(kind.parameters) if not is_sampling(kind, field.name)]
            if own:
                rows.add_row("", Text(", ".join(f"{field.name}: {brief(default(field))}" for field in own), "dim"))
        console.print(Indented(rows, by=0))
        console.print()
    show_plugins(console)
    show_auto(console)
    console.print("\n`streamdetect methods NAME` says what one misses, and lists all its parameters.")


def show_plugins(console: Console) -> None:
    """By name alone, so that one which cannot be imported does not stop the list."""
    if added := catalogue.plugin_names():
        console.print(Text.assemble(("From plug-ins: ", "bold"), ", ".join(added), "\n"))


def show_auto(console: Console) -> None:
    rows = table(column(), column())
    for watch, layout in AUTO.items():
        rows.add_row(watch, catalogue.automatic(layout))
    rows.add_row("a window", catalogue.automatic(Layout(1, window=60.0)))
    console.print(Text.assemble(("auto", "bold"), ", the default, goes by what the watch has:"))
    console.print(Indented(rows))
    console.print("Beside baseline and ensemble, series follows each entity that reports at a steady interval.")


def show_method(console: Console, name: str) -> None:
    if name == "auto":
        show_auto(console)
        return
    try:
        kind = catalogue.find(name)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    show_form(console, name, kind)
    for parameter, value in catalogue.VARIANTS.get(name, ()):
        title = f"{name} with {parameter}: {value or 'NAME'}"
        console.print()
        show_form(console, title, catalogue.variant(name, {parameter: value}), known=kind.parameters.__struct_fields__)


def show_form(console: Console, name: str, kind: type[Detector], known: tuple[str, ...] = ()) -> None:
    """The `known` parameters have been listed already."""
    fields = [field for field in msgspec.structs.fields(kind.parameters) if field.name not in known]
    console.print(Text.assemble((name, "bold"), f" takes {inputs(kind.takes)}"))
    width = min(console.width, WIDEST_PROSE)
    for paragraph in paragraphs(kind):
        console.print("\n" + textwrap.fill(paragraph, width))
    rows = table(column("parameter"), column("default", wrap=True), column("allowed", wrap=True))
    for field in sorted(fields, key=lambda each: is_sampling(kind, each.name)):
        meaning = f": {SAMPLING[field.name]}" if is_sampling(kind, field.name) and field.name in SAMPLING else ""
        rows.add_row(field.name, brief(default(field)), allowed(types.type_info(field.type)) + meaning)
    console.print()
    console.print(Indented(rows, by=0) if rows.row_count else "It has no parameters.")
    for field in fields:
        if len(default(field)) > LONGEST_CELL:
            console.print("\n" + textwrap.fill(f"{field.name}: {default(field)}", width, subsequent_indent="  "))


def paragraphs(kind: type[Detector]) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in (inspect.getdoc(kind) or "").split("\n\n")]


def is_sampling(kind: type[Detector], parameter: str) -> bool:
    return issubclass(kind.parameters, SampleParameters) and parameter in SampleParameters.__struct_fields__


def inputs(takes: Inputs) -> str:
    kinds = (("numbers", takes.numbers), ("categories", takes.categories))
    return " and ".join(f"{fewest:,} to {most:,} {kind}" for kind, (fewest, most) in kinds if most)


def default(field: msgspec.structs.FieldInfo) -> str:
    return as_yaml(field.default_factory() if field.default is msgspec.NODEFAULT else field.default)


def as_yaml(value: Any) -> str:
    return yaml.safe_dump([msgspec.to_builtins(value)], default_flow_style=True, width=1000).strip()[1:-1]


def allowed(kind: types.Type) -> str:
    match kind:
        case types.Metadata():
            return allowed(kind.type)
        case types.UnionType():
            return ", or ".join(map(allowed, kind.types))
        case types.LiteralType():
            return ", ".join(map(as_yaml, kind.values))
        case types.IntType() | types.FloatType():
            limits = (("from", kind.ge), ("above", kind.gt), ("up to", kind.le), ("below", kind.lt))
            bounds = " ".join(f"{word} {limit:,.10g}" for word, limit in limits if limit is not None)
            return f"{'a whole number' if isinstance(kind, types.IntType) else 'a number'} {bounds}".strip()
        case types.CollectionType():
            return f"a list, each {allowed(kind.item_type)}"
    words = {types.BoolType: "true or false", types.NoneType: "null", types.StrType: "a name"}
    return words.get(type(kind), "a mapping")


def brief(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else "..."
