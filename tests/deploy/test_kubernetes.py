import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.deploy.support import DEPLOY, output, rewrite
from truckroll.service.setup import Setup
from truckroll.service.sources.mqtt import mqtt_settings
from truckroll.settings.daemon import load_settings

SECRETS = ["http-token", "mqtt-password", "store-password"]


@pytest.fixture
def render(program):
    return lambda name: list(yaml.safe_load_all(output(program("kustomize"), "build", DEPLOY / "kubernetes" / name)))


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def set_up_pods(objects, folder, monkeypatch):
    """Reads the settings and tables as each pod would, from its mounts, arguments and environment."""
    [statefulset] = of_kind(objects, "StatefulSet")
    pod = statefulset["spec"]["template"]["spec"]
    [container] = pod["containers"]
    config_maps = {each["metadata"]["name"]: each["data"] for each in of_kind(objects, "ConfigMap")}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    moved = {"/etc/": f"{folder}/"}
    for mount in container["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        files = config_maps[volume["configMap"]["name"]] if "configMap" in volume else {}
        files |= dict.fromkeys(SECRETS if "secret" in volume else [], "x" * 32)
        for name, text in files.items():
            path = Path(rewrite(mount["mountPath"], moved), name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(rewrite(text, moved))
    for source in container.get("envFrom", []):
        for name, value in config_maps[source["configMapRef"]["name"]].items():
            monkeypatch.setenv(name, rewrite(value, moved))
    for number in range(statefulset["spec"]["replicas"]):
        fields, config = {"metadata.name": f"{statefulset['metadata']['name']}-{number}"}, container["args"][-1]
        for variable in container.get("env", []):
            value = fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            monkeypatch.setenv(variable["name"], value)
            config = config.replace(f"$({variable['name']})", value)
        yield Setup.read(load_settings(Path(rewrite(config, moved))))


@pytest.mark.parametrize("name", ["base", "shards", "standby"])
def test_the_objects_fit_the_schemas_and_each_other(render, name, tmp_path, monkeypatch):
    objects = render(name)
    [monitor], [statefulset] = (of_kind(objects, kind) for kind in ("ServiceMonitor", "StatefulSet"))
    scraped = monitor["spec"]["selector"]["matchLabels"].items()
    [service] = [each for each in of_kind(objects, "Service") if scraped <= each["metadata"].get("labels", {}).items()]
    for each in objects:
        if each is not monitor:  # its schema comes with the Prometheus Operator
            kubernetes_validate.validate(each, "1.33", strict=True)
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "truckroll"
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    template = statefulset["spec"]["template"]
    [container] = template["spec"]["containers"]
    assert statefulset["spec"]["serviceName"] == service["metadata"]["name"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    release = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"].endswith(f":{release}")
    addresses = {setup.settings.http.address for setup in set_up_pods(objects, tmp_path, monkeypatch)}
    assert addresses == {("0.0.0.0", container["ports"][0]["containerPort"])}


def test_the_shards_know_each_other_and_share_no_node_topic_or_session(render, tmp_path, monkeypatch):
    setups = list(set_up_pods(render("shards"), tmp_path, monkeypatch))
    assert {setup.settings.shards.members for setup in setups} == {tuple(each.settings.shards.name for each in setups)}
    north, south = setups
    assert set(north.topology.names).isdisjoint(south.topology.names)
    first, second = (mqtt_settings(setup.settings) for setup in setups)
    assert set(first.topics).isdisjoint(second.topics)
    assert first.client_id != second.client_id


def test_the_replicas_share_a_store_and_a_session_and_only_the_ready_one_is_served(render, tmp_path, monkeypatch):
    objects = render("standby")
    first, second = (setup.settings for setup in set_up_pods(objects, tmp_path, monkeypatch))
    assert first == second
    assert first.store.url.get_secret_value().startswith("postgresql://")
    assert first.store.password.get_secret_value() == "x" * 32
    [statefulset] = (each["spec"] for each in of_kind(objects, "StatefulSet"))
    # With any other choice, Kubernetes would wait for the standby to get ready.
    assert (statefulset["podManagementPolicy"], statefulset["updateStrategy"]["type"]) == ("Parallel", "OnDelete")
    assert "volumeClaimTemplates" not in statefulset
    [leader] = (each["spec"] for each in of_kind(objects, "Service") if each["metadata"]["name"] == "truckroll-leader")
    assert leader["selector"].items() <= statefulset["template"]["metadata"]["labels"].items()
    assert "publishNotReadyAddresses" not in leader
