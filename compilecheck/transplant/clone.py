"""The user's clone of PyTorch. It is only read, from its objects, so its checkout and its index do not matter."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from compilecheck.errors import UsageError

# Where a wheel has the files of these folders, inside its `torch`.
_HEADERS = {"torch/": "include/torch/", "aten/src/ATen/": "include/ATen/", "c10/": "include/c10/"}
_COMMIT = re.compile(r"\b[0-9a-f]{40}\b")
# A partial clone would fetch what it lacks, and store it. Older gits know only the second way to forbid that.
_ONLY_READING = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}


class Unreadable(Exception):
    """The clone lacks something."""


def in_wheel(path: str) -> str | None:
    """For a file that takes effect without a build."""
    if path.endswith(".h"):
        return next(
            (own + path.removeprefix(folder) for folder, own in _HEADERS.items() if path.startswith(folder)), None
        )
    return path.removeprefix("torch/") if path.startswith("torch/") and path.endswith((".py", ".jinja")) else None


def in_clone(file: str) -> str:
    headers = (folder + file.removeprefix(own) for folder, own in _HEADERS.items() if file.startswith(own))
    return next(headers, f"torch/{file}")


class Clone:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        if not shutil.which("git"):
            raise UsageError("--repo needs git, which is not on the PATH.")
        try:
            folders = self._git("ls-tree", "--full-tree", "--name-only", "HEAD").split()
        except Unreadable as error:
            raise UsageError(f"--repo {path} cannot be read as a clone of PyTorch: {error}") from None
        if "torch" not in folders:
            raise UsageError(f"--repo {path} is no clone of PyTorch: its repository has no folder called torch.")

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        # Inside a git hook, these point at another repository.
        elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
        variables = {name: value for name, value in os.environ.items() if name not in elsewhere} | _ONLY_READING
        command = ["git", "-C", str(self.path), "-c", "log.showSignature=false", *words]
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=variables)

    def _git(self, *words: str) -> str:
        if (done := self._run(*words)).returncode:
            raise Unreadable(done.stderr.strip().partition("\n")[0].removeprefix("fatal: "))
        return done.stdout

    def find(self, *names: str | None) -> str | None:
        """The first of these commits or tags that it has."""
        asked = (
            self._run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
            for name in names
            if name
        )
        return next((done.stdout.strip() for done in asked if not done.returncode), None)

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--format=%s", commit).strip()

    def source_of_nightly(self, commit: str) -> str:
        """A nightly is built from a commit on its own branch, whose subject names the commit on main."""
        subject = self.subject(commit)
        return (self.find(*_COMMIT.findall(subject)) if "nightly release" in subject else None) or commit

    def between(self, older: str, newer: str, headers: Collection[str]) -> list[str]:
        """Those after `older` that edit Python files, templates or these headers. The oldest comes first."""
        if self._run("merge-base", "--is-ancestor", older, newer).returncode:
            raise Unreadable(f"its history does not lead from {older[:12]} to {newer[:12]}. It may be shallow")
        paths = [f":(top){in_clone(file)}" for file in ("*.py", "*.jinja", *headers)]
        return self._git("rev-list", "--first-parent", "--reverse", f"{older}..{newer}", "--", *paths).split()

    def differing(self, older: str, newer: str, headers: Collection[str]) -> list[str]:
        """Python files, templates, and those of these headers, as a wheel names them."""
        paths = self._git("diff-tree", "-r", "-z", "--name-only", "--no-renames", older, newer).split("\0")
        return [file for file in map(in_wheel, paths) if file and (file in headers or not file.endswith(".h"))]

    def text(self, commit: str, file: str) -> str | None:
        entry = self._git("ls-tree", "--full-tree", commit, "--", in_clone(file)).split()
        return self._git("cat-file", "blob", entry[2]) if entry else None

    def touching(self, older: str, newer: str, file: str, spans: Sequence[tuple[int, int]]) -> list[str]:
        """The commits that edited these lines of the newer file, the latest first."""
        ranges = [f"-L{first},{last}:{in_clone(file)}" for first, last in spans]
        options = ["--format=%H", "--no-patch", "--no-ext-diff", "--no-textconv", "--no-color"]
        return re.findall(r"(?m)^[0-9a-f]{40}$", self._git("log", *options, *ranges, f"{older}..{newer}"))

    def merged(self, own: str, before: str, after: str) -> str | None:
        """A text with the edits that lead from `before` to `after`, unless they clash with its own."""
        with tempfile.TemporaryDirectory(prefix="compilecheck-") as folder:
            paths = [Path(folder, name) for name in ("own", "before", "after")]
            for path, text in zip(paths, (own, before, after)):
                path.write_text(text, encoding="utf-8")
            done = self._run("merge-file", "--stdout", *map(str, paths))
        return None if done.returncode else done.stdout
