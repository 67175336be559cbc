"""Lowering, compiling, inspecting and storing programs."""

import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable, topologies
from numpy.testing import assert_allclose, assert_array_equal

import ferrule


def lowered_text(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text()


def test_threefry_stays_whole():
    assert "ferrule.threefry2x32" in lowered_text(jax.random.bits, jax.random.key(0))


@pytest.mark.parametrize("scan", [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin])
def test_prefix_scan_stays_whole(scan):
    assert lowered_text(scan, np.ones(100)).count("stablehlo.reduce_window") == 1


def test_cumlogsumexp_is_an_associative_scan():
    x = np.float32([-np.inf, -np.inf, 3, -1, 80, 100, 2])
    assert "reduce_window" not in lowered_text(lax.cumlogsumexp, x)
    assert_allclose(lax.cumlogsumexp(x), np.logaddexp.accumulate(x), rtol=1e-6)


def test_platform_dependent_takes_the_cpu_branch_unless_named():
    def choose(**branches):
        rules = {name: lambda v=value: v for name, value in branches.items()}
        return jax.jit(lambda: lax.platform_dependent(**rules))()

    assert choose(cuda=1, cpu=2) == 2
    assert choose(cpu=2, ferrule_cpu=3) == 3
    assert choose(cuda=1, default=4) == 4


def test_as_text():
    compiled = jax.jit(jnp.tanh).lower(np.ones(3)).compile()
    assert "tanh" in compiled.as_text()
    compiled = jax.jit(jax.random.bits).lower(jax.random.key(0)).compile()
    assert "threefry" in compiled.as_text()


def test_memory_analysis_counts_donation():
    f = jax.jit(lambda x, y: x + y, donate_argnums=0)
    memory = f.lower(np.ones(100), np.ones(100)).compile().memory_analysis()
    assert memory.alias_size_in_bytes == memory.output_size_in_bytes > 0
    assert memory.generated_code_size_in_bytes > 0


def test_compiled_from_a_topology_runs_on_a_device():
    topology = topologies.get_topology_desc(platform="ferrule_cpu", cpu_devices=2)
    assert len(topology.devices) == 2
    sharding = jax.NamedSharding(jax.sharding.Mesh(topology.devices[:1], "i"), jax.P())
    spec = jax.ShapeDtypeStruct((4,), np.float32, sharding=sharding)
    compiled = jax.jit(lambda x: x * 3).lower(spec).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=jax.devices()[:1]
    )
    assert_array_equal(loaded(np.ones(4, np.float32)), 3)


def test_topology_survives_serialisation():
    if not hasattr(topologies.TopologyDescription, "serialize"):
        pytest.skip("this JAX does not serialise topologies")
    topology = topologies.get_topology_desc(platform="ferrule_cpu", cpu_devices=3)
    devices = topologies.TopologyDescription.deserialize(topology.serialize()).devices
    assert [device.id for device in devices] == [0, 1, 2]


@pytest.mark.parametrize("platforms", [None, ["cpu", "ferrule_cpu"]])
def test_export_with_custom_calls_and_symbolic_shapes(platforms):
    @jax.jit
    def f(key, x):
        a = jax.random.normal(key, x.shape) + x
        return jnp.linalg.eigvalsh(a.T @ a), jnp.linalg.qr(a.T @ a, "r").sum()

    key, x = jax.random.key(0), np.ones((5, 3), np.float32)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), x.dtype)
    exported = jax.export.export(f, platforms=platforms)(key, spec)
    jax.tree.map(assert_array_equal, exported.call(key, x), f(key, x))


def test_serialized_executable_keeps_its_device():
    device = jax.devices()[-1]
    x = jax.device_put(np.arange(3), device)
    compiled = jax.jit(lambda x: x + 1).lower(x).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=[device]
    )
    assert loaded(x).devices() == {device}
    assert_array_equal(loaded(x), [1, 2, 3])


def test_cache_key_names_the_build():
    notes = subprocess.check_output(
        ["readelf", "-n", ferrule.library_path()], text=True
    )
    build = re.search(r"Build ID: (\w{16})", notes)[1]
    assert build in jax.devices()[0].client.platform_version


def test_mesh_of_one_device():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "i")
    sharding = jax.NamedSharding(mesh, jax.P("i"))
    result = jax.jit(lambda x: x * 2)(jax.device_put(np.arange(4), sharding))
    assert result.sharding.is_equivalent_to(sharding, 1)
    assert_array_equal(result, [0, 2, 4, 6])
