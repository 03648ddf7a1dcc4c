"""Which functions of a library can be left uncompiled, when Dynamo fails inside them."""

from made_up import traceback

from compilecheck.diagnose import traced_functions

LIBRARY = """\
class Logger:
    @staticmethod
    def log(value):
        def inner():
            return describe(value)
        return inner()

def describe(value):
    return repr(value)
"""


def test_only_functions_of_packages_that_have_a_name_count_and_the_innermost_comes_first(tmp_path):
    (package := tmp_path / "site-packages" / "logs").mkdir(parents=True)
    for path in (package / "__init__.py", package / "text.py", tmp_path / "train.py"):
        path.write_text(LIBRARY)
    frames = [
        (tmp_path / "train.py", 9, "describe"),
        (package / "__init__.py", 6, "log"),
        (package / "__init__.py", 5, "inner"),
        (package / "text.py", 9, "describe"),
        (package / "on_another_machine.py", 9, "describe"),
    ]
    quoted = "".join(f'  File "{path}", line {line}, in {name}\n    code\n' for path, line, name in frames)
    text = traceback(f"torch._dynamo.exc.InternalTorchDynamoError: KeyError: 1\n\nfrom user code:\n {quoted}")
    assert traced_functions.in_packages(text) == [("logs.text", "describe"), ("logs", "Logger.log")]
