"""What the chart renders from its values, with no cluster."""

import json
import re
import subprocess
from importlib.resources import files

import pytest
import yaml

import corral
from corral.config.configmaps import ConfigMapData, load_configuration
from corral.config.files import load_file
from corral.config.problems import ConfigError
from corral.sandbox.programs import Programs, install_packages
from tests.admission.installation import RIGHTS
from tests.deploy.release import CHART
from tests.support.checkout import CHECKOUT

YUNIKORN_VALUES = yaml.safe_load((CHECKOUT / "tests/deploy/yunikorn-values.yaml").read_text())
OLDER_VALUES = yaml.safe_load((CHECKOUT / "tests/deploy/yunikorn-older-values.yaml").read_text())
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
DEFAULT_IMAGE = f"corral:{corral.__version__}"


def helm(*arguments, values=None, program=None):
    """`values` is a mapping, or the text of a file."""
    return subprocess.run(
        [program or Programs().find("helm"), *arguments, CHART, "--namespace=batch", "--values=-"],
        input=values if isinstance(values, str) else json.dumps(values or {}),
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


@pytest.mark.parametrize("values", [{}, YUNIKORN_VALUES, OLDER_VALUES], ids=["own", "new", "old"])
def test_helm_3_lints_it_and_renders_the_same(values):
    older = install_packages("kubernetes-helm ==3.19.0") / "helm"
    result = helm("lint", "--strict", values=values, program=older)
    assert result.returncode == 0, result.stdout
    rendered = helm("template", "corral", values=values, program=older).stdout
    assert list(filter(None, yaml.safe_load_all(rendered))) == list(render(**values).values())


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
        return {role["kind"]: role for role in yaml.safe_load_all(path.read_text())}

    for kind, role in documented(RIGHTS).items():
        assert default[f"{kind}/corral-admission"]["rules"] == role["rules"]
    scheduler = documented(CHECKOUT / "deploy/rbac/scheduler.yaml")
    reviews = {
        ("authentication.k8s.io", "tokenreviews", "create"),
        ("authorization.k8s.io", "subjectaccessreviews", "create"),
    }
    needed = rights(scheduler["ClusterRole"])
    hami = {("", "nodes", "get"), ("", "nodes", "patch"), ("", "pods", "patch")}
    assert rights(default["ClusterRole/corral-scheduler"]) == needed - reviews - hami
    guarded = render(auth={"mode": "kubernetes"}, hami={"enabled": True})
    assert rights(guarded["ClusterRole/corral-scheduler"]) == needed | reviews
    assert default["Role/corral-scheduler"]["rules"] == scheduler["Role"]["rules"]


def test_the_manual_names_every_value():
    manual = "".join((CHECKOUT / f"docs/{it}.md").read_text() for it in ("reference", "installing"))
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


def test_values_of_older_charts_keep_their_meaning():
    objects = render(**OLDER_VALUES)
    [path] = objects["Ingress/corral"]["spec"]["rules"][0]["http"]["paths"]
    assert path["pathType"] == "ImplementationSpecific"
    assert pod_of(objects, "admission")["spec"]["securityContext"]["runAsUser"] == 5555
    assert "runAsUser" not in pod_of(objects)["spec"]["securityContext"]
    context = container_of(objects, "admission")["securityContext"]
    assert (context["runAsGroup"], context["readOnlyRootFilesystem"]) == (7777, False)


def rules(schema=SCHEMA, prefix=()):
    """Every value of the chart: its path and its schema."""
    for key, rule in schema.get("properties", {}).items():
        yield (*prefix, key), rule
        yield from rules(rule, (*prefix, key))


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


def test_helm_and_validate_note_every_value_that_has_no_effect():
    ignored = [path for path, rule in rules() if rule.get("$ref") == "#/definitions/ignored"]
    values = {"image": {"tag": "scheduler-1.3.0"}}
    for *parents, key in ignored:
        (values.setdefault(parents[0], {}) if parents else values)[key] = "set"
    names = {"image.tag", *map(".".join, ignored)}
    notes = helm("install", "corral", "--dry-run=client", values=values).stdout
    assert set(re.search(r"have no effect: (.*)\.", notes)[1].split(", ")) == names
    warnings = load_file(json.dumps(values), installable=True).warnings
    assert {it.message for it in warnings} >= {f"{name} has no effect" for name in names}


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ({}, None),
        ({"priorityClassName": "high"}, None),
        ({"priorityClassName": "system-cluster-critical"}, ["system-cluster-critical"]),
        (
            {"admissionController": {"priorityClassName": "system-node-critical"}},
            ["system-node-critical"],
        ),
        (
            {"priorityClassName": "system-cluster-critical", "resourceQuota": {"enabled": False}},
            None,
        ),
    ],
)
def test_a_critical_class_gets_the_quota_that_gke_asks_for(values, classes):
    quota = render(**values).get("ResourceQuota/corral-critical-pods")
    assert (quota and quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"]) == classes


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


def test_the_package_has_the_charts_schema():
    copy = files("corral.config") / "values.schema.json"
    assert json.loads(copy.read_text()) == SCHEMA, f"copy the chart's schema to {copy}"


def installed_keys(text):
    """What the scheduler would run with after Helm had installed a values file, or None."""
    result = helm("template", "corral", "--show-only=templates/defaults.yaml", values=text)
    try:
        data = result.returncode == 0 and ConfigMapData(yaml.safe_load(result.stdout)["data"])
        return load_configuration(data, None).configuration.keys if data else None
    except ConfigError:
        return None


def validated_keys(text):
    try:
        return load_file(text, installable=True).configuration.keys
    except ConfigError as error:
        assert all(problem.line for problem in error.problems)  # noqa: PT017
        return None


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        (yaml.safe_dump(YUNIKORN_VALUES), True),
        (yaml.safe_dump(OLDER_VALUES), True),
        ((CHART / "values.yaml").read_text(), True),
        ("replicaCount: 3", True),
        ("replicaCount: 3.0", True),
        ("replicaCount: '3'", False),
        ("replicaCount: -1", False),
        ("hostNetwork: yes", True),
        ("hostNetwork: 'true'", False),
        ("image: {tag: 1.5}", False),
        ("image: {tag: 0x1F, tags: []}", False),
        ("nodeSelector: {spot: n}", False),
        ("imagePullSecrets: [{secret: a}]", False),
        ("schedulerNames: [default-scheduler]", False),
        ("schedulerNames: [Corral]", False),
        ("schedulerNames: []", False),
        ("ingress: {enabled: on}", False),
        ("ingress: {enabled: true, hosts: [{host: a, paths: [ui]}]}", False),
        ("ingress: {pathType: prefix}", False),
        ("yunikornDefaults: {a b: c}", False),
        ("yunikornDefaults: {log: {level: debug}}", False),
        ("yunikornDefaults: {service.disableGangScheduling: Yes, log.level: ~}", True),
        ("yunikornDefaults: {kubernetes.qps: 1e3, kubernetes.burst: 010, a: 1_000, b: .5}", True),
        ("yunikornDefaults: {service.clusterId: 2026-01-02, a: 1:30, b: 09, c: 1.50}", True),
        ("configuration: 'partitions: [{name: default, queues: [{name: root}]}]'", True),
        ("configuration: 'partitions: 3'", False),
        ("admissionController: {processNamespaces: ^a$, labelNamespaces: ~}", True),
    ],
    ids=lambda it: str(it)[:40],
)
def test_validate_agrees_with_helm(text, is_valid):
    keys = installed_keys(text)
    assert (keys is not None) == is_valid
    assert validated_keys(text) == keys


@pytest.mark.parametrize("value", [None, {"unheard-of": [1]}], ids=["null", "mapping"])
def test_validate_agrees_with_helm_on_every_value(value):
    texts = [json.dumps(nested(path, value)) for path, _ in rules()]
    assert [text for text in texts if validated_keys(text) != installed_keys(text)] == []


def test_the_pods_and_containers_can_have_yunikorns_names():
    webhook = "yunikorn-admission-controller"
    objects = render(
        deploymentName="yunikorn-scheduler",
        containerName="yunikorn-scheduler-k8s",
        admissionController={"deploymentName": webhook, "containerName": webhook},
    )
    containers = {
        it["metadata"]["name"]: it["spec"]["template"]["spec"]["containers"][0]["name"]
        for it in objects.values()
        if it["kind"] == "Deployment"
    }
    assert containers == {"yunikorn-scheduler": "yunikorn-scheduler-k8s", webhook: webhook}
    assert "containerName" in helm("template", "corral", values={"containerName": "a.b"}).stderr


def test_the_history_is_in_postgresql_or_on_a_volume():
    container = container_of(render(history={"secretName": "database", "retention": "90d"}))
    source = {"secretKeyRef": {"name": "database", "key": "url"}}
    assert {"name": "CORRAL_HISTORY", "valueFrom": source} in container["env"]
    assert "--history-retention=90d" in container["args"]

    on_volume = {"history": {"volume": {"enabled": True}}}
    assert "one replica" in helm("template", "corral", values=on_volume).stderr
    objects = render(replicaCount=1, **on_volume)
    pod, container = pod_of(objects)["spec"], container_of(objects)
    assert (
        f"PersistentVolumeClaim/{pod['volumes'][0]['persistentVolumeClaim']['claimName']}"
        in objects
    )
    assert (
        f"--history=sqlite:///{container['volumeMounts'][0]['mountPath']}/history.db"
        in container["args"]
    )
    assert pod["securityContext"]["fsGroup"] == 65532
    assert objects["Deployment/corral-scheduler"]["spec"]["strategy"] == {"type": "Recreate"}


def test_a_shadow_has_only_rights_to_read_and_nothing_of_yunikorns(default):
    wishes = {name: {"enabled": True} for name in ("ingress", "serviceMonitor")}
    wishes["history"] = {"volume": {"enabled": True}}
    objects = render(**YUNIKORN_VALUES | wishes, shadow={"enabled": True})
    assert {name.partition("/")[2] for name in objects} <= {
        "corral-shadow",
        "corral-shadow-critical-pods",
    }
    granted = rights(objects["ClusterRole/corral-shadow"]) | rights(objects["Role/corral-shadow"])
    assert {right[2] for right in granted} == {"list", "watch"}
    assert {
        it for it in rights(default["ClusterRole/corral-scheduler"]) if it[2] == "watch"
    } < granted
    pod = pod_of(objects, "shadow")
    assert pod["spec"]["serviceAccountName"] == "corral-shadow"
    assert pod["metadata"]["labels"]["component"] == "corral-shadow"
    assert container_of(objects, "shadow")["args"][:3] == [
        *("run", "--shadow", "--yunikorn=http://yunikorn-service:9080")
    ]


def test_a_shadow_cannot_ask_for_tokens():
    values = {"shadow": {"enabled": True}, "auth": {"mode": "kubernetes"}}
    assert "cannot check tokens" in helm("template", "corral", values=values).stderr
