"""What the chart renders from its values, with no cluster."""

import json
import re
import subprocess

import pytest
import yaml

import corral
from corral.sandbox.programs import Programs
from tests.admission.installation import MANUAL
from tests.deploy.release import CHART
from tests.support.checkout import CHECKOUT

YUNIKORN_VALUES = yaml.safe_load((CHECKOUT / "tests/deploy/yunikorn-values.yaml").read_text())
DEFAULT_IMAGE = f"corral:{corral.__version__}"


def helm(*arguments, values=None):
    return subprocess.run(
        [Programs().find("helm"), *arguments, CHART, "--namespace=batch", "--values=-"],
        input=json.dumps(values or {}),
        env={"KUBECONFIG": "/dev/null"},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def render(**values):
    """Return the objects by `Kind/name`."""
    result = helm("template", "corral", values=values)
    assert result.returncode == 0, result.stderr
    objects = list(filter(None, yaml.safe_load_all(result.stdout)))
    named = {f"{it['kind']}/{it['metadata']['name']}": it for it in objects}
    assert len(named) == len(objects)
    return named


def pod_of(objects, name="scheduler"):
    return objects[f"Deployment/corral-{name}"]["spec"]["template"]


def container_of(objects, name="scheduler"):
    [container] = pod_of(objects, name)["spec"]["containers"]
    return container


def rights(role):
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.fixture(scope="module")
def default():
    return render()


def test_it_passes_helms_linter_and_has_the_packages_version():
    result = helm("lint", "--strict")
    assert result.returncode == 0, result.stdout
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == corral.__version__


def test_the_service_has_yunikorns_name_and_ports(default):
    service = default["Service/yunikorn-service"]["spec"]
    ports = {it["name"]: it["port"] for it in service["ports"]}
    assert ports == {"yunikorn-core": 9080, "yunikorn-service": 9889}
    assert service["type"] == "ClusterIP"


@pytest.mark.parametrize(
    ("name", "other", "service"),
    [
        ("scheduler", "admission", "yunikorn-service"),
        ("admission", "scheduler", "yunikorn-admission-controller-service"),
    ],
)
def test_services_and_budgets_select_their_own_pods(default, name, other, service):
    service = default[f"Service/{service}"]["spec"]
    budget = default[f"PodDisruptionBudget/corral-{name}"]["spec"]
    for selector in (service["selector"], budget["selector"]["matchLabels"]):
        assert selector.items() <= pod_of(default, name)["metadata"]["labels"].items()
        assert not selector.items() <= pod_of(default, other)["metadata"]["labels"].items()
    [port] = container_of(default, name)["ports"]
    assert {it["targetPort"] for it in service["ports"]} == {port["name"]}
    assert (default[f"Deployment/corral-{name}"]["spec"]["replicas"], budget["maxUnavailable"]) == (
        2,
        1,
    )


def test_the_rights_are_those_in_the_manuals(default):
    def documented(path):
        roles = yaml.safe_load_all(re.search(r"```yaml(.*?)```", path.read_text(), re.S)[1])
        return {role["kind"]: role for role in roles}

    for kind, role in documented(MANUAL).items():
        assert default[f"{kind}/corral-admission"]["rules"] == role["rules"]
    scheduler = documented(CHECKOUT / "docs/running.md")
    reviews = {
        ("authentication.k8s.io", "tokenreviews", "create"),
        ("authorization.k8s.io", "subjectaccessreviews", "create"),
    }
    needed = rights(scheduler["ClusterRole"])
    assert rights(default["ClusterRole/corral-scheduler"]) == needed - reviews
    guarded = render(auth={"mode": "kubernetes"})
    assert rights(guarded["ClusterRole/corral-scheduler"]) == needed | reviews
    assert default["Role/corral-scheduler"]["rules"] == scheduler["Role"]["rules"]


def test_the_manual_names_every_value():
    manual = (CHECKOUT / "docs/installing.md").read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]
    names = {*schema, *schema["admissionController"]["properties"]}
    assert {name for name in names if not re.search(rf"[`.]{name}[`.]", manual)} == set()


def test_a_values_file_of_yunikorns_keeps_its_meaning():
    objects = render(**YUNIKORN_VALUES)
    pod, container = pod_of(objects), container_of(objects)
    for field in ("hostNetwork", "nodeSelector", "tolerations", "affinity", "priorityClassName"):
        assert pod["spec"][field] == YUNIKORN_VALUES[field]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "mirror"}]
    assert pod["spec"]["serviceAccountName"] == "batch"
    assert pod["spec"]["securityContext"]["runAsUser"] == 4444
    assert pod["metadata"]["labels"]["team"] == "platform"
    assert pod["metadata"]["annotations"] == YUNIKORN_VALUES["podAnnotations"]
    assert container["resources"] == YUNIKORN_VALUES["resources"]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": False,
    }
    assert objects["Deployment/corral-scheduler"]["spec"]["strategy"]["rollingUpdate"] == {
        "maxSurge": 0,
        "maxUnavailable": 1,
    }

    assert pod_of(objects, "admission")["spec"]["nodeSelector"] == {"pool": "edge"}
    assert "--scheduler-service-account=batch" in container_of(objects, "admission")["args"]
    assert {"Service/batch-webhook", "ServiceAccount/batch-admission"} <= set(objects)
    assert [it["port"] for it in objects["Service/yunikorn-service"]["spec"]["ports"]] == [
        8080,
        8889,
    ]
    assert objects["ConfigMap/yunikorn-defaults"]["data"] == YUNIKORN_VALUES["yunikornDefaults"] | {
        "admissionController.filtering.processNamespaces": "^spark-",
        "event.ringBufferCapacity": "1000000",
        "service.disableGangScheduling": "false",
        "service.placeholderImage": "example.invalid/pause",
    }


def test_the_notes_say_what_is_ignored_or_exposed():
    notes = helm("install", "corral", "--dry-run=client", values=YUNIKORN_VALUES).stdout
    assert "apache/yunikorn is YuniKorn's image, and was ignored" in notes
    assert "ask for no token" in notes
    assert "have no effect: web, pluginImage, " in notes
    assert "WARNING" not in helm("install", "corral", "--dry-run=client").stdout


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({}, DEFAULT_IMAGE),
        ({"repository": "apache/yunikorn", "tag": "latest"}, DEFAULT_IMAGE),
        (
            {"repository": "example.invalid/corral", "tag": "scheduler-1.9.0"},
            f"example.invalid/{DEFAULT_IMAGE}",
        ),
        ({"repository": "yunikorn/corral", "tag": 20260101}, "yunikorn/corral:20260101"),
    ],
)
def test_yunikorns_image_is_never_run(image, expected):
    objects = render(image=image)
    assert container_of(objects)["image"] == container_of(objects, "admission")["image"] == expected


def test_an_image_can_be_pinned_by_its_digest():
    pinned = f"example.invalid/corral@sha256:{'0' * 64}"
    assert container_of(render(image={"repository": pinned}))["image"] == pinned


def test_a_port_that_is_given_twice_is_opened_once():
    service = render(service={"port": 80, "portWeb": 80})["Service/yunikorn-service"]
    assert [it["port"] for it in service["spec"]["ports"]] == [80]


def test_parts_can_be_left_out():
    off = {"enabled": False}
    objects = render(
        embedAdmissionController=False,
        enableWebService=False,
        podDisruptionBudget=off,
        flowSchema=off,
        ingress={"enabled": True, "hosts": [{"host": "batch.example.com"}]},
    )
    assert not re.search("admission|Budget|FlowSchema|Monitor|viewer", " ".join(objects))
    [port] = objects["Service/yunikorn-service"]["spec"]["ports"]
    [path] = objects["Ingress/corral"]["spec"]["rules"][0]["http"]["paths"]
    assert (path["path"], path["backend"]["service"]["port"]) == ("/", {"number": port["port"]})


def test_the_monitor_scrapes_the_schedulers_service():
    credentials = {"credentials": {"name": "prometheus", "key": "token"}}
    monitor = {"labels": {"release": "metrics"}, "endpoint": {"authorization": credentials}}
    objects = render(serviceMonitor={"enabled": True} | monitor, tls={"secretName": "tls"})
    monitor, service = objects["ServiceMonitor/corral"], objects["Service/yunikorn-service"]
    assert monitor["metadata"]["labels"]["release"] == "metrics"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    assert monitor["spec"]["endpoints"] == [
        {
            "port": "yunikorn-core",
            "path": "/metrics",
            "scheme": "https",
            "interval": "30s",
            "authorization": credentials,
        }
    ]


def test_values_reach_the_pod_as_text_and_cannot_route_it_to_corral():
    awkward = 'a: "b" # {{ c }}\n---\nd'
    objects = render(
        podLabels={"app": "mine", "component": "mine"},
        extraArgs=[awkward],
        extraEnv=[{"name": "DISABLE_RESERVATION", "value": "true"}],
        yunikornDefaults={"service.clusterId": awkward},
        listenAddress="::",
        ldap={"secretName": "directory"},
        podSecurityContext={"seccompProfile": None},
    )
    pod, container = pod_of(objects), container_of(objects)
    assert pod["metadata"]["labels"]["app"] == "yunikorn"
    assert "schedulerName" not in pod["spec"]
    assert {awkward, "--listen=[::]:9080"} <= set(container["args"])
    assert container["env"][-1]["name"] == "DISABLE_RESERVATION"
    assert objects["ConfigMap/yunikorn-defaults"]["data"] == {"service.clusterId": awkward}
    assert pod["spec"]["volumes"] == [{"name": "ldap", "secret": {"secretName": "directory"}}]
    assert container["volumeMounts"][0]["mountPath"] == "/run/secrets/ldap"
    assert pod["spec"]["securityContext"] == {"runAsNonRoot": True}


@pytest.mark.parametrize(
    ("values", "place"),
    [
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"auth": {"mod": "kubernetes"}}, "'mod' not allowed"),
        ({"auth": {"mode": "token"}}, "/auth/mode"),
        ({"service": {"port": 70000}}, "/service/port"),
        ({"schedulerNames": ["default-scheduler"]}, "/schedulerNames"),
        ({"yunikornDefaults": {"log": {"level": "debug"}}}, "/yunikornDefaults/log"),
        ({"admissionController": {"timeoutSeconds": 31}}, "/admissionController/timeoutSeconds"),
        ({"ingress": {"enabled": True}}, "ingress.hosts"),
    ],
)
def test_a_bad_value_is_named(values, place):
    result = helm("template", "corral", values=values)
    assert result.returncode == 1
    assert place in result.stderr
