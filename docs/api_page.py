"""The text of docs/api.md, from the docstrings of the public names."""

import enum
import importlib
import inspect
import textwrap

MODULES = ("pyboost", "pyboost.testing", "pyboost.npusim", "pyboost.distributed", "pyboost.dispatcher.infer")
HANDED_OUT = ("Core", "Group", "Handle", "Plan", "Queue", "Trace", "View")  # Users get these, and do not make them.
ONLY_THESE_MEMBERS = {"Group": ()}
HEAD = """\
# API reference

<!-- `make generate` writes this page from the docstrings. -->

These names are public, and keep working in later releases. The source has their types.
"""


def signature(name: str, function: object) -> str:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return f"`{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}`"


def members(owner: type) -> list[str]:
    if issubclass(owner, enum.Enum):
        return [", ".join(f"`{name}`" for name in owner.__members__) + "."]
    lines = []
    for name, member in vars(owner).items():
        is_listed = name in ONLY_THESE_MEMBERS.get(owner.__name__, [name])
        is_public = is_listed and (name == "__call__" or not name.startswith("_"))
        if is_public and (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
            title = signature(name, member) if inspect.isfunction(member) else f"`{name}`"
            lines.append("- " + textwrap.indent(f"{title}: {inspect.cleandoc(member.__doc__)}", "  ").lstrip())
    return ["\n".join(lines)] if lines else []


def entry(name: str, value: object) -> list[str]:
    if not callable(value):
        return [f"### `{name}`", ", ".join(f"`{item}`" for item in value) + "."]
    if not value.__module__.startswith("pyboost"):
        return [f"### `{name}`", "The same as torch's."]
    doc = inspect.cleandoc(value.__doc__)
    if not inspect.isclass(value):
        return [f"### {signature(name, value)}", doc]
    if issubclass(value, Exception):
        return [f"### `{name}({', '.join(base.__name__ for base in value.__bases__)})`", doc]
    is_made_by_users = name not in HANDED_OUT and not issubclass(value, enum.Enum)
    return [f"### {signature(name, value) if is_made_by_users else f'`{name}`'}", doc, *members(value)]


def page() -> str:
    contents = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    blocks = [f"{HEAD}\n{contents}"]
    for module in map(importlib.import_module, MODULES):
        blocks.append(f"## {module.__name__}")
        for name in module.__all__:
            blocks += entry(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"
