"""How users select and configure Ferrule."""

import ast
import subprocess
from pathlib import Path

import pytest

import ferrule

INFO = "import sys; from ferrule.__main__ import main; sys.argv[1:] = ['info']; main()"


def test_not_selected_changes_nothing(run_python):
    script = """
        import jax
        assert jax.default_backend() == "cpu" and not jax.config.jax_platforms
        x = jax.device_put(1.0, jax.devices("ferrule_cpu")[0])
        assert (x + 1).device.platform == "ferrule_cpu"
    """
    result = run_python(script, JAX_PLATFORMS=None)
    assert "ferrule" not in result.stderr.lower()


def test_bad_setting_spares_those_who_did_not_select(run_python):
    script = "import jax; print(jax.default_backend())"
    result = run_python(script, JAX_PLATFORMS=None, FERRULE_THREADS="many")
    assert result.stdout == "cpu\n"


@pytest.mark.parametrize("name", ["ferrule", "ferrule_cpu"])
def test_selected_alone_has_callbacks(run_python, name):
    script = f"""
        import jax
        assert jax.devices() == jax.devices("{name}") == jax.devices("ferrule_cpu")
        jax.jit(lambda x: jax.debug.print("{{}}", x * 2))(21)
        jax.effects_barrier()
    """
    result = run_python(script, JAX_PLATFORMS=name, FERRULE_DRIVER="cpu")
    assert (result.stdout, result.stderr) == ("42\n", "")


def test_client_option_overrides_variable(run_python):
    result = run_python(
        "import jax; print(jax.device_count())",
        FERRULE_CPU_DEVICES="2",
        JAX_PJRT_CLIENT_CREATE_OPTIONS="cpu_devices:3",
    )
    assert result.stdout == "3\n"


def test_local_sync_driver(run_python):
    script = "import jax.numpy as jnp; print(jnp.arange(100_000).max())"
    assert run_python(script, FERRULE_CPU_DRIVER="local-sync").stdout == "99999\n"


@pytest.mark.parametrize(
    "name, value",
    [
        ("FERRULE_CPU_DEVICES", "0"),
        ("FERRULE_CPU_DEVICES", "1000000000"),
        ("FERRULE_CPU_DRIVER", "other"),
        ("FERRULE_DRIVER", "abacus"),
        ("FERRULE_LOG", "loud"),
        ("FERRULE_THREADS", "-1"),
    ],
)
def test_bad_setting_is_named(run_python, name, value):
    result = run_python(INFO, check=False, **{name: value})
    assert result.returncode == 1
    assert name in result.stderr and value in result.stderr


def test_log_and_dump(run_python, tmp_path):
    result = run_python(
        "import jax; jax.jit(lambda x: x + 1)(1.0)",
        FERRULE_LOG="debug",
        FERRULE_DUMP=str(tmp_path / "dump"),
    )
    assert "compiled" in result.stderr
    assert any((tmp_path / "dump").iterdir())


def test_unusable_jax_is_named(run_python):
    script = "import jax; jax.version.__version_info__ = (0, 4, 0); jax.devices()"
    assert "Ferrule works with JAX" in run_python(script, check=False).stderr


def test_info_lists_devices(run_python):
    assert "ferrule_cpu:1" in run_python(INFO, FERRULE_CPU_DEVICES="2").stdout


def test_only_entry_points_are_exported():
    command = ["nm", "--dynamic", "--defined-only", "-j", ferrule.library_path()]
    assert set(subprocess.check_output(command, text=True).split()) == {
        "GetPjrtApi",
        "TFNPD_InitPlugin",
        "ferrule_best_driver",
        "ferrule_describe",
        "ferrule_drivers",
        "ferrule_gpu_activity",
        "ferrule_prepare_tensorflow",
        "ferrule_register_ffi_target",
        "ferrule_register_ffi_type",
    }


def test_one_module_imports_jax_internals():
    def imports_internals(path):
        return any(
            isinstance(node, ast.Import | ast.ImportFrom)
            and ("jax._src" in ast.unparse(node) or "jaxlib" in ast.unparse(node))
            for node in ast.walk(ast.parse(path.read_text()))
        )

    sources = Path(ferrule.__file__).parent.glob("*.py")
    assert [path.name for path in sources if imports_internals(path)] == [
        "_jax_private.py"
    ]
