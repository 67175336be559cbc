"""Jobs of several processes on this machine. Run them under `ci/ucc.sh`."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MODEL = Path(__file__).parent.parent / "benchmarks" / "sharded.py"
START = """
import sys, jax, numpy as np

address, process = sys.argv[1], int(sys.argv[2])
# JAX's own CPU backend would otherwise listen on the host's address.
jax.config.update("jax_cpu_collectives_implementation", None)
options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
jax.distributed.initialize(address, 2, process, **options)
"""

needs_a_library = pytest.mark.skipif(
    not {"FERRULE_UCC_LIBRARY", "FERRULE_GPU_COLLECTIVES"} & set(os.environ),
    reason="run it under ci/ucc.sh",
)


@pytest.fixture(autouse=True)
def keep_the_stand_ins_messages(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@contextlib.contextmanager
def two_processes(script, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {
        **os.environ,
        "FERRULE_CPU_DEVICES": "2",
        "STAND_IN": os.environ.get("STAND_IN", "") + ",devices=2",
        "UCX_NET_DEVICES": "lo",
        "UCX_TLS": "tcp,self",
        **variables,
    }
    command = [sys.executable, "-uc", START + textwrap.dedent(script), address]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    processes = [
        subprocess.Popen([*command, n], env=environment, text=True, **pipes)
        for n in "01"
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def assert_both_succeed(script, **variables):
    with two_processes(script, **variables) as processes:
        for process in processes:
            errors = process.communicate(timeout=180)[1]
            assert process.returncode == 0, errors


@needs_a_library
def test_collectives_cross_processes():
    assert_both_succeed("""
        from jax.experimental import multihost_utils

        assert (jax.process_index(), jax.local_device_count()) == (process, 2)
        assert [d.process_index for d in jax.devices()] == [0, 0, 1, 1]
        gathered = multihost_utils.process_allgather(np.array([process + 5]), tiled=True)
        np.testing.assert_array_equal(gathered, [5, 6])
        shift = lambda x: jax.lax.ppermute(x, "i", [(i, (i + 1) % 4) for i in range(4)])
        shifted = jax.pmap(shift, "i")(np.arange(2) + 2 * process)
        np.testing.assert_array_equal(shifted, [[3, 0], [1, 2]][process])

        x = np.arange(4 * 50_001).reshape(4, -1)
        total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(x[2 * process :][:2])
        np.testing.assert_array_equal(total, [x.sum(0)] * 2)
    """)


@needs_a_library
def test_two_processes_train_as_one_does():
    assert_both_succeed(f"""
        import runpy

        model = runpy.run_path({str(MODEL)!r})
        size = model["Size"](batch=8, length=8, width=64, heads=4, layers=1, words=512)
        step = jax.jit(model["step"])

        def train(state, tokens):
            for _ in range(3):
                state, loss = step(state, tokens)
            return jax.tree.leaves((state, loss))

        arguments = model["arguments"](size)
        expected = train(*arguments)
        for strategy in "data_parallel", "fully_sharded":
            placed = jax.tree.map(
                lambda x, s: jax.make_array_from_callback(x.shape, s, x.__getitem__),
                arguments,
                model["shardings"](size, strategy),
            )
            for actual, wanted in zip(train(*placed), expected):
                for shard in actual.addressable_shards:
                    part = np.asarray(wanted)[shard.index]
                    np.testing.assert_allclose(shard.data, part, rtol=1e-4, atol=1e-6)
    """)


@needs_a_library
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "silent"])
def test_a_lost_peer_is_an_error(is_killed):
    script = """
        import os, time

        total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
        print(total(np.ones(2, np.int32))[0])
        if process == 1:
            time.sleep(600)
        sys.stdin.readline()
        for _ in range(2):
            try:
                total(np.ones(2, np.int32)).block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                print("result:", error)
        print("result:", jax.numpy.arange(3).sum())
        os._exit(0)
    """
    with two_processes(script, FERRULE_PEER_TIMEOUT="10") as (survivor, victim):
        assert victim.stdout.readline() == survivor.stdout.readline() == "4\n"
        if is_killed:
            victim.kill()
            victim.wait()
        output, errors = survivor.communicate("\n", timeout=90)
        assert survivor.returncode == 0, errors
        first, second, local = re.findall("result: (.*)", output)
        assert "process 1" in first
        assert (second, local) == (first, "3")


def test_a_missing_library_is_named():
    script = """
        try:
            jax.devices()
        except RuntimeError as error:
            assert "FERRULE_UCC_LIBRARY" in str(error), error
        else:
            sys.exit("it started")
    """
    assert_both_succeed(script, FERRULE_UCC_LIBRARY="libabsent.so")


def test_installing_ferrule_leaves_other_jobs_alone():
    script = "assert jax.default_backend() == 'cpu'"
    assert_both_succeed(script, JAX_PLATFORMS="", FERRULE_UCC_LIBRARY="libabsent.so")
