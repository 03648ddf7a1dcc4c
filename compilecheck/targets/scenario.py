"""A scenario: a function in a file that declares its parameters and returns what to compile."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from compilecheck.authoring import Value
from compilecheck.errors import UsageError, suggest
from compilecheck.protocol.answers import Expectation, ScenarioInfo
from compilecheck.protocol.programs import ScenarioRun
from compilecheck.targets.built_in import built_in_folder
from compilecheck.targets.target import Point, SourceFile


@dataclass(frozen=True, eq=False, kw_only=True)
class Scenario(SourceFile):
    """Its parameters are known only after `described`, because reading them takes an import of torch."""

    function: str = ""
    expected: Sequence[Expectation] = ()

    how_to_add_a_size = "Give a parameter a range."

    def program(self, point: Point) -> ScenarioRun:
        return ScenarioRun(self.source(point), self.function, point)

    @property
    def own_grid(self) -> dict[str, Sequence[Value]]:
        return {name: parameter.sweep or [parameter.default] for name, parameter in self.params.items()}

    @property
    def draws_on_op_db(self) -> bool:
        return self.path == built_in_folder() / "ops.py"

    @property
    def main_sizes(self) -> list[str]:
        return self.sizes[:1]

    def subject_at(self, point: Point) -> str | None:
        return str(point["op"]) if self.draws_on_op_db and "op" in point else None

    def expected_at(self, point: Point) -> str | None:
        return next((each.failure for each in self.expected if each.params.items() <= point.items()), None)

    def described(self, in_file: Mapping[str, ScenarioInfo]) -> "Scenario":
        """Completed with what a worker found in its file."""
        chosen = self.function or (next(iter(in_file)) if len(in_file) == 1 else "")
        if chosen not in in_file:
            problem = f"no scenario '{chosen}'" if chosen else f"{len(in_file)} scenarios: add :NAME to the path"
            raise UsageError(f"{self.path.name} has {problem}. {suggest(chosen, in_file)}")
        found = in_file[chosen]
        # In a file of several, one CUDA scenario must not send the others to a GPU.
        on_gpu = found.device != "cpu" or (self.names_cuda and all(each.device == "cpu" for each in in_file.values()))
        return replace(
            self,
            function=chosen,
            params=found.params,
            names_cuda=on_gpu,
            summary=found.summary,
            timeout=found.timeout,
            limits=found.limits,
            known=found.known,
            expected=found.expected,
            variations=found.variations,
        )


def defines_scenario(tree: ast.Module) -> bool:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "compilecheck":
            names |= {alias.asname or "scenario" for alias in node.names if alias.name in ("scenario", "*")}
        elif isinstance(node, ast.Import):
            names |= {f"{alias.asname or alias.name}.scenario" for alias in node.names if alias.name == "compilecheck"}
    return bool(names) and any(
        isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names for node in ast.walk(tree)
    )
