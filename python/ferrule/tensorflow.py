"""Importing this gives TensorFlow the devices `FERRULE:0` and onwards."""

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import device_spec, load_library

from ferrule import _native, library_path

if context.context()._initialized:
    raise ImportError(
        "Import ferrule.tensorflow before TensorFlow's first operation, "
        "after which it takes no new devices"
    )
try:
    _native.prepare_tensorflow(tf.__version__)
except RuntimeError as error:
    raise ImportError(str(error)) from None
load_library.load_pluggable_device_library(str(library_path()))
# Otherwise only the long form, "/device:FERRULE:0", would parse.
device_spec._VALID_DEVICE_TYPES |= {"FERRULE"}
