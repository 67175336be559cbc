"""What jax.profiler.trace records."""

import gzip
import json

import jax
import jax.numpy as jnp
import numpy as np


def profile(directory, action):
    """For each of Ferrule's lines, its events in order."""
    with jax.profiler.trace(directory):
        action()
    (path,) = directory.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    lines = [
        line for plane in planes if "Ferrule" in plane.name for line in plane.lines
    ]
    return {line.name: list(line.events) for line in lines}


@jax.jit
def layer(x):
    return jnp.tanh(x @ x)


@jax.jit
def network(x):
    for name in "encoder", "decoder":
        with jax.named_scope(name):
            x = layer(x)
    return jnp.fft.fft(x)


def test_kernels_transfers_and_compiles_are_named(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32) / 20
    results = []
    lines = profile(
        tmp_path, lambda: results.append(np.asarray(network(jax.device_put(x))))
    )
    np.testing.assert_array_equal(results[0], network(x))

    (compiled,), kernels = lines["compiles"], lines["device 0 kernels"]
    assert compiled.name == "jit_network"
    assert lines["device 0 transfers"][0].name == "upload f32[300,300]"
    # The two layers share a kernel, but not a name.
    first, second = (
        next(
            k
            for k in kernels
            if f"jit(network)/{scope}/jit(layer)/dot_general" in k.name
        )
        for scope in ("encoder", "decoder")
    )
    assert compiled.end_ns <= first.start_ns < first.end_ns <= second.start_ns
    (timeline,) = tmp_path.rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(timeline.read_bytes()))["traceEvents"]
    assert first.name in {event.get("name") for event in events}


def test_a_trace_holds_only_its_own_time(tmp_path):
    negate, x = jax.jit(jnp.negative), jnp.ones(7)
    for count in 2, 1, 0:
        negate(x).block_until_ready()
        lines = profile(
            tmp_path / str(count),
            lambda n=count: [negate(x).block_until_ready() for _ in range(n)],
        )
        assert sum(map(len, lines.values())) == count
