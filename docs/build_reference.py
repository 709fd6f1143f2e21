"""Writes reference.md from the docstrings: python docs/build_reference.py"""

import inspect
from pathlib import Path
from typing import Any

import eigencoder
from eigencoder import linalg, plot


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def _is_ours(member: Any) -> bool:
    return inspect.isfunction(member) and member.__module__.startswith("eigencoder")


def _entry(name: str, item: Any) -> str:
    text = f"## {name}\n\n`{_signature(name, item)}`\n\n```text\n{inspect.getdoc(item)}\n```\n"
    methods = inspect.getmembers(item, _is_ours) if inspect.isclass(item) else []
    rows = [
        f"| `{_signature(method, function)}` | {' '.join(summary.split())} |\n"
        for method, function in methods
        if not method.startswith("_")
        for summary in [(inspect.getdoc(function) or "").partition("\n\n")[0]]
    ]
    return text + ("\n| Method | |\n| --- | --- |\n" + "".join(rows) if rows else "")


def reference() -> str:
    items = {name: getattr(eigencoder, name) for name in eigencoder.__all__ if name != "linalg"}
    items["linalg.eigh"] = linalg.eigh
    items |= {f"plot.{name}": getattr(plot, name) for name in plot.__all__}
    heading = (
        "# API reference\n\nBuilt from the docstrings by `python docs/build_reference.py`. The "
        "common and network parameters\nare in [Shared parameters and input](parameters.md).\n"
    )
    return "\n".join([heading, *(_entry(name, item) for name, item in items.items())])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
