"""The processes of a job. All run the same program, and meet at the calls here.

Without `jax.distributed` there is one host, and nothing here loads JAX.
"""

import contextlib
import contextvars
import functools
import inspect
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from crossvqa.errors import InputError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Item = TypeVar("_Item")

# A host may wait for hours while another works. JAX's heartbeat notices one that died.
_PATIENCE_MS = 7 * 24 * 3600 * 1000
# What `_keep_own_programs` reads of the arguments with which JAX compiles.
_COMPILING = ("backend", "host_callbacks", "module_name", "cache_key")

_meetings = itertools.count()
_is_alone = contextvars.ContextVar("is_alone", default=False)


def connect(coordinator: str | None, num_hosts: int | None, host_index: int | None) -> None:
    """Joins the job at `coordinator`, or without one the job that JAX discovers."""
    import jax

    # JAX's own handler would swallow SIGTERM outside the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    is_loopback = (coordinator or "").startswith(("127.", "localhost:"))
    try:
        jax.distributed.initialize(
            coordinator,
            num_hosts,
            host_index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if is_loopback else None,
        )
        # A back end starts only once every host's does, and a host may get no work that needs it.
        jax.devices()
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the other hosts: {error}") from error
    if index():
        _keep_own_programs()


def count() -> int:
    """Returns the number of hosts."""
    return int(state.num_processes) if (state := _find_state()) else 1


def index() -> int:
    """Returns this host's number. The lead's is 0."""
    return int(state.process_id) if (state := _find_state()) else 0


def on_lead(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes host 0 run a function for all, who get its result as JSON data, or its error.

    It starts once every host has arrived, so none sees files change under it. Within `run_on_each`
    or `spread`, a host is its own lead.
    """

    @functools.wraps(function)
    def shared(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if _is_alone.get():
            return function(*args, **kwargs)
        run_on_each(lambda: None)
        return run_on_each(lambda: function(*args, **kwargs) if index() == 0 else None)[0]

    return shared


def spread(function: Callable[[_Item], _T], items: Sequence[_Item]) -> Iterator[_T]:
    """Maps a function over items, each on one host. All get every result, as JSON data."""
    size, place = _find_size_and_place()

    def mine(turn: Sequence[_Item]) -> list[_T]:
        return [function(item) for item in turn[place : place + 1]]

    for start in range(0, len(items), size):
        for results in run_on_each(functools.partial(mine, items[start : start + size])):
            yield from results


def take_share(items: Sequence[_Item]) -> Sequence[_Item]:
    """Returns the items that `spread` gives to this host, in order."""
    size, place = _find_size_and_place()
    return items[place::size]


def run_on_each(work: Callable[[], Any]) -> list[Any]:
    """Returns what every host makes of `work`. Bad input or a failed write stops them all."""
    if count() == 1 or _is_alone.get():
        return [work()]
    token = _is_alone.set(True)
    try:
        outcome = {"result": work()}
    except (InputError, OSError) as error:
        outcome = {"error": str(error)}
    finally:
        _is_alone.reset(token)
    outcomes = _exchange(outcome)
    for outcome in outcomes:
        if "error" in outcome:
            raise InputError(outcome["error"])
    return [outcome["result"] for outcome in outcomes]


def _keep_own_programs() -> None:
    """Has a host other than the lead add the programs that it compiles to JAX's cache.

    JAX lets host 0 alone write. But a key holds the program's devices, and on some back ends the
    host too, so the others would compile again. JAX has no public way to change that, and a
    release that compiles in another way is left as it is.
    """
    import jax
    from jax._src import compilation_cache, compiler

    compile_program: Any = getattr(compiler, "_compile_and_write_cache", lambda: None)
    signature = inspect.signature(compile_program)
    if not signature.parameters.keys() >= set(_COMPILING):
        return

    def keep(*entry: Any) -> None:
        with contextlib.suppress(Exception):  # The lead warns of a cache that cannot be written.
            compilation_cache.put_executable_and_time(*entry)

    def compile_and_keep(*args: Any, **kwargs: Any) -> Any:
        start, given = time.monotonic(), signature.bind(*args, **kwargs).arguments
        backend, callbacks, name, key = (given[name] for name in _COMPILING)
        program = compile_program(*args, **kwargs)
        seconds = time.monotonic() - start
        is_slow = seconds >= jax.config.values["jax_persistent_cache_min_compile_time_secs"]
        # A bucket makes hosts that write the same key wait, so the job goes on meanwhile.
        if is_slow and not callbacks:
            threading.Thread(target=keep, args=(key, name, program, backend, int(seconds))).start()
        return program

    vars(compiler)["_compile_and_write_cache"] = compile_and_keep


def _find_size_and_place() -> tuple[int, int]:
    return (1, 0) if _is_alone.get() else (count(), index())


def _exchange(value: Any) -> list[Any]:
    """Goes through the coordinator, since device collectives time out and need fixed shapes."""
    client, meeting = _find_state().client, next(_meetings)
    client.key_value_set(f"crossvqa/{meeting}/{index()}", json.dumps(value))
    keys = (f"crossvqa/{meeting}/{host}" for host in range(count()))
    values = [json.loads(client.blocking_key_value_get(key, _PATIENCE_MS)) for key in keys]
    if meeting:  # Whoever came to this meeting has read all of the last.
        client.key_value_delete(f"crossvqa/{meeting - 1}/{index()}")
    return values


def _find_state() -> Any:
    """JAX has no public way to its coordinator's key-value store. Orbax takes this one too."""
    module = sys.modules.get("jax._src.distributed")
    return module.global_state if module and module.global_state.client else None
