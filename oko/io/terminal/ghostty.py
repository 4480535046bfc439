"""pyghostty's library and declarations, without parsing its C header at every start of the service.

Parsing takes a quarter of the restart time, so cffi's compiled header is cached with the bytecode.
"""

import importlib.util
import io
import os
import zlib
from contextlib import redirect_stdout, suppress
from typing import Any

import _cffi_backend  # type: ignore[import-untyped]
lazy from pyghostty import _ffi

from oko.io.system.files import replace_file

# Every value that a `TerminalScreen` passes by pointer.
_SCRATCH_DECLARATION = """
    typedef struct {
        uint16_t number; uint32_t value; uint64_t amount; size_t length; GhosttyColorRgb colour;
        GhosttyString string; GhosttyTerminalModeConfig mode; GhosttyTerminalCompressionResult compression;
        GhosttyPointS point; GhosttyGridRef grid_ref; GhosttyCell cell; GhosttyStyle style;
        GhosttySelection selection; GhosttyTerminalSelectionFormatOptions options;
    } OkoScratch;
"""


class GhosttyError(RuntimeError):
    pass


def check_result(result: int, operation: str) -> None:
    if result:
        raise GhosttyError(f"{operation} failed: {result}")


def _compile_header() -> bytes:
    source = io.StringIO()
    _ffi.ffi.cdef(_SCRATCH_DECLARATION)
    _ffi.ffi.set_source("ghostty", None)
    with redirect_stdout(None):
        _ffi.ffi.emit_python_code(source)
    return f"{source.getvalue()}lib = ffi.dlopen({_ffi._libpath()!a})\n".encode()


def _execute_source(source: bytes) -> tuple[Any, Any]:
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    return namespace["ffi"], namespace["lib"]


def _load_library() -> tuple[Any, Any]:
    package: Any = importlib.util.find_spec("pyghostty")
    modified_at = os.path.getmtime(package.origin)
    cache_inputs = package.origin, modified_at, _cffi_backend.__version__, _SCRATCH_DECLARATION
    cache_key = b"# %d\n" % zlib.crc32(ascii(cache_inputs).encode())
    cache_path = f"{importlib.util.cache_from_source(__file__)}.cffi"
    with suppress(Exception), open(cache_path, "rb") as file:  # the cache is rebuilt after any error
        if file.readline() == cache_key:
            return _execute_source(file.read())
    source = _compile_header()
    with suppress(OSError):
        replace_file(cache_path, cache_key + source, is_durable=False)
    return _execute_source(source)


ffi, lib = _load_library()
