"""Links Inductor's C++ kernels with gold where there is one. The machine code stays the same.

The usual linker spends a quarter of a kernel's build on reading the symbols of torch's libraries.
"""

import shutil

from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._inductor import cpp_builder, exc

    build = getattr(cpp_builder, "_run_compile_cmd", None)
    if not (build and shutil.which("ld.gold")):
        return

    def build_quickly(cmd_line: str, cwd: str) -> None:
        if ".main.so " not in cmd_line or "-fuse-ld" in cmd_line:
            return build(cmd_line, cwd)
        try:
            return build(f"{cmd_line} -fuse-ld=gold", cwd)
        except exc.CppCompileError as error:
            if "ld returned" not in str(error) and "linker command failed" not in str(error):
                raise
        return build(cmd_line, cwd)  # only the user's own linker can say that a kernel does not link

    patches.set(cpp_builder, "_run_compile_cmd", build_quickly)
