"""A target: a built-in scenario, a scenario in a file, or a plain script."""

import ast
import codecs
import functools
import hashlib
import importlib.util
import itertools
import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compilecheck.errors import UsageError, suggest
from compilecheck.report.model import Params, Value
from compilecheck.targets import cuda, script, values
from compilecheck.targets.built_in import built_in_folder, built_in_names

SOURCE_BYTES = 8 << 20
GRID_POINTS = 100_000
_MOST_NEIGHBOURS = 500


@dataclass(frozen=True)
class Parameter:
    default: Value
    sweep: tuple[Value, ...] = ()
    range: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    path: Path
    source: str
    args: tuple[str, ...] = ()
    is_scenario: bool = False
    scenario: str | None = None
    params: dict[str, Parameter] = field(default_factory=dict)
    neighbours: dict[str, str] = field(default_factory=dict)  # the local modules that it imports
    names_cuda: bool = False
    summary: str = ""
    timeout: float | None = None
    known: str | None = None
    expected: list[tuple[Params, str | None]] = field(default_factory=list)

    @functools.cached_property
    def slots(self) -> dict[str, script.Slot]:
        return {} if self.is_scenario else script.slots(ast.parse(self.source))

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.source, self.neighbours], sort_keys=True).encode()).hexdigest()

    @property
    def sizes(self) -> list[str]:
        """The parameters that bare `--dim` may mean."""
        return [name for name, parameter in self.params.items() if parameter.range]

    def expected_at(self, point: Params) -> str | None:
        return next((failure for part, failure in self.expected if part.items() <= point.items()), None)

    def source_at(self, point: Params) -> str:
        return self.source if self.is_scenario else script.with_values(self.source, self.slots, point)

    def parameter(self, name: str) -> Parameter:
        if name not in self.params:
            hint = suggest(name, self.params) if self.params else "It has no variable or shape that could be varied."
            raise UsageError(f"{self.name} has no parameter '{name}'. {hint}")
        return self.params[name]

    def typed(self, given: dict[str, list[Any]]) -> dict[str, list[Value]]:
        found = {}
        for name, texts in given.items():
            parameter = self.parameter(name)
            examples = [parameter.default, *parameter.sweep]
            found[name] = list(dict.fromkeys(values.convert(name, text, examples) for text in texts))
        return found

    def point(self, given: dict[str, list[Any]]) -> Params:
        """One value for each parameter. A script's point holds only what was asked to change."""
        typed = self.typed(given)
        for name, choices in typed.items():
            if len(choices) != 1:
                raise UsageError(f"This command takes one value for '{name}'. To try several, use sweep.")
        defaults = {name: parameter.default for name, parameter in self.params.items()} if self.is_scenario else {}
        return defaults | {name: choices[0] for name, choices in typed.items()}

    def grid(self, given: dict[str, list[Any]]) -> list[Params]:
        axes = {name: list(p.sweep or [p.default]) for name, p in self.params.items()} if self.is_scenario else {}
        axes |= self.typed(given)
        if (count := math.prod(map(len, axes.values()))) > GRID_POINTS:
            raise UsageError(
                f"The grid has {count:,} points; the limit is {GRID_POINTS:,}. Give fewer values, or use bisect."
            )
        return [dict(zip(axes, point)) for point in itertools.product(*axes.values())]


def read(name: str, args: tuple[str, ...] = ()) -> Target:
    """What can be known without running anything. A scenario still needs `with_scenario`."""
    file, scenario = name, None
    if name in built_in_names():
        file = str(built_in_folder() / f"{name}.py")
    elif ".py:" in name:
        file, _, scenario = name.rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        if path.is_dir():
            raise UsageError(f"{name} is a folder. Name a script or a scenario file in it.")
        if path.suffix or "/" in name:
            near = [str(each) for each in path.parent.glob("*.py")]
            raise UsageError(f"No such file: {file}. {suggest(file, near) if near else 'Check the path.'}")
        raise UsageError(f"No scenario or file is called '{name}'. {suggest(name, built_in_names())}")
    target = from_source(name, path.resolve(), _read_source(path), args)
    if scenario and not target.is_scenario:
        raise UsageError(f"{file} defines no scenario, so drop ':{scenario}' to run it as a script.")
    return replace(target, scenario=scenario)


def from_source(name: str, path: Path, source: str, args: tuple[str, ...] = ()) -> Target:
    try:
        tree = ast.parse(source, str(path))
    except (SyntaxError, ValueError, RecursionError) as error:
        hint = " For a log, use classify." if path.suffix != ".py" else ""
        raise UsageError(f"{name} is not valid Python: {error}.{hint}") from None
    neighbours = _neighbours(tree, path)
    is_scenario = _defines_scenario(tree)
    trees = [tree, *(ast.parse(text) for text in neighbours.values())]
    target = Target(
        name,
        path,
        source,
        args,
        is_scenario,
        neighbours=neighbours,
        names_cuda=any(map(cuda.names_cuda, trees)) or any(cuda.is_device(arg.rpartition("=")[2]) for arg in args),
    )
    params = {name: Parameter(slot.value, range=_default_range(slot.value)) for name, slot in target.slots.items()}
    return replace(target, params=params)


def with_scenario(target: Target, described: dict[str, Any]) -> Target:
    """Complete a scenario target with what a worker found in its file."""
    chosen = target.scenario or (next(iter(described)) if len(described) == 1 else None)
    if chosen not in described:
        problem = f"no scenario '{chosen}'" if chosen else f"{len(described)} scenarios: add :NAME to the path"
        raise UsageError(f"{target.path.name} has {problem}. {suggest(chosen or '', described)}")
    found = described[chosen]
    params = {
        name: Parameter(each["default"], tuple(each["sweep"]), each["range"] and tuple(each["range"]))
        for name, each in found["params"].items()
    }
    # In a file of several, one CUDA scenario must not send the others to a GPU.
    on_gpu = found["device"] != "cpu" or (target.names_cuda and all(s["device"] == "cpu" for s in described.values()))
    extras = {key: found[key] for key in ("summary", "timeout", "known", "expected")}
    return replace(target, scenario=chosen, params=params, names_cuda=on_gpu, **extras)


def _default_range(value: Value) -> tuple[int, int] | None:
    if type(value) is not int or value < 0:
        return None
    return min(value, 1), 512 if value <= 8 else max(2 * value, 128)


def _read_source(path: Path) -> str:
    try:
        if path.stat().st_size > SOURCE_BYTES:
            raise UsageError(f"{path} is larger than {SOURCE_BYTES >> 20} MiB. For a log, use classify.")
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UsageError(f"{path} is UTF-16, which Python cannot run. Save it as UTF-8.")
        return importlib.util.decode_source(data)
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def _defines_scenario(tree: ast.Module) -> bool:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "compilecheck":
            names |= {alias.asname or "scenario" for alias in node.names if alias.name in ("scenario", "*")}
        elif isinstance(node, ast.Import):
            names |= {f"{alias.asname or alias.name}.scenario" for alias in node.names if alias.name == "compilecheck"}
    return bool(names) and any(
        isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names for node in ast.walk(tree)
    )


def _neighbours(tree: ast.Module, path: Path) -> dict[str, str]:
    """The modules in the target's own folder that it imports, directly or not."""
    root = path.parent
    found: dict[str, str] = {}
    pending = [(tree, root)]
    while pending and len(found) < _MOST_NEIGHBOURS:
        for file in _imported_files(*pending.pop(), root):
            name = str(file.relative_to(root))
            if file != path and name not in found:
                try:
                    text = _read_source(file)
                    pending.append((ast.parse(text), file.parent))
                    found[name] = text
                except (UsageError, SyntaxError, ValueError):
                    continue  # the import itself will say what is wrong
    return found


def _imported_files(tree: ast.Module, folder: Path, root: Path) -> list[Path]:
    files = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = [folder, *folder.parents][min(level - 1, len(folder.parents))] if level else root
            for part in filter(None, f"{module}.{alias.name}".split(".")):
                place /= part
                files += [place / "__init__.py", place.with_name(f"{part}.py")]
    return [
        file
        for file in files
        if file.is_relative_to(root) and file.is_file() and "compilecheck" not in file.relative_to(root).parts
    ]
