"""torch.export and AOTInductor: a package is compared, when it is called, with the module that it came from."""

import copy
import functools
import os
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.frames import Frame
from compilecheck.protocol.outcomes import Finished, Unfaithful
from compilecheck.worker import channel
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.patches import Patches

_SOURCE = "_compilecheck_source"
_NO_SOURCE = "it was not exported and packaged in this process"


class _Source:
    """A module as it was when it was packaged. Like the package, it keeps its state to itself."""

    def __init__(self, module: Any, exported: Any) -> None:
        self.__name__ = type(module).__name__
        self.outdated: str | None = None  # why the package no longer has to agree with it
        try:
            self._module = copy.deepcopy(module)
        except Exception:  # a model may hold a lock or a file; the exported graph never does
            self._module = copy.deepcopy(exported.module())

    @property
    def packaged_module(self) -> Any:
        """For the search for a culprit."""
        return self._module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = dict(self._module.named_buffers())
        buffers = {name: buffer.clone() for name, buffer in before.items()}
        with torch.no_grad():
            output = torch.func.functional_call(self._module, buffers, args, kwargs)
        if not all(torch.equal(before[name], each.to(before[name].dtype)) for name, each in buffers.items()):
            self.outdated = "its first call changed its buffers"
        return output


class AotInductor:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self._modules: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by exported program
        self._sources: dict[Any, _Source] = {}  # by the package's contents, since it may be moved or copied
        # A search for the stage tries the exported graph on other backends, and the control on none.
        backend = observer.probes.backend or observer.job.overrides.backend or "inductor"
        self._backend = None if backend == "inductor" and observer.job.role != "eager_only" else backend

    def install(self, patches: Patches) -> None:
        from torch.export.pt2_archive._package import AOTICompiledModel

        self._replace(patches, torch.export, "export", self._export)
        self._replace(patches, torch._inductor, "aoti_compile_and_package", self._package)
        self._replace(patches, torch._inductor, "aoti_load_package", self._load)
        call = AOTICompiledModel.__call__
        patches.set(AOTICompiledModel, "__call__", lambda model, *args, **kwargs: self._call(call, model, args, kwargs))
        patches.before(AOTICompiledModel, "load_constants", _forget_source)

    def _replace(self, patches: Patches, module: Any, name: str, observed: Callable[..., Any]) -> None:
        real = getattr(module, name)

        @functools.wraps(real)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            # torch exports for its own purposes too, and tries one way after another: its ONNX exporter does.
            for_torch = Frame(sys._getframe(1).f_code.co_filename, 0, "").module
            return real(*args, **kwargs) if for_torch else observed(real, *args, **kwargs)

        patches.set(module, name, stand_in)

    def _export(self, export: Any, mod: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
        if self.observer.job.role != "eager_only":
            exported = self.observer.run_unreplayed(lambda: export(mod, args, kwargs, **options), "export")
        else:
            try:
                exported = export(mod, args, kwargs, **options)
            except Exception:
                mod(*args, **kwargs or {})
                channel.finish(Finished())  # the module works, and no program gets past an export that fails
        self._modules[exported] = mod
        return exported

    def _package(self, package: Any, exported_program: Any, *args: Any, **options: Any) -> Any:
        if self.observer.job.device.emulated:
            channel.finish(Unfaithful("a GPU profile cannot build an AOTInductor package"))
        if self._backend is None:
            path = self.observer.run_unreplayed(lambda: package(exported_program, *args, **options))
        else:
            path = options.get("package_path") or os.path.join(tempfile.mkdtemp(), "model.pt2")
            torch.export.save(exported_program, path)
        module = self._modules.get(exported_program)
        self._sources[_contents(path)] = _Source(
            exported_program.module() if module is None else module, exported_program
        )
        return path

    def _load(self, load: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        source = self._sources.get(_contents(path))
        if source and self._backend:  # then the file holds the exported program
            compiled = torch.no_grad()(torch._dynamo.optimize(self._backend)(torch.export.load(path).module()))
            return lambda *args, **kwargs: self.observer.run_call(source, compiled, None, args, kwargs)
        model = load(path, *args, **kwargs)
        if source:
            setattr(model, _SOURCE, copy.copy(source))  # each loaded model has buffers of its own
        self.observer.package_loaded()
        return model

    def _call(self, call: Any, model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def run_package(*args: Any, **kwargs: Any) -> Any:
            self.observer.package_runs(f"package {id(model)}")
            return call(model, *args, **kwargs)

        source = getattr(model, _SOURCE, None)
        if why := source.outdated if source else _NO_SOURCE:
            reason = f"calls of an AOTInductor package, because {why}"
            return self.observer.run_uncompared(lambda: run_package(*args, **kwargs), "an AOTInductor package", reason)
        return self.observer.run_call(source, run_package, None, args, kwargs)


def _forget_source(model: Any, *_: Any, **__: Any) -> None:
    if source := getattr(model, _SOURCE, None):
        source.outdated = "the program gave it other weights"


def _contents(package: Any) -> Any:
    """The checksums that a package's own table of contents has."""
    position = package.tell() if hasattr(package, "tell") else None
    try:
        with zipfile.ZipFile(package) as archive:
            return tuple(each.CRC for each in archive.infolist())
    except (OSError, zipfile.BadZipFile):  # loading it will say what is wrong
        return None
    finally:
        if position is not None:
            package.seek(position)
