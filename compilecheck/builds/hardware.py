"""Which CUDA builds of torch this machine's driver and cards can run."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from compilecheck import machine

Cuda = tuple[int, int]


@dataclass(frozen=True)
class Hardware:
    driver: Cuda | None = None  # without one, every build will do
    cards: Sequence[machine.VisibleGpu] = ()

    @classmethod
    def here(cls) -> "Hardware":
        return cls(machine.cuda_driver_version(), machine.gpus())

    def problem(self, cuda: Cuda | None, torch: Version) -> str | None:
        """Why a build for this CUDA version cannot run, as words to follow its name."""
        if cuda is None or self.driver is None:
            return None
        if cuda[0] > self.driver[0]:  # a driver runs every build of its own major version, and of earlier ones
            return (
                f"needs a driver for CUDA {cuda[0]}, and this machine's supports CUDA "
                f"{self.driver[0]}.{self.driver[1]}. Update it, or use --gpu-profile, which needs no driver."
            )
        for card in self.cards:
            if card.capability and not _has_kernels(cuda, torch, card.capability):
                return (
                    f"is built for CUDA {cuda[0]}.{cuda[1]}, which has no kernels for the card {card.id} "
                    f"(compute capability {card.capability}). Leave that card out of CUDA_VISIBLE_DEVICES, "
                    "or use --gpu-profile, which needs no card."
                )
        return None


def _has_kernels(cuda: Cuda, torch: Version, capability: float) -> bool:
    """As the support matrix in PyTorch's RELEASE.md has it."""
    if cuda < (12, 8):
        return capability < 10
    keeps_volta = cuda < (13, 0) and torch.release < (2, 11)
    return capability >= (7.0 if keeps_volta else 7.5)


def usual_cuda(major: int) -> Cuda | None:
    """Of a release whose version names no variant, as those on PyPI do."""
    if not major:
        return None
    return (12, 8) if major == 12 else (major, 0)
