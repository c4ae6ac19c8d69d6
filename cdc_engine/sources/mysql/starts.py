"""Where to begin, and whether the log still goes on from a stored point.

Servers accept several wrong starting points without a word, so nothing is left to them.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from cdc_engine.errors import ConfigurationError, DecodeError, PositionLost
from cdc_engine.sources.mysql.binlog import FIRST_EVENT
from cdc_engine.sources.mysql.decoder import GAP, Group
from cdc_engine.sources.mysql.failures import START_OVER
from cdc_engine.sources.mysql.gtids import DomainPositions, Gtids, GtidSet, parse_gtids
from cdc_engine.sources.mysql.positions import Place, Point
from cdc_engine.sources.mysql.protocol import MALFORMED
from cdc_engine.sources.mysql.server import Server


class Within(str):
    """A file and offset that may lie inside a transaction, which is then read from its start."""


def now(server: Server) -> Point:
    """The end of the log. Queries that start later see everything before it."""
    head = server.visible_head()
    if server.mariadb:
        return server.point_at(head, server.mariadb_gtids_at(head))
    if not server.has_gtids:
        return server.point_at(head, None)
    gtids = server.gtid_set("gtid_executed")
    for group in server.history(head, server.head()):
        gtids -= GtidSet({}).plus(group.origin, group.number)
    return server.point_at(head, gtids)


def given(server: Server, start_at: Any) -> Point:
    if isinstance(start_at, datetime):
        return _at_time(server, start_at)
    text = start_at.strip() if isinstance(start_at, str) else ""
    if match := re.fullmatch(r"([^:]+\.\d+):(\d+)", text):
        return _at_place(server, Place.of(match[1], int(match[2])), isinstance(start_at, Within))
    gtids = None
    with suppress(ValueError):
        gtids = parse_gtids(text, server.mariadb) if text else None
    if gtids is None:
        example = "0-1-42" if server.mariadb else "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-42"
        raise ConfigurationError(
            f"start_at={start_at!r} is no position on this server. Pass a GTID set such as "
            f'"{example}", a file and offset such as "binlog.000007:157", or an aware datetime.'
        )
    if not server.has_gtids:
        raise ConfigurationError(
            "start_at is a GTID set, but the server has gtid_mode off. Pass a file and offset."
        )
    return server.point_at(server.head(), gtids, exact=False)


def _at_place(server: Server, place: Place, within: bool) -> Point:
    ends = {end.file: end for end in server.files()}
    if place.file not in ends:
        raise PositionLost(
            f"start_at names {place.file}, but the server has {min(ends)} to {max(ends)}."
        )
    point = _last_point(
        server,
        ends[place.file],
        lambda group: group.outcome == GAP or group.end <= place.pos,
        place,
    )
    may_rewind = within and place <= ends[place.file]
    if point.place != place and place.pos != FIRST_EVENT and not may_rewind:
        raise ConfigurationError(
            f'start_at="{place}" is not between two transactions. The last such place before it '
            f'is "{point.place}".'
        )
    return point


def _at_time(server: Server, moment: datetime) -> Point:
    if moment.utcoffset() is None:
        raise ConfigurationError("start_at needs a time zone, as in datetime(..., tzinfo=UTC).")
    micros = round(moment.timestamp() * 1e6)
    if server.mariadb:  # It logs whole seconds, and too early is better than too late.
        micros -= micros % 1_000_000
    ends = server.files()
    # A file's own time is in whole seconds too, so one that began in that second may be too new.
    end = next((end for end in ends[::-1] if (server.stamp_of(end) + 1) * 1e6 <= micros), ends[0])
    if end == ends[0] and server.stamp_of(end) * 1e6 > micros:
        raise PositionLost(f"start_at is {moment}, which is before the oldest binary log began.")
    return _last_point(server, end, lambda group: group.committed_us < micros, ends[-1])


def _last_point(server: Server, file: Place, passes: Callable[[Group], bool], end: Place) -> Point:
    """Reads from the start of a file, for as long as the groups pass and up to `end`."""
    start = file._replace(pos=FIRST_EVENT)
    point = server.point_at(start, None)
    purged = GtidSet({}) if server.mariadb else server.gtid_set("gtid_purged")
    with closing(server.history(start, max(end, file))) as groups:
        for group in groups:
            is_header = point.gtids is None and bool(group.earlier_gtids)
            if not passes(group) or (Place.of(group.file, group.end) > end and not is_header):
                if group.outcome != GAP:
                    break
                continue
            point = advanced(point, group, purged if server.has_gtids else None)
    return point


def advanced(point: Point, group: Group, purged: GtidSet | None) -> Point:
    """The exact point behind a group. With `purged`, GTIDs are taken up at a file's start."""
    gtids = point.gtids
    if group.outcome != GAP:
        gtids = gtids.plus(group.origin, group.number) if gtids and group.origin else None
    elif gtids is None and group.earlier_gtids and purged is not None:
        gtids = _listed_in(group, point.mariadb, purged)
    return Point(point.server, Place.of(group.file, group.end), gtids, group.stamp)


def _listed_in(gap: Group, mariadb: bool, purged: GtidSet) -> Gtids:
    listed = gap.earlier_gtids
    try:
        return DomainPositions.decode(listed) if mariadb else GtidSet.decode(listed) | purged
    except MALFORMED:
        raise DecodeError(
            f"The GTIDs at the start of {gap.file} are malformed. Start in a later file, or "
            f"{START_OVER}."
        ) from None


def verified(server: Server, point: Point) -> Place | Gtids:
    """What to ask the server for, or `PositionLost`."""
    if point.mariadb != server.mariadb:
        raise PositionLost(f"The position is from another kind of server than {server.address}.")
    same_server = point.server == server.identity
    place, ends = point.place, server.files()
    end = next((end for end in ends if end.file == place.file), None) if same_server else None
    if same_server and (place > ends[-1] or (end and not _is_same_file(server, point, end))):
        raise PositionLost(
            f"The binary log no longer holds {place}: it was reset, restored or cut short by a "
            f"crash, or {server.address} is another server now."
        )
    if point.gtids is not None and server.has_gtids and not (point.mariadb and end and point.exact):
        _verify_gtids(server, point.gtids, same_server)
        return place if end and point.exact else point.gtids
    if end and point.exact:
        return place
    if same_server and not end:
        raise PositionLost(f"{place.file} was purged. The oldest binary log is {ends[0].file}.")
    raise PositionLost(
        f"The position is from {point.server}, and {server.address} is {server.identity}. Only "
        "with GTIDs can reading go on at another server."
    )


def _is_same_file(server: Server, point: Point, end: Place) -> bool:
    return point.place <= end and server.stamp_of(end) == point.stamp


def _verify_gtids(server: Server, gtids: Gtids, same_server: bool) -> None:
    if not same_server and not str(gtids):
        raise PositionLost(f"{server.address} is another server than the position is from.")
    if isinstance(gtids, GtidSet):
        missing = str(gtids - server.gtid_set("gtid_executed"))
        # What was read may still be on its way to being visible, and so not count as executed.
        if missing:
            server.visible_head()
            missing = str(gtids - server.gtid_set("gtid_executed"))
        if not missing and (purged := str(server.gtid_set("gtid_purged") - gtids)):
            raise PositionLost(f"The server purged transactions that were not read yet: {purged}.")
    else:
        state = server.control.value("SELECT @@GLOBAL.gtid_binlog_state").split(",")
        logged = dict(gtid.rsplit("-", 1) for gtid in state if gtid)
        absent = [(o, n) for o, n in gtids.last.values() if n > int(logged.get(o, -1))]
        missing = ",".join(f"{origin}-{number}" for origin, number in absent)
    if missing:
        raise PositionLost(
            f"{server.address} lacks transactions that the position includes: {missing}. It is "
            "another server, or a failover or a restore lost them."
        )
