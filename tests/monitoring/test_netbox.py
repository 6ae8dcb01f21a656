import csv
import json
import os
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import pytest

from truckroll.inputs.tables.nodes import read_nodes

TOKEN = "nbt_key.secret"


class NetBox(BaseHTTPRequestHandler):
    """Serves `server.lists` three at a time, under /netbox, and names itself wrongly as it would behind a proxy.

    The token may not view a list that is None.
    """

    def do_GET(self):
        url = urlsplit(self.path)
        path, offset = url.path.removeprefix("/netbox/api/"), int(dict(parse_qsl(url.query)).get("offset", 0))
        status, body = (200, self.server.lists[path]) if path in self.server.lists else (404, [])
        status, body = (403, []) if body is None else (status, body)
        if "trace" not in path:
            following = f"http://127.0.0.1:{self.server.server_port}/wrong/?offset={offset + 3}"
            body = {"results": body[offset : offset + 3], "next": following if body[offset + 3 :] else None}
        self.send_response(status if self.headers["Authorization"] == f"Bearer {TOKEN}" else 403)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def run(truckroll, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), NetBox) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()

        def run(lists, *options, token=TOKEN):
            server.lists, url = lists, f"http://127.0.0.1:{server.server_port}/netbox/"
            done = truckroll("import", "netbox", "--url", url, *options, env=os.environ | {"NETBOX_TOKEN": token})
            done.rows = {row.pop("node"): row for row in csv.DictReader(done.stdout.splitlines())}
            if done.rows:
                (tmp_path / "nodes.csv").write_text(done.stdout)
                assert set(read_nodes(tmp_path / "nodes.csv").names) == set(done.rows)
            return done

        yield run
        server.shutdown()


@pytest.fixture
def sample(shared):
    return lambda name: json.loads((shared / f"data/monitoring/netbox/{name}.json").read_text())["results"]


def column(done, title):
    return {node: row[title] for node, row in done.rows.items() if row[title]}


def test_a_site_of_the_public_demo(run, sample):
    done = run({"dcim/devices/": sample("v4.7-devices"), "dcim/interfaces/": sample("v4.7-interfaces-excerpt")})
    assert list(done.rows) == ["dmi01-buffalo-rtr01", "dmi01-buffalo-sw01"]
    assert column(done, "parent") == {"dmi01-buffalo-sw01": "dmi01-buffalo-rtr01"}
    assert column(done, "circuits") == {"dmi01-buffalo-rtr01": "1002842917 QPMA5027"}
    assert column(done, "backup") == {}  # two cables between the same devices are one link
    assert "--top: dmi01-buffalo-rtr01\n" in done.stderr
    assert "role pdu: dmi01-buffalo-pdu01\n" in done.stderr


def test_an_old_netbox(run, sample):
    interfaces = sample("v2-interfaces-first-page") + sample("v2-interfaces-last-page")
    done = run({"dcim/devices/": sample("v2-devices"), "dcim/interfaces/": interfaces}, "--top", "TEST1-edge1")
    assert column(done, "parent")["test1-spine1"] == "test1-core1"
    assert column(done, "hosts")["test1-core1"] == "10.0.254.1"


def network():
    roles = {"oob": "oob-switch", "home": "ont", "dns": "server"}
    names = ["core", "a", "b", "c", "tower", "home", "oob", "dns", "new", "lost", "twin", "twin", None]
    devices = [
        {"id": i, "name": name, "status": {"value": "planned" if name == "new" else "active"}}
        | {"device_role": {"id": 1, "slug": roles.get(name, "router")}, "site": {"id": i, "slug": f"site-{i}"}}
        for i, name in enumerate(names)
    ]
    devices[4]["custom_fields"] = {"subscribers": 120}
    devices[11]["virtual_chassis"] = devices[12]["virtual_chassis"] = {"id": 1}
    interfaces = []

    def link(one, other, **keys):
        number = len(interfaces)
        for near, far, own, peer in ((one, other, number, number + 1), (other, one, number + 1, number)):
            ends = [{"id": peer, "device": {"id": far}}]
            interfaces.append({"id": own, "device": {"id": near}, "connected_endpoints": ends})
        interfaces[number] |= keys
        return interfaces[number:]

    def circuit(number):
        return [{"id": 1, "circuit": {"id": number, "cid": f"IC {number}"}}]

    link(0, 1, link_peers_type="dcim.frontport")
    for ends in ((0, 2), (1, 3), (2, 3), (4, 5), (0, 6), (6, 3), (0, 7), (0, 8), (1, 10), (2, 11)):
        link(*ends)
    for end in link(3, 4):
        end["wireless_link"] = {"id": 1}
    link(0, 9, mgmt_only=True)
    link(1, 9, enabled=False)
    for end in link(2, 9):
        end["connected_endpoints_reachable"] = False
    for end in link(3, 9):
        end["link_peers"] = circuit(2)
    statuses = enumerate(["active", "decommissioned"], 1)
    return {
        "dcim/devices/": devices,
        "dcim/interfaces/": interfaces,
        "dcim/interfaces/0/trace/": [[[{"id": 0}], {"id": 1}, [{"id": 5}]], [[{"id": 6}], {"id": 2}, circuit(1)]],
        "circuits/circuits/": [{"id": i, "cid": f"IC {i}", "status": {"value": status}} for i, status in statuses],
    }


def test_a_ring_with_all_that_should_be_left_out(run):
    done = run(network(), "--top", "core")
    assert column(done, "parent") == {
        "a": "core",
        "b": "core",
        "c": "a",
        "tower": "c",
        "home": "tower",
        "twin@site-10": "a",
        "twin@site-11": "b",
        "device-12": "twin@site-11",
    }
    assert [column(done, title) for title in ("backup", "circuits", "plant", "role", "subscribers")] == [
        {"c": "b"},
        {"a": "IC1"},
        {"tower": "wireless"},
        {"home": "cpe"},
        {"tower": "120"},
    ]
    assert "a top device: lost\n" in done.stderr
    assert "status planned: new\n" in done.stderr


class Records:
    """Builds lists in the shape of NetBox 4.7's. A device is a router at a site of its own, unless it is given."""

    def __init__(self, **roles):
        self.lists, self.ids, self.devices = defaultdict(list), count(1), {}
        for name, role in roles.items():
            self.device(name, role)

    def add(self, path, **fields):
        self.lists[path].append(record := {"id": next(self.ids), **fields})
        return record

    def device(self, name, role="router", **fields):
        if name not in self.devices:
            usual = {"status": {"value": "active"}, "role": {"id": 1, "slug": role}, "site": {"id": next(self.ids)}}
            self.devices[name] = self.add("dcim/devices/", name=name, **usual | fields)
        return {"id": self.devices[name]["id"]}

    def interface(self, name, **fields):
        return self.add("dcim/interfaces/", device=self.device(name), **fields)

    def circuit(self, cid, kind="ethernet", status="active", tenant=None):
        """Returns an end of it."""
        fields = {"type": {"id": 1, "slug": kind}, "status": {"value": status}, "tenant": tenant and {"id": tenant}}
        circuit = self.add("circuits/circuits/", cid=cid, **fields)
        return {"id": next(self.ids), "circuit": {"id": circuit["id"], "cid": cid}}

    def trace(self, near, circuits, last, cable="connected"):
        stops = [{"id": near["id"], "device": near["device"]}, *circuits, last]
        hops = [[[one], {"status": cable}, [other]] for one, other in pairwise(stops)]
        self.lists[f"dcim/interfaces/{near['id']}/trace/"] = hops
        near["link_peers"] = [stops[1]]
        near["link_peers_type"] = "circuits.circuittermination" if circuits else "dcim.interface"
        return hops

    def link(self, one, other, *circuits):
        """Returns the traces from both ends."""
        ends, traces = [self.interface(one), self.interface(other)], []
        for way in (1, -1):
            near, far = ends[::way]
            near["connected_endpoints"] = [{"id": far["id"], "device": far["device"]}]
            traces.append(self.trace(near, circuits[::way], near["connected_endpoints"][0]))
        return traces

    def out(self, name, circuit, network=None, cable="connected"):
        """To a provider's network, or else to a site."""
        near = self.interface(name, connected_endpoints_reachable=bool(network) and cable == "connected")
        self.trace(near, [circuit], {"id": network or 1}, cable)[-1][1] = []
        if network:
            near |= {"connected_endpoints": [{"id": network}], "connected_endpoints_type": "circuits.providernetwork"}


def test_every_circuit_of_a_chain_counts(run):
    net = Records()
    there, _ = net.link("core", "far", *map(net.circuit, "ABC"))
    onward, _ = net.link("far", "beyond", net.circuit("D"))
    there += onward  # as with a bridge between the two interfaces of `far`
    net.link("core", "cut-off", net.circuit("E"), net.circuit("F", status="decommissioned"), net.circuit("G"))
    done = run(net.lists, "--top", "core")
    assert column(done, "circuits") == {"far": "A B C", "beyond": "D"}
    assert "a top device: cut-off\n" in done.stderr


def test_sites_on_a_providers_network_hang_from_those_nearest_the_top(run):
    net = Records(north="core-router", south="core-router")
    net.link("north", "south")
    for name in ("north", "south"):
        net.out(name, net.circuit(f"T-{name}", "ip-transit"), network=1)
    for name in ("north", "south", "east", "west"):
        net.out(name, net.circuit(f"M-{name}"), network=2)
    net.out("later", net.circuit("M-later"), network=2, cable="planned")
    done = run(net.lists)
    assert column(done, "parent") == {"east": "north", "west": "north"}
    assert column(done, "backup") == {"south": "north", "east": "south", "west": "south"}
    circuits = {"north": "T-north", "south": "T-south", "east": "M-north M-east", "west": "M-north M-west"}
    assert column(done, "circuits") == circuits
    assert "a top device: later\n" in done.stderr


def test_virtual_circuits_say_who_reaches_whom(run):
    net = Records()
    net.link("core", "east")
    for name in ("core", "east", "lake", "gone"):
        net.out(name, net.circuit(f"E-{name}"), network=1)
    for names, status in ((("east", "lake"), "active"), (("core", "gone"), "decommissioned")):
        brief = {"cid": f"V-{names[1]}", "provider_network": {"id": 1}}
        brief["id"] = net.add("circuits/virtual-circuits/", status={"value": status}, **brief)["id"]
        for name in names:
            interface = {"id": 0, "device": net.device(name)}
            net.add("circuits/virtual-circuit-terminations/", virtual_circuit=brief, interface=interface)
    done = run(net.lists, "--top", "core")
    assert column(done, "parent") == {"east": "core", "lake": "east"}
    assert column(done, "circuits") == {"lake": "E-east V-lake E-lake"}

    done = run(net.lists | {"circuits/virtual-circuit-terminations/": None}, "--top", "core")
    assert column(done, "parent") == dict.fromkeys(["east", "gone", "lake"], "core")
    assert "may not view virtual circuit terminations" in done.stderr


def test_a_station_hangs_from_its_access_point(run):
    net = Records()
    statuses = {"sector": "active", "shared": "active", "old": "disabled"}
    lans = {name: net.add("wireless/wireless-lans/", status={"value": status}) for name, status in statuses.items()}
    net.device("ap-new", status={"value": "planned"})
    for name, lan, channel in [
        *[("ap-1", "sector", None), ("ap-new", "sector", None), ("farm", "sector", None)],
        *[("ap-1", "shared", 5180.0), ("ap-2", "shared", 5200.0), ("mill", "shared", 5200.0), ("barn", "shared", None)],
        *[("ap-1", "old", None), ("shed", "old", None)],
    ]:
        role = {"value": "ap" if name.startswith("ap") else "station"}
        net.interface(name, rf_role=role, wireless_lans=[{"id": lans[lan]["id"]}], rf_channel_frequency=channel)
    net.link("ap-1", "ap-2")
    done = run(net.lists, "--top", "ap-1")
    assert column(done, "parent") == {"ap-2": "ap-1", "farm": "ap-1", "mill": "ap-2"}
    assert column(done, "plant") == {"farm": "wireless", "mill": "wireless"}
    assert "access points to choose from: barn\n" in done.stderr


def test_a_virtual_chassis_is_one_node_at_each_site(run):
    net, chassis = Records(), {"id": 1}
    for number, site in enumerate([100, 100, 100, 200], 1):
        own = {"primary_ip": {"address": f"192.0.2.{number}/24"}, "custom_fields": {"subscribers": 10}}
        net.device(f"sw-{number}", site={"id": site}, virtual_chassis=chassis, vc_position=number, **own)
    chassis["master"] = net.device("sw-2")
    for ends in (("core", "sw-1"), ("core", "sw-3"), ("sw-3", "olt"), ("sw-1", "sw-2")):
        net.link(*ends)
    done = run(net.lists, "--top", "core")
    assert column(done, "parent") == {"sw-2": "core", "sw-4": "sw-2", "olt": "sw-2"}
    assert column(done, "backup") == {}
    assert column(done, "hosts") == {"sw-2": "192.0.2.2 192.0.2.1 192.0.2.3", "sw-4": "192.0.2.4"}
    assert column(done, "subscribers") == {"sw-2": "30", "sw-4": "10"}
    assert next(iter(run(net.lists, "--top", "sw-3").rows)) == "sw-2"


@pytest.mark.parametrize("has_transit", [True, False])
def test_a_customers_circuit_makes_no_top(run, has_transit):
    net = Records(core="core-router", switch="access-switch")
    net.link("core", "switch")
    net.link("switch", "pop")
    net.out("switch", net.circuit("unmarked"))
    net.out("pop", net.circuit("bank", tenant=7))
    net.out("core", net.circuit("shop", "customer-fibre"))
    net.out("core", net.circuit("next-year", "transit"), cable="planned")
    if has_transit:
        net.out("core", net.circuit("carrier"))
        net.out("pop", net.circuit("less-likely"))
    done = run(net.lists)
    assert column(done, "parent") == {"switch": "core", "pop": "switch"}
    assert column(done, "circuits") == ({"core": "carrier"} if has_transit else {})


def test_each_island_with_a_way_out_has_a_top(run):
    net = Records(core="core-router", switch="switch")
    net.out("core", net.circuit("A"))
    net.out("switch", net.circuit("B", "upstream"))
    net.out("village", net.circuit("C"), network=1)
    assert column(run(net.lists), "circuits") == {"core": "A", "switch": "B", "village": "C"}


def test_roles_can_be_kept_and_skipped(run):
    done = run(network(), "--top", "core", "--keep-role", "server", "--skip-role", "ont")
    assert done.rows.keys() & {"dns", "home"} == {"dns"}


@pytest.mark.parametrize(
    ("lists", "options", "token", "status", "message"),
    [
        (network(), [], "wrong", 1, "set NETBOX_TOKEN"),
        ({}, [], TOKEN, 1, "no NetBox API at this address"),
        (network(), ["--top", "twin"], TOKEN, 2, "did you mean 'twin@site-10' or 'twin@site-11'?"),
        (network() | {"dcim/devices/": [{"id": "one"}]}, [], TOKEN, 1, "not that of a NetBox API"),
    ],
)
def test_a_failure_prints_no_table(run, lists, options, token, status, message):
    done = run(lists, *options, token=token)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
