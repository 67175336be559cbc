"""The shared library's entry points beyond PJRT."""

import ctypes
import functools
from collections.abc import Callable, Mapping
from ctypes import c_bool, c_char_p, c_int, c_uint64, c_void_p, py_object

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
    for report in library.ferrule_describe, library.ferrule_best_driver:
        report.argtypes, report.restype = [_Sink], c_bool
    library.ferrule_drivers.argtypes = [_Sink]
    library.ferrule_drivers.restype = None
    library.ferrule_gpu_activity.argtypes = [ctypes.POINTER(c_uint64)] * 2
    library.ferrule_gpu_activity.restype = None
    library.ferrule_prepare_tensorflow.argtypes = [c_char_p, _Sink]
    library.ferrule_prepare_tensorflow.restype = c_bool
    library.ferrule_register_ffi_target.argtypes = [c_char_p, c_int, c_void_p * 4]
    library.ferrule_register_ffi_target.restype = None
    library.ferrule_register_ffi_type.argtypes = [c_void_p, c_void_p]
    library.ferrule_register_ffi_type.restype = None
    return library


def _pointer(capsule: object) -> int | None:
    if capsule is None:
        return None
    return _capsule_pointer(capsule, _capsule_name(capsule))


def _text(report: Callable[[object], bool]) -> str:
    texts: list[bytes] = []
    succeeded = report(_Sink(texts.append))
    text = b"".join(texts).decode()
    if not succeeded:
        raise RuntimeError(text)
    return text


def describe() -> str:
    """The build, its drivers and their devices, as lines of text."""
    return _text(_library().ferrule_describe)


def drivers() -> list[str]:
    names: list[bytes] = []
    _library().ferrule_drivers(_Sink(names.append))
    return [name.decode() for name in names]


def best_driver() -> str:
    return _text(_library().ferrule_best_driver)


def gpu_activity() -> tuple[int, int]:
    launches, round_trips = c_uint64(), c_uint64()
    _library().ferrule_gpu_activity(launches, round_trips)
    return launches.value, round_trips.value


def prepare_tensorflow(version: str) -> None:
    """Raises if TensorFlow could not load the library."""
    _text(functools.partial(_library().ferrule_prepare_tensorflow, version.encode()))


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
