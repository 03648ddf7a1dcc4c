"""Git repositories that stand in for PyTorch's."""

import os
import subprocess

_VARIABLES = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(path, *words, stdin=b""):
    command = ["git", "-C", str(path), *words]
    return subprocess.run(command, input=stdin, capture_output=True, check=True, env=_VARIABLES).stdout.decode()


def add_commits(path, commits, branch="main"):
    """Each is a subject and the new text of some files. Returns their ids, oldest first."""

    def data(text):
        return b"data %d\n%s\n" % (len(text.encode()), text.encode())

    stream = b""
    for time, (subject, files) in enumerate(commits):
        stream += f"commit refs/heads/{branch}\ncommitter test <test@localhost> {time} +0000\n".encode() + data(subject)
        stream += b"".join(f"M 644 inline {name}\n".encode() + data(text) for name, text in files.items())
    path.mkdir(exist_ok=True)
    git(path, "init", "--initial-branch=main")
    git(path, "fast-import", stdin=stream)
    return git(path, "rev-list", "--reverse", branch).split()


def add_nightlies(path, commits):
    """As PyTorch makes them: on a branch of their own, each naming its commit on main."""
    return add_commits(path, [(f"2026-05-01 nightly release ({each})", {}) for each in commits], "nightly")


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
