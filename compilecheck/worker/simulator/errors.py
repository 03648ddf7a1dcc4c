"""How a simulation can end early. Importing this needs neither Triton nor numpy."""


class CannotSimulate(Exception):
    """The simulator cannot run this. It says nothing about the code that was being run."""


class KernelFault(RuntimeError):
    """A kernel did something that is wrong on any card."""

    def __init__(self, message: str, argument: str = "") -> None:
        super().__init__(message)
        self.argument = argument  # the kernel's name for the buffer, if one is concerned
        self.kernel = ""
        self.source = ("", 0)  # the file and line of the kernel's own text
        self.buffers: dict[str, str] = {}  # Inductor's name for each argument, if its wrapper made the launch


class OutOfBounds(KernelFault):
    """A load or store went outside the memory that its pointer came from."""


class DeviceAssert(KernelFault):
    """An assertion inside a kernel failed."""
