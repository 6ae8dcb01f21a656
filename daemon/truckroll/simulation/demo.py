"""The real daemon with its embedded broker, fed over MQTT by the scripted ISP."""

import asyncio
import os
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import argon2
import msgspec
from rich.console import Console

from truckroll.clock import Clock
from truckroll.decisions import Dispatch
from truckroll.errors import Failure
from truckroll.inputs.mqtt.client import Client, Login
from truckroll.inputs.mqtt.wire import V311
from truckroll.service.daemon import Service
from truckroll.settings.daemon import BrokerSettings, HttpSettings, Settings
from truckroll.simulation import live, script
from truckroll.simulation.crews import FieldTeam
from truckroll.simulation.narrator import Narrator
from truckroll.simulation.recording import Publication

_ANY_PORT = "127.0.0.1:0"
_USERS = {"ana": "operator", "ben": "operator", "vic": "viewer"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Shuts down cleanly when the pipe's reader has gone. Rich would exit inside whichever task was printing."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        signal.raise_signal(signal.SIGTERM)


class Demo:
    """The daemon's clock moves only as the simulation does, so a slow machine makes the same decisions, later."""

    def __init__(self, folder: Path, speed: float, http: HttpSettings | None, sign_in: bool) -> None:
        self._folder, self._speed, self._http = folder, speed, http
        self._password = secrets.token_hex(8) if sign_in else None  # of every user, and the token too
        self._network = script.demo_network()
        self._first = datetime.now(UTC).replace(hour=script.FIRST_HOUR, minute=0, second=0, microsecond=0)
        self._now = self._first.timestamp()
        self._console = _Console(highlight=False, markup=False, soft_wrap=True)

    async def run(self, seconds: float | None) -> None:
        """Runs until SIGINT or SIGTERM, or for `seconds` after the daemon is ready."""
        loop, main = asyncio.get_running_loop(), asyncio.current_task()
        assert main is not None

        def stop() -> None:
            if not main.cancelling():
                main.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, stop)
        self._console.print("Starting the daemon.", style="dim")
        with suppress(asyncio.CancelledError):
            async with AsyncExitStack() as stack:
                service = await self._start(stack)
                await service.wait_ready()
                self._introduce(service)
                client = await stack.enter_async_context(live.connected_to(Login(*service.broker_address), [V311]))
                if seconds is not None:
                    loop.call_later(seconds, stop)
                playing, watching = map(asyncio.create_task, (self._play(service, client), service.run_forever()))
                for task in (playing, watching):
                    stack.callback(task.cancel)
                await next(asyncio.as_completed((playing, watching)))

    async def _start(self, stack: AsyncExitStack) -> Service:
        """Starts the daemon on the usual ports, or on free ones if those are taken."""
        (nodes := self._folder / "nodes.csv").write_text(self._network.node_table())
        rows = "".join(f"{account},{node}\n" for account, node in script.demo_accounts(self._network))
        (accounts := self._folder / "subscribers.csv").write_text(f"account,node\n{rows}")
        common = {"nodes": nodes, "state_dir": self._folder / "state", "calls": {"subscribers": accounts}}
        common |= {"staffing": {"agents": script.AGENTS}, "crews": script.CREWS}
        if self._password:
            hashed = argon2.PasswordHasher().hash(self._password)
            common["users"] = [{"name": name, "role": role, "password_hash": hashed} for name, role in _USERS.items()]
        clock = Clock(wall=lambda: self._now, steady=lambda: self._now)

        async def start(http: HttpSettings, broker: BrokerSettings) -> Service:
            guarded = {"listen": http.listen, "token": self._password}
            settings = Settings.model_validate({**common, "http": guarded, "broker": broker})
            return await stack.enter_async_context(Service(settings, clock, self._tell_progress))

        any_broker = BrokerSettings(listen=_ANY_PORT)
        for broker in () if self._http else (BrokerSettings(), any_broker):
            with suppress(Failure):
                return await start(HttpSettings(), broker)
        return await start(self._http or HttpSettings(listen=_ANY_PORT), any_broker)

    def _tell_progress(self, kernels: int) -> None:
        if kernels == 1:
            self._console.print("Compiling the model, which only the first start needs to do.", style="dim")
        elif kernels % 10 == 0:
            self._console.print(f"  {kernels} kernels so far", style="dim")

    def _introduce(self, service: Service) -> None:
        topology = self._network.topology
        account = next(account for account, node in script.demo_accounts(self._network) if node == "elm-road")
        self._console.print(f"\nConsole: {service.http_url}", style="bold")
        if self._password:
            users = ", ".join(f"{name} ({role})" for name, role in _USERS.items())
            self._console.print(f"Sign in: {users}, with the password {self._password}", style="bold")
        self._console.print(
            f"Broker:  mqtt://{service.broker_address}, topics truckroll/#\n\n"
            f"A simulated ISP with {len(topology)} nodes, {topology.subscribers.sum():,.0f} subscribers and "
            f"{script.AGENTS} agents on the phones, at {self._speed:g} times real time. Ctrl-C stops it.\n"
            "Three crews work from 07:00 to 19:00, and one is on call. They do what the daemon says.\n"
            "Log and Reports show who did what. With --sign-in, people act under their own names.\n"
            f"Search for the account {account} to answer as the call centre would.\n"
            "The `network` lines tell what really happens. The daemon sees only what monitors and callers report.\n"
        )

    async def _play(self, service: Service, client: Client) -> None:
        team, clock = FieldTeam(script.CREWS), asyncio.get_running_loop().time
        narrator = Narrator(self._console, team)
        service.observers += narrator.tell_decisions, team.receive
        sent = 0
        for simulation, recording, minute in script.demo_minutes(self._network, self._first.replace(hour=0)):
            began = clock()
            jobs = (each for each in service.engine.open_decisions() if isinstance(each, Dispatch))
            reports = [*script.noc_actions(recording, minute, jobs), *team.work(simulation, recording, minute)]
            messages = [Publication(0, "crews", msgspec.json.encode(report).decode() + "\n") for report in reports]
            messages += recording.messages(minute)
            self._now = recording.time(minute, 59).timestamp()
            for message in messages:
                await live.publish(client, message)
                sent += message.payload.count("\n")
            # The clock must not move on before the engine has this minute's events.
            while service.engine.accepted.total() + service.engine.rejected.total() < sent:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            narrator.tell_minute(recording, minute)
            await asyncio.sleep(began + 60 / self._speed - clock())
