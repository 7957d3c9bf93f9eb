"""The one way this project compiles a function, and the cache that keeps the machine code between runs."""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Without inlining, handing a dozen arrays to a helper costs more than the helper's work.
_OPTIONS = {"nogil": True, "forceinline": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_DIGEST_SIZE = hashlib.sha256().digest_size


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dividing by zero gives infinity or NaN, as in NumPy.

    A kernel is handed all its arrays and allocates none, which spares it the counting of references.
    """
    return cast(Function, _Kernel(cast(FunctionType, function)))


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Another kernel that calls this one gets an `_Inlined` copy, which spares a first start a third of its time."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function, targetoptions=_OPTIONS | {"nopython": True})
        self._cache = _KernelCache(function)
        options = self.targetoptions | {"no_cpython_wrapper": True}
        self._inlined = CPUDispatcher(function, targetoptions=options, pipeline_class=_Inlined)

    @property
    def _numba_type_(self) -> Any:
        return self._inlined._numba_type_


class _Inlined(Compiler):  # type: ignore[misc]
    """Stops at unoptimised LLVM code, since the caller will optimise it and make machine code of it in any case."""

    def compile_extra(self, function: FunctionType) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        self.state.flags.no_compile = True
        library._optimize_functions = library._optimize_final_module = lambda *module: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        # Numba finds the code by its entry point, which is never called here, but must be a unique built-in method.
        result = super().compile_extra(function)._replace(entry_point=library.__sizeof__)
        self.state.targetctx.insert_user_function(result.entry_point, result.fndesc, [library])
        return result


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's can raise)
    return Path(os.environ.get("NUMBA_CACHE_DIR") or Path(home, "streamdetect", "kernels"))


class _KernelCache(NullCache):  # type: ignore[misc]
    """Files named by a hash of all that went into the machine code, so that none can be stale.

    Numba's own cache watches only the function's file, and misses a change to an imported constant or kernel.
    A file that cannot be read or written costs a compilation, and nothing more.
    """

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that compiled code needs. `context.refresh()` would import the compiler too
        with suppress(OSError):
            content = self._path(signature, context.codegen()).read_bytes()
            checksum, body = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if checksum == hashlib.sha256(body).digest():
                return CompileResult._rebuild(context, *pickle.loads(body))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses, which are good for this process only
            return
        path, body = self._path(signature, result.codegen), numba.core.serialize.dumps(result._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Path(folder, path.name).write_bytes(hashlib.sha256(body).digest() + body)
                Path(folder, path.name).replace(path)

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__, codegen.magic_tuple(), _OPTIONS
        key = repr((versions, [str(each) for each in signature], _fingerprint(self._function)))
        return cache_folder() / f"{self._function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


@cache
def _fingerprint(function: FunctionType) -> str:
    """A hash of the function's code and of every constant and function that it uses, in whichever module."""
    names = sorted({name for code in _nested(function.__code__) for name in code.co_names})
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    own_modules = [each for each in used if isinstance(each, ModuleType) and each.__name__.startswith("streamdetect")]
    used += [vars(module)[name] for module in own_modules for name in names if name in vars(module)]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    parts = function.__module__, function.__qualname__, function.__code__, function.__defaults__, *used
    return hashlib.sha256(_describe(parts, function).encode()).hexdigest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _describe(value: Any, user: FunctionType) -> str:
    """Text that changes with the value and is the same in every process. `user` is the function that holds it."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # a kernel's or an intrinsic's source
    match value:
        case FunctionType():
            return "itself" if value is user else _fingerprint(value)
        case CodeType():
            return _describe((value.co_code, value.co_names, value.co_consts), user)
        case tuple():
            return f"({','.join(_describe(item, user) for item in value)})"
        case frozenset():
            return repr(sorted(map(repr, value)))
        case np.ndarray():
            return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        case type() | ModuleType():
            return f"{value.__name__} {getattr(value, '_fields', '')}"
    return repr(value)
