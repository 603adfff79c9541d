"""From a function and its arguments' types to machine code: out of the cache, or else into it.

JAX's own persistent cache would still trace, is a global setting, and `serialize_executable` uses
pickle. So this stores the bytes that XLA gives, and runs them on flat lists of arrays.
"""

import json
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jaxlib import lapack, xla_client

from jaxgrowth.engine.compiling import keys, store
from jaxgrowth.engine.compiling.outline import outline, tree_of


class Program(NamedTuple):
    run: Callable[[list], list]
    """From the arguments' arrays to the results'."""
    results: Any
    """Their PyTreeDef."""


def find(function: Callable, arguments: tuple, device: Any, options: Mapping[str, Any]) -> Program:
    """`arguments` are those by position and those by name, with a type in place of each array."""
    key = keys.call_key((function, arguments), device, options) if _is_kept(device) else None
    return (key and _recall(key, device)) or _trace(function, arguments, device, options, key)


def _is_kept(device: Any) -> bool:
    """Stored code is run by jaxlib's own calls, which are tested on a CPU alone."""
    return device.platform == "cpu" and bool(store.folder())


def _recall(key: str, device: Any) -> Program | None:
    if entry := store.read(key):
        program, results, needs_lapack = json.loads(entry)
        if needs_lapack:  # which JAX links in while tracing. Without it the process would crash.
            lapack.prepare_lapack_call("potrf_ffi", np.float64)
        with suppress(keys.ForeignCode):
            if run := _load(program, device):
                return Program(run, tree_of(results))
    return None


def _load(key: str, device: Any) -> Callable | None:
    if code := store.read(key):
        with suppress(jax.errors.JaxRuntimeError):
            load, devices = device.client.deserialize_executable, xla_client.DeviceList((device,))
            return _runner(_to_the_end(partial(load, code, devices)), device)
    return None


def _runner(executable: Any, device: Any) -> Callable[[list], list]:
    sharding = jax.device_put(0, device).sharding

    def placed(array: Any) -> Any:
        if isinstance(array, jax.Array):
            return array if array.sharding == sharding else jax.device_put(array, device)
        # What `jax.device_put` comes to, at a tenth of its cost, which is a small kernel's own.
        return xla_client.batched_device_put(jax.typeof(array), sharding, [array], [device])

    return lambda arrays: executable.execute(list(map(placed, arrays)))


def _trace(
    function: Callable, arguments: tuple, device: Any, options: Mapping[str, Any], key: str | None
) -> Program:
    types, tree = jax.tree.flatten(arguments)

    # JAX keeps what it compiled for as long as the function lives, so each gets one of its own.
    def flat(*arrays: Any) -> Any:
        by_position, by_name = jax.tree.unflatten(tree, arrays)
        return function(*by_position, **by_name)

    flat.__name__ = getattr(function, "__name__", "kernel")
    with jax.default_device(device), _embedding_constants():
        lowered = jax.jit(flat, keep_unused=True).lower(*types)
    text, results = lowered.as_text(), lowered.out_tree
    calls = set(re.findall(r"custom_call @\"?(\w+)", text))
    hoists = "jax.const = true" in text  # a huge constant is one more argument
    needs_more_than_arguments = hoists or any("callback" in name for name in calls)
    if needs_more_than_arguments or not _is_kept(device):
        compiled = _to_the_end(partial(lowered.compile, dict(options)))
        return Program(lambda arrays: jax.tree.leaves(compiled(*arrays)), results)

    program = keys.program_key(text, device, options)
    run = _load(program, device) or _to_the_end(partial(_compile, program, text, device, options))
    if key and all(name.startswith("lapack_") for name in calls):
        with suppress(keys.ForeignCode):
            store.write(key, json.dumps([program, outline(results), bool(calls)]).encode())
    return Program(run, results)


def _embedding_constants() -> AbstractContextManager:
    """For this thread. jax 0.12 otherwise keeps those of over a kilobyte out of the program."""
    setting: Any = jax.config._value_holders.get("jax_embedded_constants_max_bytes")
    return nullcontext() if setting is None else setting(2**24)


def _compile(key: str, text: str, device: Any, options: Mapping[str, Any]) -> Callable:
    """Not by way of JAX's own cache: what has been loaded from that is stored without its code."""
    settings = get_compile_options(
        num_replicas=1,
        num_partitions=1,
        device_assignment=np.array([[device.id]]),
        env_options_overrides=dict(options),
        detailed_logging=False,
        backend=device.client,
    )
    executable = device.client.compile_and_load(text, xla_client.DeviceList((device,)), settings)
    with suppress(jax.errors.JaxRuntimeError):
        store.write(key, executable.serialize())
    return _runner(executable, device)


def _to_the_end(work: Callable[[], Any]) -> Any:
    """Interrupted, XLA goes on compiling in a thread that crashes if Python exits under it.

    Ctrl-C reaches the main thread alone, and Python waits for its own threads before it exits.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    pool = ThreadPoolExecutor(1, thread_name_prefix="jaxgrowth-compile")
    try:
        return pool.submit(work).result()
    finally:
        pool.shutdown(wait=False)
