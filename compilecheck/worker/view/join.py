"""Enters a trial's view and then becomes a program. join.c runs it by path: `python join.py PROGRAM WORD...`."""

import importlib.util
import os
import signal
import sys


def main() -> None:
    sys.dont_write_bytecode = True
    package = os.path.normpath(f"{__file__}/../../../__init__.py")
    spec = importlib.util.spec_from_file_location("compilecheck", package)
    assert spec and spec.loader
    sys.modules["compilecheck"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    from compilecheck.worker.view import outsiders

    outsiders.join_or_exit()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(sys.argv[1], sys.argv[2:], os.environ | {outsiders.JOIN: __file__})


if __name__ == "__main__":
    main()
