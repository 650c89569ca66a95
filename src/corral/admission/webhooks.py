"""The two webhook configurations: what they should say, and whether a stored one does.

Each carries a digest of what its writer meant it to say, apart from the CA bundle. If the content
matches the digest, a replica wrote it, perhaps with other options. If not, somebody has edited it.

AKS adds exclusions for its own namespaces to every webhook, and puts back any that are removed.
Those are no edit: they are left out of the comparison, and kept when a configuration is rewritten.
"""

import base64
import hashlib
from dataclasses import dataclass, field, replace
from itertools import combinations

import msgspec

from corral.admission.certificates import split_bundle
from corral.admission.objects import Object, Slot
from corral.admission.settings import AdmissionSettings, Requirement, Selector
from corral.kube.client import Client

MUTATIONS = "yunikorn-admission-controller-mutations"
VALIDATIONS = "yunikorn-admission-controller-validations"

_API = "/apis/admissionregistration.k8s.io/v1"
_DIGEST = "corral.io/webhooks-digest"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_MOST_EXCLUSIONS = 6
_REVIEWED = {
    "": ["pods", "replicationcontrollers"],
    "apps": ["deployments", "replicasets", "statefulsets", "daemonsets"],
    "batch": ["jobs", "cronjobs"],
}
# A later Kubernetes may fill in further fields, which must not look like an edit.
_COMPARED = (
    "name",
    "rules",
    "failurePolicy",
    "matchPolicy",
    "matchConditions",
    "namespaceSelector",
    "objectSelector",
    "sideEffects",
    "timeoutSeconds",
    "admissionReviewVersions",
    "reinvocationPolicy",
)


def slots(client: Client) -> list[Slot]:
    return [
        Slot(client, f"{_API}/mutatingwebhookconfigurations", MUTATIONS),
        Slot(client, f"{_API}/validatingwebhookconfigurations", VALIDATIONS),
    ]


@dataclass(frozen=True, slots=True)
class Registration:
    """What a configuration says, apart from whom it trusts."""

    webhooks: list[Object]
    owners: list[Object]
    exclusions: list[Object] = field(default_factory=list)
    """What the platform has added to the namespace selectors. They are not in `webhooks`."""

    @classmethod
    def of(cls, stored: Object) -> "Registration":
        metadata = stored["metadata"]
        whole = cls(stored.get("webhooks") or [], metadata.get("ownerReferences") or [])
        found: list[Object] = []
        for webhook in whole.webhooks:
            found += [it for it in _requirements(webhook) if _is_platforms(it) and it not in found]
        del found[_MOST_EXCLUSIONS:]
        # The writer's options may have had some of the same. Only the digest can tell which.
        recorded = metadata.get("annotations", {}).get(_DIGEST)
        for count in range(len(found)):
            for added in combinations(found, count):
                if (written := whole._without(list(added))).digest == recorded:
                    return written
        return whole._without(found)

    def _without(self, exclusions: list[Object]) -> "Registration":
        webhooks = [
            _requiring(webhook, [it for it in _requirements(webhook) if it not in exclusions])
            for webhook in self.webhooks
        ]
        return replace(self, webhooks=webhooks, exclusions=exclusions)

    @property
    def digest(self) -> str:
        webhooks = [
            [*map(webhook.get, _COMPARED), webhook["clientConfig"].get("service")]
            for webhook in self.webhooks
        ]
        content = [webhooks, [owner["uid"] for owner in self.owners]]
        return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:32]

    def onto(self, stored: Object, bundle: bytes) -> Object:
        """Return `stored`, changed to say this."""
        metadata = stored["metadata"]
        trust = {"caBundle": base64.b64encode(bundle).decode()}
        exclusions = Registration.of(stored).exclusions
        webhooks = []
        for webhook in self.webhooks:
            own = _requirements(webhook)
            narrowed = _requiring(webhook, own + [it for it in exclusions if it not in own])
            webhooks.append(narrowed | {"clientConfig": webhook["clientConfig"] | trust})
        return {
            "metadata": {
                **metadata,
                "labels": metadata.get("labels", {}) | {"app": "yunikorn"},
                "annotations": metadata.get("annotations", {}) | {_DIGEST: self.digest},
                "ownerReferences": self.owners,
            },
            "webhooks": webhooks,
        }


def _requirements(webhook: Object) -> list[Object]:
    return list(webhook.get("namespaceSelector", {}).get("matchExpressions", ()))


def _requiring(webhook: Object, requirements: list[Object]) -> Object:
    """The API server leaves an empty list out, so this does too."""
    selector = webhook.get("namespaceSelector", {}) | {"matchExpressions": requirements}
    return webhook | {"namespaceSelector": {key: part for key, part in selector.items() if part}}


def _is_platforms(requirement: Object) -> bool:
    key, operator = requirement["key"], requirement["operator"]
    if key == _NAMESPACE_NAME:
        return operator == "NotIn" and all(it.startswith("kube-") for it in requirement["values"])
    is_marker = key == "control-plane" or key.startswith("kubernetes.azure.com/")
    return is_marker and operator in ("NotIn", "DoesNotExist")


def is_intact(stored: Object) -> bool:
    """Whether a configuration is as some replica left it."""
    metadata = stored["metadata"]
    recorded = metadata.get("annotations", {}).get(_DIGEST)
    labelled = metadata.get("labels", {}).get("app") == "yunikorn"
    return bool(labelled and recorded == Registration.of(stored).digest)


def bundles(stored: Object) -> list[list[bytes]]:
    """Return the certificates that each of a configuration's webhooks trusts."""
    return [
        list(split_bundle(base64.b64decode(webhook["clientConfig"].get("caBundle", ""))))
        for webhook in stored.get("webhooks") or ()
    ]


def wanted_webhooks(name: str, settings: AdmissionSettings, service: str) -> list[Object]:
    """Every default is spelt out, so that these read back from the API server as they are."""

    def webhook(title: str, path: str, resources: dict[str, list[str]]) -> Object:
        target = {"namespace": settings.namespace, "name": service, "port": settings.service_port}
        rule = {"apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "scope": "*"}
        return {
            "name": f"admission-webhook.yunikorn.{title}",
            "clientConfig": {"service": target | {"path": path}},
            "rules": [
                rule | {"apiGroups": [group], "resources": plurals}
                for group, plurals in resources.items()
            ],
            "failurePolicy": "Ignore",
            "matchPolicy": "Equivalent",
            "objectSelector": {},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    if name == VALIDATIONS:
        # It always fails open: a configuration that keeps the replicas down must be correctable.
        here = _selecting(Selector(), Requirement(_NAMESPACE_NAME, "In", [settings.namespace]))
        validating = webhook("validate-conf", "/validate-conf", {"": ["configmaps"]})
        return [validating | here | {"timeoutSeconds": 30}]

    chosen = settings.namespace_selector
    mutating = webhook("mutate-pods", "/mutate", _REVIEWED)
    mutating |= {"timeoutSeconds": settings.timeout_seconds, "reinvocationPolicy": "Never"}
    if settings.failure_policy == "Ignore":
        return [mutating | _selecting(chosen)]
    # Corral's own pods, and the network that they need, must start while no replica answers.
    vital = sorted({settings.namespace, "kube-system"})
    closed = _selecting(chosen, Requirement(_NAMESPACE_NAME, "NotIn", vital))
    opened = _selecting(chosen, Requirement(_NAMESPACE_NAME, "In", vital))
    return [
        mutating | closed | {"failurePolicy": "Fail"},
        mutating | opened | {"name": "admission-webhook.yunikorn.mutate-system-pods"},
    ]


def _selecting(selector: Selector, *also: Requirement) -> Object:
    narrowed = Selector(selector.match_labels, [*selector.match_expressions, *also])
    return {"namespaceSelector": msgspec.to_builtins(narrowed)}
