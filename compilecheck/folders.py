"""Where compilecheck keeps things between runs, and how it writes a file safely."""

import contextlib
import getpass
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from compilecheck.errors import NoVerdict, UsageError


def cache() -> Path:
    return Path(os.environ.get("COMPILECHECK_CACHE") or platformdirs.user_cache_dir("compilecheck")).absolute()


def bytecode() -> Path:
    """For the torch builds that come without any."""
    return cache() / "bytecode"


def writable_cache() -> Path:
    """For work that cannot do without it."""
    try:
        cache().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache()).close()
    except OSError as error:
        raise NoVerdict(
            f"Cannot write to the cache folder {cache()}: {error.strerror}. Set COMPILECHECK_CACHE to another folder."
        ) from None
    return cache()


def for_compilers(inside_cache: Path) -> Path:
    """The same place, by a path that survives in Inductor's C++ commands, which quote nothing.

    If the cache's path has a space or a quote, as a home folder's may, this one leads through a link.
    """
    if not re.search(r"""[\s'"\\]""", str(cache())):
        return inside_cache
    name = hashlib.sha256(os.fsencode(cache())).hexdigest()[:12]
    link = Path(tempfile.gettempdir(), f"compilecheck.{os.getuid()}.{name}")
    with contextlib.suppress(FileExistsError):
        link.symlink_to(cache())
    if link.lstat().st_uid != os.getuid() or link.resolve() != cache().resolve():
        raise NoVerdict(
            f"{link} is not our link to the cache. Set COMPILECHECK_CACHE to a path without spaces or quotes."
        )
    return link / inside_cache.relative_to(cache())


def for_this_run(purpose: str) -> Path:
    """A new private folder, which the caller removes. One that a killed run has left goes after a day."""
    parent = writable_cache() / purpose
    parent.mkdir(parents=True, exist_ok=True)
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > 24 * 3600:
                shutil.rmtree(folder)
    return Path(tempfile.mkdtemp(dir=parent))


def check_output(option: str, path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """No output may replace an input."""
    for each in inputs:
        with contextlib.suppress(OSError, ValueError):  # an argument that is no file, or an output that is new
            if path.is_file() and path.samefile(each):
                raise UsageError(f"{option} would replace {path}, and an input is never changed. Choose another path.")
    check_writable(path)


def check_writable(path: Path) -> None:
    """Fail before the trials, not after them."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file in it.")
        if not _is_device(path):
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    data = text.encode(errors="replace")
    if _is_device(path):  # /dev/null or a pipe must not be replaced
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def compiler_caches() -> tuple[str, str]:
    """Where plain `python` would keep the results of Inductor, and of Triton."""
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")
    triton = os.environ.get("TRITON_CACHE_DIR") or os.path.join(inductor, "triton", "0")  # one for each GPU
    return os.path.abspath(inductor), os.path.abspath(triton)
