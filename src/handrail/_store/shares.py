"""Sharing a pool's free places between the tenants that have work due."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Room(NamedTuple):
    """A worker's pool, as a claim needs to know it."""

    free: int
    spare: int  # further places, one for each tenant that has nothing in the pool
    working: Mapping[str, str]  # the tenant of each run or command in the pool, by id
    served: str  # the tenant that was served last


def deal(room: Room, tenants: Sequence[str], headroom: Mapping[str, int], taken: Counter[str]) -> Counter[str]:
    """Each place goes to the tenant that has the fewest, and equals take turns. `taken` is already dealt."""
    held = Counter(room.working.values()) + taken
    line = [(held[tenant], tenant <= room.served, tenant) for tenant in tenants]
    heapq.heapify(line)
    dealt: Counter[str] = Counter()
    given = taken.total()
    while line:
        places, had_turn, tenant = heapq.heappop(line)
        if given >= room.free + (0 if places else room.spare):
            break
        if tenant not in headroom or taken[tenant] + dealt[tenant] < headroom[tenant]:
            dealt[tenant] += 1
            given += 1
            heapq.heappush(line, (places + 1, had_turn, tenant))
    return dealt
