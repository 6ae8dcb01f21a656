"""Each way in which a real Mosquitto can keep events from the daemon, or decisions from subscribers."""

import asyncio

import aiomqtt
import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, Mosquitto, pings, publish
from truckroll.errors import Refused


@pytest.fixture
def broker(program, tmp_path, stack):
    def start(extra="", acl=None):
        if acl:
            (tmp_path / "acl").write_text(acl)
            extra += f"acl_file {tmp_path / 'acl'}"
        return stack.enter_context(Mosquitto(program("mosquitto"), tmp_path, extra)).start()

    return start


async def notice(running, words):
    return (await eventually(lambda: [each for each in running.decisions if words in each.reason]))[0]


async def resolution(running, opened):
    await eventually(lambda: any(each.id == opened.id and each.status == "resolved" for each in running.decisions))


async def test_a_lost_session_is_told_and_a_kept_one_is_not(embedded, mosquitto, monkeypatch):
    for lost in (False, False, True):
        mosquitto.stop()
        if lost:
            (mosquitto.folder / "mosquitto.db").unlink()
        mosquitto.start()
        running = await embedded(mqtt={"url": mosquitto.url})
        if not lost:
            assert running.service.leader.mqtt.link.faults() == {}
            await running.stop()
    told = await notice(running, "it was lost, with any events")
    monkeypatch.setattr("truckroll.inputs.mqtt.link.LOSS_TOLD_SECONDS", 0)
    await resolution(running, told)


async def test_a_starved_subscription_is_told_until_an_event_comes(embedded, broker, monkeypatch):
    monkeypatch.setattr("truckroll.service.sources.mqtt.SILENT_STEPS", 0.005)
    options = {"mqtt": {"url": (starving := broker(acl="topic write truckroll/#")).url}, "time": Time()}
    running = await embedded(**options)
    await asyncio.to_thread(publish, starving.port, pings(START, 1))
    told = await notice(running, "ACL")
    await running.stop()
    monkeypatch.undo()
    running = await embedded(**options)
    assert [each.id for each in running.engine.open_decisions()] == [told.id]
    await running.post(pings(START, 1))
    await resolution(running, told)


async def test_two_daemons_with_one_client_id_both_say_so(embedded, mosquitto, tmp_path, monkeypatch):
    first, second = [
        await embedded(mqtt={"url": mosquitto.url}, state_dir=tmp_path / name, ready=False) for name in "ab"
    ]
    told, _ = [await notice(each, "client id 'truckroll'") for each in (first, second)]
    await second.stop()
    monkeypatch.setattr("truckroll.inputs.mqtt.link.RIVAL_SECONDS", 0)
    await resolution(first, told)


async def test_a_refused_decision_is_not_delivered(embedded, broker, truckroll, tmp_path):
    url = broker(acl="topic read truckroll/#\ntopic write truckroll/decisions/staffing").url
    running = await embedded(mqtt={"url": url})
    with pytest.raises(Refused, match="Not authorized"):
        await running.service.leader.mqtt.link.publish("truckroll/decisions/dispatch", b"{}")
    await running.service.leader.mqtt.link.publish("truckroll/decisions/staffing", b"{}")
    (tmp_path / "t.toml").write_text(f'[mqtt]\nurl = "{url}"')
    tried = await asyncio.to_thread(truckroll, "notify-test", "--config", tmp_path / "t.toml", "--receiver", "mqtt")
    assert (tried.returncode, "Not authorized" in tried.stdout) == (1, True)


async def test_the_brokers_qos_and_packet_size_are_kept_to(embedded, broker):
    limited = broker("max_qos 0\nmax_packet_size 2000\n")
    async with aiomqtt.Client("127.0.0.1", limited.port) as listener:
        await listener.subscribe("truckroll/decisions/#")
        running = await embedded(mqtt={"url": limited.url})
        assert b"only QoS 0" in (await anext(listener.messages)).payload
        with pytest.raises(Refused, match="the broker takes 2,000"):
            await running.service.leader.mqtt.link.publish("truckroll/decisions/dispatch", b" " * 2000)
        await running.service.leader.mqtt.link.publish("truckroll/decisions/dispatch", b" " * 1950)
        assert len((await anext(listener.messages)).payload) == 1950
    assert running.service.leader.mqtt.link.connections == 1


async def test_a_shortened_session_is_told(embedded):
    """Mosquitto cannot be set to shorten one."""

    async def serve(reader, writer):
        await reader.read(1000)
        writer.write(b"\x20\x08\0\0\x05\x11" + (7200).to_bytes(4))
        writer.write(b"\x90\x04" + (await reader.read(1000))[2:4] + b"\0\1")
        await reader.read(1000)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        running = await embedded(mqtt={"url": f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"})
        await notice(running, "only 0.0833 days")
        await running.stop()
