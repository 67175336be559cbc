"""The shared library's entry points beyond PJRT."""

import ctypes
import functools
from collections.abc import Mapping
from ctypes import c_bool, c_char_p, c_int, c_void_p, py_object

from ferrule import library_path

_Sink = ctypes.CFUNCTYPE(None, c_char_p)
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_STAGES = ("instantiate", "prepare", "initialize", "execute")


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(library_path()))
    library.ferrule_describe.argtypes = [_Sink]
    library.ferrule_describe.restype = c_bool
    library.ferrule_register_ffi_target.argtypes = [c_char_p, c_int, c_void_p * 4]
    library.ferrule_register_ffi_target.restype = None
    library.ferrule_register_ffi_type.argtypes = [c_void_p, c_void_p]
    library.ferrule_register_ffi_type.restype = None
    return library


def _pointer(capsule: object) -> int | None:
    if capsule is None:
        return None
    return _capsule_pointer(capsule, _capsule_name(capsule))


def describe() -> str:
    """The build, its drivers and their devices, as lines of text."""
    texts: list[bytes] = []
    described = _library().ferrule_describe(_Sink(texts.append))
    text = b"".join(texts).decode()
    if not described:
        raise RuntimeError(text)
    return text


def register_ffi_target(name: str, handler: object, api_version: int) -> None:
    """`handler` is a capsule, or a mapping from the names of stages to capsules."""
    stages = handler if isinstance(handler, Mapping) else {"execute": handler}
    pointers = (c_void_p * 4)(*(_pointer(stages.get(stage)) for stage in _STAGES))
    _library().ferrule_register_ffi_target(name.encode(), api_version, pointers)


def register_ffi_type(registration: object) -> None:
    """`registration` is the capsule of a type's id, or a `jax.ffi` type registration."""
    if not isinstance(registration, Mapping):
        registration = {"type_id": registration}
    _library().ferrule_register_ffi_type(
        _pointer(registration["type_id"]), _pointer(registration.get("type_info"))
    )
