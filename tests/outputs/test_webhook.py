import base64
import hmac
import ssl
import subprocess

import pytest
from standardwebhooks.webhooks import Webhook
from structlog.testing import capture_logs

from tests.outputs.support import Hook, dispatch, until
from truckroll.errors import BadSetup
from truckroll.outputs.channels import open_channels
from truckroll.settings.receivers import ReceiverSettings
from truckroll.topology import Node, Topology

OLD_KEY, NEW_KEY = bytes(range(32)), bytes(range(1, 26))
OLD, NEW = (f"whsec_{base64.b64encode(key).decode()}" for key in (OLD_KEY, NEW_KEY))
URL = "http://127.0.0.1:9/s3cret"


async def deliver(start, hook, **receiver):
    daemon = start(webhooks=[{"url": hook.url} | receiver])
    daemon.commit(dispatch('Straße "7" <b>'))
    await daemon.settle()
    return hook.taken[0]


async def test_each_secret_signs_the_body(listen, start):
    post = await deliver(start, await listen(), secret=f"{OLD}\n{NEW.rstrip('=')}\n")
    signed = f"{post.headers['webhook-id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
    by_hand = [f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in (OLD_KEY, NEW_KEY)]
    assert post.headers["webhook-signature"].split() == by_hand
    decision = Webhook(NEW).verify(post.body, post.headers)
    assert (decision["kind"], decision["node"]) == ("dispatch", 'Straße "7" <b>')
    assert decision["time"] == "2026-03-16T10:00:00Z"


async def test_a_token_is_sent_as_a_bearer(listen, start):
    assert (await deliver(start, await listen(), token="abc\n")).headers["Authorization"] == "Bearer abc"


async def test_a_password_in_the_url_is_sent_as_basic(listen, start):
    hook = await listen()
    post = await deliver(start, hook, url=hook.url.replace("//", "//noc:p%40ss@"))
    assert post.headers["Authorization"] == f"Basic {base64.b64encode(b'noc:p@ss').decode()}"


async def test_a_proxy_is_used(listen, start):
    proxy, hook = await listen(), await listen()
    post = await deliver(start, proxy, url=hook.url, proxy=proxy.url)
    assert (post.headers["Host"], hook.attempts) == (hook.url.split("/")[2], [])


async def test_a_certificate_must_be_trusted(listen, start, program, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=hook -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)  # noqa: ASYNC221  # nothing else is running yet
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hook = await listen(Hook, tls=tls)
    daemon = start(webhooks=[{"url": hook.url}])
    daemon.commit(dispatch("a"))
    assert "certificate is not trusted" in await until(lambda: daemon.health().error)
    daemon.reload(webhooks=[{"url": hook.url, "ca_file": certificate}])
    await daemon.settle()
    assert hook.story == [("d-a", "open")]


async def test_failures_name_their_cause_and_no_secret(listen, start, free_port, tmp_path):
    lost, slow, plain = await listen(), await listen(), await listen()
    lost.status = 404
    slow.gate.clear()
    receivers = [
        {"url": lost.url, "secret": OLD},
        {"url": slow.url, "timeout_seconds": 0.05, "token": "s3cret"},
        {"url": plain.url.replace("http", "https")},
        {"url": f"http://noc:s3cret@127.0.0.1:{free_port()}/s3cret"},
    ]
    with capture_logs() as logs:
        daemon = start(webhooks=receivers)
        daemon.commit(dispatch("a"))
        await until(lambda: all(health.error for health in daemon.outbox.health()))
    causes = ["404 Not Found", "no answer within 0.05 s", "the TLS handshake failed", "connection refused"]
    assert [health.error for health in daemon.outbox.health()] == causes
    shown = repr([logs, daemon.outbox.health(), ReceiverSettings(webhooks=receivers), list(daemon.db._db.iterdump())])
    assert not [secret for secret in ("s3cret", "127.0.0.1", OLD) if secret in shown]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"webhooks": [{"url": "ftp://s3cret/"}]}, "webhook-1: `url` is not of the form"),
        ({"slack": [{"url": "127.0.0.1/s3cret"}]}, "slack-1: `url` is not of the form"),
        ({"webhooks": [{"url": "http://127.0.0.1:s3cret/"}]}, "`url` is not of the form"),
        ({"webhooks": [{"url": URL, "secret": "s3cret"}]}, "`secret` must be whsec_"),
        ({"webhooks": [{"url": URL, "secret": ""}]}, "`secret` must be whsec_"),
        ({"webhooks": [{"url": URL, "token": "s3cret\nX: y"}]}, "one line"),
        ({"webhooks": [{"url": "http://a:s3cret@127.0.0.1/", "token": "s3cret"}]}, "not both"),
        ({"webhooks": [{"url": URL, "ca_file": "missing.pem"}]}, "missing.pem"),
        ({"webhooks": [{"url": URL, "regions": ["hub"]}]}, "'hub' is not a region"),
        ({"webhooks": [{"url": URL, "regions": ["nroth"]}]}, "'nroth' is not a region"),
        ({"webhooks": [{"url": URL}, {"url": URL}]}, "webhook-1 and webhook-2 have the same URL"),
        ({"webhooks": [{"url": URL, "name": "x"}], "slack": [{"url": URL, "name": "x"}]}, "have the name 'x'"),
        ({"alertmanagers": [{"url": URL, "labels": {"my team": "x"}}]}, "'my team' cannot be a label"),
    ],
)
def test_bad_settings_name_the_receiver_and_no_secret(settings, cause):
    with pytest.raises((BadSetup, ValueError), match=cause) as error:
        open_channels(ReceiverSettings(**settings), Topology([Node("north"), Node("hub", "north")]))
    assert "s3cret" not in str(error.value)
