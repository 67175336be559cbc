"""The `torch_xla.plugins` entry point, which `PJRT_DEVICE=FERRULE` selects."""

from torch_xla.experimental.plugins import DevicePlugin

from ferrule import library_path


class Plugin(DevicePlugin):
    def library_path(self) -> str:
        return str(library_path())

    def configure_single_process(self) -> None:
        """One process drives all the devices, so there is nothing to set."""
