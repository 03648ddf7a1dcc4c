"""A worker's entry point, run by path: `python boot.py SOCKET_FD CONFIG_JSON`.

It loads this package by location, because adding its parent folder to `sys.path` would expose the
controller's own site-packages, torch included, to the interpreter under test.
"""

import importlib.util
import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location("compilecheck", f"{os.path.dirname(here)}/__init__.py")
    assert spec and spec.loader
    sys.modules["compilecheck"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from compilecheck.worker import overlay
    from compilecheck.worker.process import server

    overlay.install_if_asked()
    server.main(int(sys.argv[1]), sys.argv[2])


if __name__ == "__main__":
    main()
