"""Hands a sweep's comparisons to a Dask cluster: each on every kind of CPU, and one at a time on a host."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

import distributed

from harness.commands.sweeps import remote
from harness.commands.sweeps.archive import Archive
from harness.commands.sweeps.plan import Entry
from harness.commands.sweeps.store import kind_of
from harness.core import InputError, describe, progress
from harness.records import Machine

CONNECT_SECONDS = 20
WAIT_FOR_WORKERS_SECONDS = 60
POLL_SECONDS = 1
ATTEMPTS = 3


@dataclass
class Host:
    machine: Machine
    workers: list[str]


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self._described: dict[str, tuple[str, Machine]] = {}

    def hosts(self) -> dict[str, Host]:
        hosts: dict[str, Host] = {}
        for worker in self.client.nthreads():
            if worker not in self._described:
                try:
                    self._described |= self.client.run(remote.describe_host, workers=[worker])
                except ImportError as error:
                    message = f"the worker {worker} needs the harness installed: {describe(error)}"
                    raise InputError(message) from None
                except OSError, KeyError:  # it left just now
                    continue
            if worker in self._described:
                name, machine = self._described[worker]
                hosts.setdefault(name, Host(machine, [])).workers.append(worker)
        return hosts

    def _submit(self, entry: Entry, host: Host) -> Any:
        first = host.workers[:1]
        (archive,) = self.client.scatter([Archive.of(entry)], workers=first, direct=False, hash=False)
        return self.client.submit(remote.run_archive, archive, workers=host.workers, pure=False)

    def run(
        self, left_for: Callable[[Machine], list[Entry]]
    ) -> Iterator[tuple[Entry, Machine, remote.Answer]]:
        """Yields each answer as it arrives. A kind of CPU that joins later gets its share too."""
        queues: dict[str, deque[Entry]] = {}
        machines: dict[str, Machine] = {}
        running: dict[str, tuple[Entry, Host, Any]] = {}
        attempts: Counter[tuple[str, str]] = Counter()
        last_busy = monotonic()
        while running or not queues or any(queues.values()):
            hosts = self.hosts()
            for name, host in hosts.items():
                if (kind := kind_of(host.machine)) not in queues:
                    queues[kind], machines[kind] = deque(left_for(host.machine)), host.machine
                if name not in running and queues[kind]:
                    entry = queues[kind].popleft()
                    progress.step(f"Comparing {entry.label} on {host.machine.cpu}")
                    try:
                        running[name] = (entry, host, self._submit(entry, host))
                    except (InputError, OSError) as error:
                        yield entry, host.machine, remote.Answer(error=str(error))
            if running:
                last_busy = monotonic()
                with suppress(TimeoutError, CancelledError):
                    distributed.wait([job[2] for job in running.values()], POLL_SECONDS, "FIRST_COMPLETED")
            elif monotonic() - last_busy > WAIT_FOR_WORKERS_SECONDS:
                break
            elif not queues or any(queues.values()):
                sleep(POLL_SECONDS)
            present = self.client.nthreads()
            for name, (entry, host, future) in list(running.items()):
                if not future.done() and future.status != "lost" and present.keys() & host.workers:
                    continue
                del running[name]
                kind, answer = kind_of(host.machine), _answer(future)
                attempts[kind, entry.name] += 1
                if answer is None and attempts[kind, entry.name] < ATTEMPTS:
                    progress.step(f"A worker was lost, so {entry.label} runs again")
                    queues[kind].appendleft(entry)
                else:
                    lost = remote.Answer(error=f"its worker was lost {ATTEMPTS} times")
                    yield entry, host.machine, answer or lost
        if not queues:
            raise InputError(f"no worker joined the cluster in {WAIT_FOR_WORKERS_SECONDS} s")
        for kind, entries in queues.items():
            for entry in entries:
                yield entry, machines[kind], remote.Answer(error="no worker of this kind is left")


def _answer(future: Any) -> remote.Answer | None:
    """None where the job was lost with its worker."""
    try:
        return future.result(timeout=CONNECT_SECONDS) if future.done() else None
    except CancelledError, distributed.KilledWorker, TimeoutError:
        return None
    except Exception as error:  # whatever one model does, the rest go on
        return remote.Answer(error=describe(error))
    finally:
        future.cancel()


def run_on_cluster(
    address: str, left_for: Callable[[Machine], list[Entry]]
) -> Iterator[tuple[Entry, Machine, remote.Answer]]:
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, direct_to_workers=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {describe(error, 200)}") from None
    with client:
        yield from Cluster(client).run(left_for)
