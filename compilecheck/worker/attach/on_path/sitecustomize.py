"""Python imports this file as it starts, because a trial puts its folder on PYTHONPATH.

It runs in every Python under the trial, so it does next to nothing until torch is imported.
"""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, path: str) -> object:
    """By location: our parent folder on `sys.path` would expose the controller's own packages, torch included."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, os.path.normpath(f"{_HERE}/{path}"))
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[name]


def _enter_the_view() -> None:
    """A daemon, such as srun's, starts its tasks outside the view. join.c has seen to that, if it could be built."""
    try:
        os.getpriority(0x636F6D70, 0)  # the mark of view/filters.py
    except OSError:
        _load("compilecheck", "../../../__init__.py")
        importlib.import_module("compilecheck.worker.view.outsiders").join_or_exit()


def _attach(folder: str) -> None:
    def arm(_torch: object) -> None:
        _load("compilecheck", "../../../__init__.py")
        importlib.import_module("compilecheck.worker.attach.triggers").arm(folder, imports)

    open(os.path.join(folder, "python-started"), "w").close()
    imports = _load("_compilecheck_imports", "../import_hook.py").ImportHook()  # type: ignore[attr-defined]
    imports.after("torch", arm)
    if shims := os.environ.pop("COMPILECHECK_SHIMS", None):  # the shim that started us took them off the PATH
        os.environ["PATH"] = f"{shims}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if {"redirects-cuda", "edited-script"} & set(os.listdir(folder)):
        _load("compilecheck", "../../../__init__.py")
        importlib.import_module("compilecheck.worker.attach.main_script").prepare(folder)


def _hand_over() -> None:
    """Step aside, for the `sitecustomize` that the user or the system has."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)
        sys.path.insert(0, _HERE)  # torch and others make a child's PYTHONPATH out of sys.path


if "COMPILECHECK_VIEW" in os.environ and sys.version_info[:2] > (3, 9):
    _enter_the_view()
if os.path.isdir(os.environ.get("COMPILECHECK_OVERLAY", "")) and sys.version_info[:2] > (3, 9):
    _load("compilecheck", "../../../__init__.py")
    importlib.import_module("compilecheck.worker.overlay").install_if_asked()
# A daemon may start a Python long after the trial's folder is gone.
if os.path.isdir(os.environ.get("COMPILECHECK_TRIAL", "")) and sys.version_info[:2] > (3, 9):
    _attach(os.environ["COMPILECHECK_TRIAL"])
_hand_over()
