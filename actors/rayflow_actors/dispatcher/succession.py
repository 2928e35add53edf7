"""A dispatcher of an earlier crew stays for as long as it owns a worker or a scratch value, which would die with it.

Its successor counts those workers against the pools and nodes, and speaks for them to the shards.
"""

import asyncio
import logging
from contextlib import suppress

import ray

from rayflow.errors import Stale, Unavailable
from rayflow_actors import cluster, crews, wire
from rayflow_actors.messages import Retire

log = logging.getLogger(__name__)

_PATIENCE = 30


async def retire_predecessors(site: cluster.Site, heir: wire.Handler) -> None:
    """When this returns, `heir` has been told of each worker that is still alive."""
    names = await asyncio.to_thread(cluster.predecessors, site.crew)
    if await asyncio.to_thread(crews.current) != site.crew:  # Then some of those are its successors.
        raise Stale("Another crew took over while this dispatcher started.")
    await asyncio.gather(*(_retire(name, site, heir) for name in names))


async def _retire(name: str, site: cluster.Site, heir: wire.Handler) -> None:
    with suppress(ValueError):  # It has just left.
        actor = await asyncio.to_thread(ray.get_actor, name)
        try:
            async with asyncio.timeout(_PATIENCE):
                while not (address := await actor.address.remote()):
                    pass
                await (await wire.connect(address, site.secret, heir)).ask(Retire())
        except (TimeoutError, Unavailable, ray.exceptions.RayError) as error:
            log.info("The earlier dispatcher does not hand over, and is ended: %r", error)
            ray.kill(actor)
