"""Pings the node table's hosts with fping, a round at a time."""

import asyncio
import shutil
import time

from truckroll.errors import BadSetup, Failure
from truckroll.inputs.common.directory import Directory, host_key
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.ping import fping
from truckroll.inputs.ping.matching import PingMatcher, PingResult
from truckroll.settings.sources import PingSettings
from truckroll.topology import Topology

_SHARE_OF_ROUND = 0.8
_SILENT_HOST, _UNKNOWN_HOST = 1, 2  # exit statuses of fping


class Prober:
    """Raises BadSetup if there is no fping or nothing to ping, or if a round would not fit its period."""

    def __init__(self, topology: Topology, settings: PingSettings, name: str) -> None:
        self._name = name
        listed = (host for node in topology.nodes for host in node.hosts)
        names = dict.fromkeys(map(host_key, (*listed, *settings.internet)))
        self.hosts = [name for name in names if "/" not in name]  # olt-1/0/3 is a port, and has no address
        self._matcher = PingMatcher(Directory(topology), settings)
        if not self.hosts:
            raise BadSetup("there is nothing to ping: fill the node table's `hosts` column")
        if (program := shutil.which("fping")) is None:
            raise BadSetup("fping is not installed; on Debian and Ubuntu: apt install fping")
        turn = 1000 * settings.every_seconds * _SHARE_OF_ROUND / settings.count  # ms for one packet to each host
        if turn < max(len(self.hosts), 10):  # the least that fping allows a user who is not root
            raise BadSetup(
                f"{settings.count} pings to each of {len(self.hosts):,} hosts do not fit in"
                f" {settings.every_seconds:g} s at 1,000 a second;"
                " lower ping.count, raise ping.every_seconds, or split the table between probers"
            )
        gap, period = min(10, turn // len(self.hosts)), min(1000, turn)
        self._command = [program, "-q", f"-C{settings.count}", f"-i{gap:.0f}", f"-p{period:.0f}", f"-t{period:.0f}"]

    async def round(self) -> Parsed:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*self._command, stdin=pipe, stdout=pipe, stderr=pipe)
        try:
            # On standard input, a host cannot be taken for an option.
            _, output = await process.communicate("".join(f"{host}\n" for host in self.hosts).encode())
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        results = fping.read(output.splitlines())
        measured = [result for result in results if isinstance(result, PingResult) and result.sent]
        if process.returncode != _UNKNOWN_HOST and not (process.returncode in (0, _SILENT_HOST) and measured):
            raise Failure(f"fping failed: {output.decode(errors='replace').strip()[-300:] or process.returncode}")
        finished = round(time.time(), 3)
        for result in measured:
            result.time, result.prober = finished, self._name
        parsed = self._matcher.match(measured, "fping's line")
        answered = {result.host for result in measured}
        parsed.problems += [  # when it is quiet, fping leaves them out
            Problem("unmeasured", "fping", f"{shown(host)} does not resolve, so it is not pinged; that is not loss")
            for host in self.hosts
            if host not in answered
        ]
        return parsed
