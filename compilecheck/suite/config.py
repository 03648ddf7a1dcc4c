"""A project's suite: `[tool.compilecheck]` in pyproject.toml, or compilecheck.toml."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from compilecheck import privacy, toml
from compilecheck.authoring import Value
from compilecheck.errors import UsageError, suggest
from compilecheck.protocol.limits import Limits

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Device = Literal["auto", "cpu", "cuda", "t4", "a100", "h100", "b200"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    max_graph_breaks: Count | None = None
    max_recompiles: Count | None = None
    max_compile_seconds: Positive | None = None
    max_slowdown: Positive | None = None

    @property
    def limits(self) -> Limits:
        return Limits.of(self)


class ListedTarget(_Table):
    target: str = ""
    command: list[str] = []
    params: dict[str, Value | Annotated[list[Value], Field(min_length=1)]] = {}
    args: list[str] = []
    boundaries: list[str] = []
    devices: Annotated[list[Device], Field(min_length=1)] | None = None
    timeout: Positive | None = None
    calls: Annotated[int, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _names_one_program(self) -> "ListedTarget":
        if bool(self.target) == bool(self.command):
            raise ValueError("needs either a target or a command")
        return self

    @property
    def grid(self) -> dict[str, list[Any]]:
        return {name: values if isinstance(values, list) else [values] for name, values in self.params.items()}


class Suite(_Table):
    targets: Annotated[list[ListedTarget], Field(min_length=1)]
    torch: list[str] = []
    devices: Annotated[list[Device], Field(min_length=1)] = ["auto"]
    index: str | None = None
    packages: list[str] = []
    baseline: str = "reports/baseline.json"
    timeout: Positive | None = None
    budget: Positive = 1800


def find(given: Path | None) -> Path:
    if given:
        return given
    for folder in (Path.cwd(), *Path.cwd().parents):
        project = folder / "pyproject.toml"
        if (folder / "compilecheck.toml").is_file():
            return folder / "compilecheck.toml"
        if project.is_file() and "compilecheck" in toml.read(project).get("tool", {}):
            return project
    raise UsageError(
        "No suite here. Add [[tool.compilecheck.targets]] to pyproject.toml, or [[targets]] to compilecheck.toml."
    )


def load(path: Path) -> Suite:
    tables = toml.read(path)
    nested = tables.get("tool")
    if isinstance(nested, dict) and "compilecheck" in nested:
        tables = nested["compilecheck"]
    elif path.name == "pyproject.toml":
        raise UsageError(f"{path} has no [tool.compilecheck] table.")
    try:
        suite = Suite.model_validate(tables)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the news.
        raise UsageError(
            _explain(path, min(error.errors(), key=lambda each: each["type"] != "extra_forbidden"))
        ) from None
    for entry in suite.targets:  # before the baseline is read, which an earlier release wrote with them
        privacy.remember(entry.args)
    return suite


def _explain(path: Path, error: Any) -> str:
    parts = error["loc"][: 4 if error["loc"][2:3] == ("params",) else None]
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    key = next((str(part) for part in reversed(parts) if isinstance(part, str)), "")
    if error["type"] == "extra_forbidden":
        problem = f"unknown key. {suggest(key, (ListedTarget if len(parts) > 1 else Suite).model_fields)}"
    elif error["type"] == "literal_error":
        problem = f"unknown value {error['input']!r}. {suggest(str(error['input']), Device.__args__)}"  # type: ignore[attr-defined]
    elif error["type"] == "value_error":
        problem = f"{error['ctx']['error']}."
    elif error["type"] == "list_type" and key == "command":
        problem = f"must be a list of words. Write command = {str(error['input']).split()!r}"
    elif error["type"] == "list_type" and key != "targets":
        problem = f"must be a list. Write {key} = [{error['input']!r}]"
    else:
        problem = "is missing." if error["type"] == "missing" else f"{error['msg'].lower()}, not {error['input']!r}."
    return f"{path}{_line_of(path, parts, key)}: {place or 'the suite'}: {problem}"


def _line_of(path: Path, parts: tuple[Any, ...], key: str) -> str:
    lines = list(enumerate(toml.text_of(path).splitlines(), 1))
    targets = [number for number, text in lines if re.match(r"\s*\[\[.*targets\]\]", text)]
    if parts[:1] == ("targets",) and len(parts) > 1 and parts[1] < len(targets):
        table = targets[parts[1]]
    else:
        table = next((number for number, text in lines if re.match(r"\s*\[tool\.compilecheck", text)), 0)
    keys = (number for number, text in lines if number >= table and re.search(rf"\b{re.escape(key)}\s*=", text))
    line = next(keys, table)
    return f":{line}" if line else ""
