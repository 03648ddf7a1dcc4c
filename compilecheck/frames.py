"""A stack frame, and whose code it is."""

import re
from typing import NamedTuple

_PACKAGE = re.compile(r".*(?:^|/)((?:torch|triton)/.*\.py)$")
_GENERATED = re.compile(r"(^|/)c[a-z0-9]{45,}(\.\w+)*\.py$|^<")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python\d|/Lib/|/compilecheck/(worker/|authoring)")
_COMPILER = re.compile(
    r"torch/(_inductor|_dynamo|_functorch|_decomp|_refs|_prims|_subclasses|_higher_order_ops|_meta_reg|fx/)|triton/"
)


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    source: str = ""

    @property
    def module(self) -> str:
        """The path inside torch or triton, the same on every machine; else empty."""
        path = self.path.replace("\\", "/")
        if "-packages/" in path:
            inside = path.rpartition("-packages/")[2]
            return inside if inside.startswith(("torch/", "triton/")) else ""
        found = _PACKAGE.match(path)
        # A user's own folder may be called torch or triton as well.
        ours = found and re.match(
            r"torch/(_|(nn|fx|autograd|utils|testing|optim)/)|triton/(compiler|runtime|language)/", found[1]
        )
        return found[1] if found and ours else ""

    @property
    def is_compiler(self) -> bool:
        return bool(_COMPILER.match(self.module))

    @property
    def is_generated(self) -> bool:
        return bool(_GENERATED.search(self.path.replace("\\", "/"))) and not self.is_notebook

    @property
    def is_notebook(self) -> bool:
        return self.path.startswith(("<ipython", "<cell", "<stdin"))

    @property
    def is_users(self) -> bool:
        return not (self.module or self.is_generated or _LIBRARY.search(self.path.replace("\\", "/")))
