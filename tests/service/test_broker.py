import asyncio
import ssl
import subprocess

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, TOPIC, Mosquitto, lines, pings, publish
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES


async def send(*arguments, **options):
    await asyncio.to_thread(publish, *arguments, **options)


async def test_a_broker_that_is_away_restarts_and_loses_the_session(embedded, mosquitto):
    mosquitto.stop()
    running = await embedded(mqtt={"url": mosquitto.url}, clock="events", ready=False)
    link = running.service.leader.mqtt.link
    for number, lose_session in enumerate([False, False, True]):
        await eventually(lambda: link.error)
        assert (await running.request("/readyz")).status == 503
        assert (await running.request("/healthz")).status == 200
        if lose_session:
            (mosquitto.folder / "mosquitto.db").unlink()
        mosquitto.start()
        await running.service.wait_ready()
        assert (await running.request("/readyz")).status == 200
        await send(mosquitto.port, pings(START + 60 * number, 1))
        await eventually(lambda: running.engine.accepted["ping"] == 8 * (number + 1))  # noqa: B023
        mosquitto.stop()


async def test_a_broker_that_stays_away_raises_a_notice_and_stops_the_ticks(embedded, mosquitto, brisk, monkeypatch):
    monkeypatch.setattr("truckroll.service.sources.mqtt.AWAY_SECONDS", 0.5)
    time = Time()
    running = await embedded(mqtt={"url": mosquitto.url}, time=time)
    await running.post(pings(START, 1))
    mosquitto.stop()
    await eventually(lambda: running.service.leader.mqtt.link.error)
    time.now += 3600
    [notice] = await eventually(lambda: running.decisions)
    assert f"{mosquitto.port} cannot be used" in notice.reason
    assert running.engine.now < START + 120
    mosquitto.start()
    await eventually(lambda: any(each.id == notice.id and each.status == "resolved" for each in running.decisions))
    await eventually(lambda: running.engine.now > START + 3500)


async def test_retained_and_redelivered_events_count_as_stated(embedded, mosquitto):
    call = {"type": "call", "node": "harbour"}
    await send(mosquitto.port, [call], f"{TOPIC}/bare", retain=True)
    await send(mosquitto.port, [call | {"id": "c1"}], f"{TOPIC}/named", retain=True)
    for start in range(2):
        running = await embedded(mqtt={"url": mosquitto.url})
        await send(mosquitto.port, [call, call, call | {"id": "c1"}, {"type": "power", "node": "north", "mains": True}])
        await eventually(lambda: running.engine.accepted["power"] == start + 1)  # noqa: B023
        assert running.engine.accepted["call"] == 1 + 2 * (start + 1)
        assert await running.metric("truckroll_events_rejected_total", reason="retained") == 1
        await running.stop()


async def test_only_committed_messages_are_acknowledged(embedded, mosquitto, monkeypatch):
    """Events with neither id nor time count at each delivery, so they show just what the broker sends again."""
    call = {"type": "call", "node": "harbour"}
    running = await embedded(mqtt={"url": mosquitto.url})
    await send(mosquitto.port, [call] * 3)
    await eventually(lambda: running.engine.accepted["call"] == 3)
    monkeypatch.setattr(running.service.store.db, "can_write", lambda: False)
    running.service.store.db.execute("PRAGMA query_only = ON")
    await send(mosquitto.port, [b"{broken", call, call])
    await eventually(lambda: running.service.leader.intake.refusals.counts["malformed"])
    await running.stop()

    running = await embedded(mqtt={"url": mosquitto.url})
    await send(mosquitto.port, [{"type": "power", "node": "north", "mains": True}])
    await eventually(lambda: running.engine.accepted["power"])
    assert running.engine.accepted["call"] == 5


async def test_topics_are_chosen_and_an_oversized_message_costs_no_other(embedded, mosquitto):
    running = await embedded(mqtt={"url": mosquitto.url, "topics": ["isp/north/#"]}, clock="events")
    await send(mosquitto.port, pings(START, 1))
    await send(mosquitto.port, [b" " * (2 * MAX_MESSAGE_BYTES), lines(pings(START + 60, 500))], "isp/north/pings")
    await eventually(lambda: running.engine.accepted["ping"])
    assert running.engine.accepted["ping"] == 4000
    assert await running.metric("truckroll_events_rejected_total", reason="too_large") == 1


async def test_a_broker_without_mqtt_5(embedded, tmp_path):
    host = await embedded(state_dir=tmp_path / "other", mqtt={"topics": ["unused"]})
    running = await embedded(mqtt={"url": f"mqtt://{host.service.broker_address}"}, clock="events")
    await send(host.service.broker_address.port, pings(START, 2))
    await eventually(lambda: running.engine.accepted["ping"] == 16)


@pytest.fixture(scope="module")
def certificates(program, tmp_path_factory):
    """Self-signed, so each is its own authority."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("broker", "client"):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = [program("openssl"), "req", "-x509", *key, *subject, "-out", f"{name}.pem"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


async def test_tls_with_a_client_certificate_and_a_password(
    embedded, program, certificates, tmp_path, stack, free_port
):
    passwords, port = tmp_path / "passwords", free_port()
    create = [program("mosquitto_passwd"), "-c", "-b", passwords, "noc", "p@ss"]
    await asyncio.to_thread(subprocess.run, create, check=True)
    extra = f"""allow_anonymous false
password_file {passwords}
listener {port} 127.0.0.1
certfile {certificates}/broker.pem
keyfile {certificates}/broker.key
cafile {certificates}/client.pem
require_certificate true"""
    broker = stack.enter_context(Mosquitto(program("mosquitto"), tmp_path, extra)).start()
    good = {
        "url": f"mqtts://noc:p%40ss@127.0.0.1:{port}",
        "ca_file": certificates / "broker.pem",
        "cert_file": certificates / "client.pem",
        "key_file": certificates / "client.key",
    }
    for fault, cause in [
        ({"ca_file": None}, "certificate verify failed"),
        ({"url": f"mqtts://noc:p%40ss@localhost:{port}"}, "Hostname mismatch"),
        ({"password": "wrong"}, "Not authorized"),
        ({"cert_file": None, "key_file": None}, "closed the connection"),
    ]:
        running = await embedded(mqtt=good | fault, ready=False)
        await eventually(lambda: cause in running.service.leader.mqtt.link.error)  # noqa: B023
        await running.stop()
    running = await embedded(mqtt=good, clock="events")
    await send(broker.port, [lines(pings(START, 500)), *pings(START + 30_000, 10)], login=("noc", "p@ss"))
    await eventually(lambda: running.engine.accepted["ping"] == 4080)


async def test_https(embedded, certificates):
    files = {"cert_file": certificates / "broker.pem", "key_file": certificates / "broker.key"}
    running = await embedded(http={"listen": "127.0.0.1:0", **files})
    trusting = ssl.create_default_context(cafile=files["cert_file"])
    assert running.service.http_url.startswith("https://")
    assert (await running.request("/readyz", context=trusting)).status == 200


async def test_an_authority_that_python_313_refuses_is_explained(
    embedded, program, tmp_path, stack, free_port, monkeypatch
):
    """The authority has no key usage, as when it is made by the recipe in Mosquitto's manual."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    authority = f"{new} -subj /CN=authority -keyout ca.key -out ca.pem"
    server = f"{new} -subj /CN=broker -keyout s.key -out s.pem -CA ca.pem -CAkey ca.key"
    server += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    remedy = "-addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign"
    lenient = ssl.create_default_context

    def strict(*arguments, **options):
        context = lenient(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    for mended in (False, True):
        (folder := tmp_path / str(mended)).mkdir()
        for command in (f"{authority} {remedy * mended}", server):
            await asyncio.to_thread(subprocess.run, [program("openssl"), *command.split()], cwd=folder, check=True)
        extra = f"listener {(port := free_port())} 127.0.0.1\ncertfile {folder}/s.pem\nkeyfile {folder}/s.key"
        stack.enter_context(Mosquitto(program("mosquitto"), folder, extra)).start()
        running = await embedded(mqtt={"url": f"mqtts://127.0.0.1:{port}", "ca_file": folder / "ca.pem"}, ready=mended)
        await eventually(lambda: mended or remedy in running.service.leader.mqtt.link.error)  # noqa: B023
        await running.stop()
