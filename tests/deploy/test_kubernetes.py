from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from tests.deploy.support import DEPLOY, output, rewrite
from truckroll.service.setup import Setup
from truckroll.settings import load_settings


@pytest.fixture
def render(program):
    return lambda name: list(yaml.safe_load_all(output(program("kustomize"), "build", DEPLOY / "kubernetes" / name)))


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def set_up_pod(objects, statefulset, folder, monkeypatch):
    """Reads the settings and tables as the pod would, from its mounts, arguments and environment."""
    pod = statefulset["spec"]["template"]["spec"]
    [container] = pod["containers"]
    config_maps = {each["metadata"]["name"]: each["data"] for each in of_kind(objects, "ConfigMap")}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    moved = {"/etc/": f"{folder}/"}
    for mount in container["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        files = config_maps[volume["configMap"]["name"]] if "configMap" in volume else {}
        files |= dict.fromkeys(["http-token", "mqtt-password"] if "secret" in volume else [], "x" * 32)
        for name, text in files.items():
            path = folder / mount["mountPath"].removeprefix("/etc/") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(rewrite(text, moved))
    with monkeypatch.context() as patch:
        for variable in container.get("env", []):
            patch.setenv(variable["name"], variable["value"])
        return Setup.read(load_settings(folder / container["args"][-1].removeprefix("/etc/")))


@pytest.mark.parametrize("name", ["base"])
def test_the_objects_fit_the_schemas_and_each_other(render, name, tmp_path, monkeypatch):
    objects = render(name)
    [service], [monitor] = of_kind(objects, "Service"), of_kind(objects, "ServiceMonitor")
    for each in objects:
        if each is not monitor:  # its schema comes with the Prometheus Operator
            kubernetes_validate.validate(each, "1.33", strict=True)
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "truckroll"
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    for statefulset in of_kind(objects, "StatefulSet"):
        template = statefulset["spec"]["template"]
        [container] = template["spec"]["containers"]
        assert statefulset["spec"]["serviceName"] == service["metadata"]["name"]
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        assert container["image"].endswith(f":{version('truckroll')}")
        settings = set_up_pod(objects, statefulset, tmp_path, monkeypatch).settings
        assert settings.http.address == ("0.0.0.0", container["ports"][0]["containerPort"])
