"""The ConfigMap keys other than the queues: one table, and how each kind of value is read."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from corral.config.durations import parse_duration
from corral.config.expressions import Patterns
from corral.config.levels import parse_levels
from corral.config.problems import closest, quote
from corral.config.values import Backfill, Options
from corral.model.names import is_label_key
from corral.model.values import FrozenMap

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")
_SERVICE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class Finding:
    key: str
    message: str
    suggestion: str = ""
    fatal: bool = False


class _UnusableError(ValueError):
    """YuniKorn starts with this value, so it gives the default and a warning."""


def _text(text: str) -> str | None:
    return text or None


def parse_boolean(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ValueError(f"{quote(text)} is not true or false")
    return text in _TRUE


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,40}", text) or abs(int(text)) >= 2**63:
        raise ValueError(f"{quote(text)} is not a whole number")
    return int(text)


def _count(text: str) -> int:
    if (number := _integer(text)) < 0:
        raise _UnusableError(f"{quote(text)} is negative")
    return number


def _size(text: str) -> int | None:
    return _count(text) or None


def _positive(read: Callable[[str], float]) -> Callable[[str], float]:
    def read_positive(text: str) -> float:
        if (value := read(text)) <= 0:
            raise _UnusableError(f"{quote(text)} is not above zero")
        return value

    return read_positive


def _either(on: str, off: str) -> Callable[[str], bool]:
    def read_choice(text: str) -> bool:
        if text.lower() not in (on, off):
            raise ValueError(f"{quote(text)} is not {on} or {off}")
        return text.lower() == on

    return read_choice


def _backfill(text: str) -> Backfill:
    try:
        return Backfill(text.lower())
    except ValueError:
        raise ValueError(f"{quote(text)} is not predicted, declared or off") from None


def _margin(text: str) -> float | None:
    if not text:
        return None
    if (seconds := parse_duration(text)) < 0:
        raise ValueError(f"{quote(text)} is negative")
    return seconds


def _label_key(text: str) -> str | None:
    if text and not is_label_key(text):
        raise ValueError(f"{quote(text)} is not the key of a label")
    return text or None


def _resource_names(text: str) -> tuple[str, ...] | None:
    names = tuple(filter(None, map(str.strip, text.split(","))))
    for name in names:
        if "/" not in name or not is_label_key(name):
            raise ValueError(f"{quote(name)} is not an extended resource, such as nvidia.com/gpu")
    return names or None


def _service_name(text: str) -> str | None:
    if text and not _SERVICE_NAME.fullmatch(text):
        raise ValueError(f"{quote(text)} is not the name of a Service")
    return text or None


_Reader = Callable[[str], Any]


@dataclass(frozen=True, slots=True)
class _Setting:
    option: str
    """The field of `Options`, if there is one."""
    read: _Reader
    """Returns None for the default, and raises `ValueError`."""
    default: str = ""
    """As a user would write it."""
    meaning: str = ""
    """For the manual's table. A key without one has no effect."""
    hot: bool = True
    strict: bool = True
    """A bad value is an error. Otherwise it is a warning."""
    note: str = ""
    """A warning for whoever sets the key."""
    policy: str = ""
    """The field of the admission controller's `Policy`, if there is one."""


def _at_start(option: str, read: _Reader, default: str, meaning: str, note: str = "") -> _Setting:
    return _Setting(option, read, default, meaning, hot=False, note=note)


def _lenient(option: str, read: _Reader, default: str, meaning: str) -> _Setting:
    return _Setting(option, read, default, meaning, strict=False)


def _admission(policy: str, read: _Reader, default: str, meaning: str) -> _Setting:
    """Only the controller reads these, so a fault in one need not stop the scheduler."""
    return _Setting("", read, default, meaning, strict=False, policy=policy)


def _no_effect(read: _Reader, reason: str) -> _Setting:
    return _Setting("", read, note=f"has no effect: {reason}")


_NO_BACKLOG = "it tunes YuniKorn's dispatcher, which Corral lacks"
_CONTEXT = "Their security context; 0 is unset"
_RATE = "The rate limit on calls to the API server"
_TRUSTED = "Who else may submit for others"
_INSTANCE_TYPE = _at_start(
    "instance_type_label",
    _text,
    "node.kubernetes.io/instance-type",
    "The node label for chargeback",
    "takes effect, although YuniKorn ignores it",
)
SETTINGS: Mapping[str, _Setting] = {
    "service.clusterId": _at_start("cluster_id", _text, "mycluster", "The name in the REST API"),
    "service.policyGroup": _at_start(
        "policy_group", _text, "queues", "The queues' key, less `.yaml`"
    ),
    "service.schedulingInterval": _no_effect(parse_duration, "pods are scheduled as they arrive"),
    "service.volumeBindTimeout": _at_start(
        "volume_bind_timeout",
        _positive(parse_duration),
        "10m",
        "How long a pod waits for its volumes",
    ),
    "service.eventChannelCapacity": _no_effect(_integer, _NO_BACKLOG),
    "service.dispatchTimeout": _no_effect(parse_duration, _NO_BACKLOG),
    "service.disableGangScheduling": _at_start(
        "gangs", lambda text: not parse_boolean(text), "false", "Ignore gangs of every dialect"
    ),
    "service.enableConfigHotRefresh": _Setting(
        "hot_refresh", parse_boolean, "true", "Once false, nothing reloads until a restart"
    ),
    "service.placeholderImage": _at_start(
        "placeholder_image", _text, "registry.k8s.io/pause:3.7", "The image of placeholders"
    ),
    "service.placeholderRunAsUser": _at_start("placeholder_run_as_user", _count, "0", _CONTEXT),
    "service.placeholderRunAsGroup": _at_start("placeholder_run_as_group", _count, "0", _CONTEXT),
    "service.placeholderFsGroup": _at_start("placeholder_fs_group", _count, "0", _CONTEXT),
    "service.instanceTypeNodeLabelKey": _INSTANCE_TYPE,
    "service.nodeInstanceTypeNodeLabelKey": _INSTANCE_TYPE,
    "kubernetes.qps": _at_start("qps", _positive(_integer), "1000", _RATE),
    "kubernetes.burst": _at_start("burst", _positive(_integer), "1000", _RATE),
    "event.trackingEnabled": _lenient(
        "event_tracking", parse_boolean, "true", "Keep a history of events"
    ),
    "event.ringBufferCapacity": _lenient(
        "event_history_size", _size, "100000", "Its size; 0 means the default"
    ),
    "event.requestCapacity": _no_effect(str, "Kubernetes events are queued, not sampled"),
    "event.RESTResponseSize": _lenient(
        "event_batch_size", _size, "10000", "Events in one reply; 0 means the default"
    ),
    "event.maxStreams": _lenient("max_event_streams", _count, "100", "Open event streams"),
    "event.maxStreamsPerHost": _lenient(
        "max_event_streams_per_host", _count, "15", "Those from one address"
    ),
    "health.checkInterval": _lenient(
        "health_check_interval",
        lambda text: max(parse_duration(text), 0.0),
        "30s",
        "Time between health checks; 0 stops them",
    ),
    "corral.scheduling.preferences": _Setting(
        "preferences", parse_boolean, "true", "Pods' soft preferences rank nodes"
    ),
    "corral.gang.placeholders": _Setting(
        "always_placeholders",
        _either("always", "auto"),
        "auto",
        "`always` gives every member of a task group a placeholder",
    ),
    "corral.preemption.method": _Setting(
        "honour_budgets", _either("evict", "delete"), "evict", "`delete` ignores disruption budgets"
    ),
    "corral.reservations.enabled": _Setting(
        "reservations", parse_boolean, "true", "A lone pod may reserve a node"
    ),
    "corral.reservations.timeout": _Setting(
        "reservation_timeout", _positive(parse_duration), "60m", "For how long"
    ),
    "corral.backfill": _Setting(
        "backfill",
        _backfill,
        "predicted",
        "On what evidence held room is lent; or `declared` or `off`",
    ),
    "corral.backfill.evictAfter": _Setting(
        "overrun_margin", _margin, "", "Evict a borrower that has overrun by so long"
    ),
    "corral.gpu.modelLabel": _Setting(
        "gpu_model_label", _label_key, "nvidia.com/gpu.product", "The node label of a GPU's model"
    ),
    "corral.gpu.resources": _Setting(
        "gpu_resources",
        _resource_names,
        "nvidia.com/gpu,deviceclass.resource.kubernetes.io/gpu.nvidia.com",
        "What counts as a GPU of that model",
    ),
    "corral.packing": _Setting(
        "packs_gpus",
        _either("gpu", "off"),
        "off",
        "`gpu` chooses the node and device that strand the least GPU",
    ),
    "corral.topology.levels": _Setting(
        "levels", parse_levels, "", "The node labels of blocks and racks, top first"
    ),
    "admissionController.filtering.generateUniqueAppId": _Setting(
        "unique_application_ids",
        parse_boolean,
        "false",
        "A pod without an application ID gets its own, not its namespace's",
        policy="unique_ids",
    ),
    "admissionController.webHook.amServiceName": _admission(
        "service", _service_name, "yunikorn-admission-controller-service", "The webhook's Service"
    ),
    "admissionController.webHook.schedulerServiceAddress": _no_effect(
        _text, "the admission controller validates queues by itself"
    ),
    "admissionController.filtering.processNamespaces": _admission(
        "process", Patterns.parse, "", "Namespaces whose pods go to Corral; all if empty"
    ),
    "admissionController.filtering.bypassNamespaces": _admission(
        "bypass", Patterns.parse, "^kube-system$", "Exceptions to that"
    ),
    "admissionController.filtering.labelNamespaces": _admission(
        "label", Patterns.parse, "", "Namespaces whose pods are labelled; all if empty"
    ),
    "admissionController.filtering.noLabelNamespaces": _admission(
        "no_label", Patterns.parse, "", "Exceptions to that"
    ),
    "admissionController.accessControl.bypassAuth": _admission(
        "bypass_auth", parse_boolean, "false", "Neither record nor check the user on creation"
    ),
    "admissionController.accessControl.trustControllers": _admission(
        "trust_controllers", parse_boolean, "true", "System users may submit for others"
    ),
    "admissionController.accessControl.systemUsers": _admission(
        "system_users", Patterns.parse, "^system:serviceaccount:kube-system:", "Who they are"
    ),
    "admissionController.accessControl.externalUsers": _admission(
        "external_users", Patterns.parse, "", _TRUSTED
    ),
    "admissionController.accessControl.externalGroups": _admission(
        "external_groups", Patterns.parse, "", _TRUSTED
    ),
}

_LOG_KEY = re.compile(r"log\.(?:(.+)\.)?level")
_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "dpanic": logging.CRITICAL,
    "panic": logging.CRITICAL,
    "fatal": logging.CRITICAL,
}
"""In the order of their numbers, which start at -1."""


def is_setting(key: str) -> bool:
    return key in SETTINGS or _LOG_KEY.fullmatch(key) is not None


def read_options(
    keys: Mapping[str, str], running: Options | None = None
) -> tuple[Options, list[Finding]]:
    """Read every setting. Those that need a restart keep their values in `running`."""
    fields: dict[str, Any] = {}
    findings = []
    for key, setting in SETTINGS.items():
        if key not in keys:
            continue
        try:
            value = setting.read(keys[key].strip())
        except ValueError as error:
            fatal = setting.strict and not isinstance(error, _UnusableError)
            outcome = "" if fatal else _outcome(setting)
            findings.append(Finding(key, f"{error}{outcome}", fatal=fatal))
            continue
        if setting.note:
            findings.append(Finding(key, setting.note))
        if setting.option and value is not None:
            fields[setting.option] = value
    options = Options(log_levels=_read_log_levels(keys, findings), **fields)
    if running is not None:
        options = _keep_until_restart(options, running, keys, findings)
    findings += _unknown_keys(keys, f"{options.policy_group}.yaml")
    return options, findings


def _outcome(setting: _Setting) -> str:
    if setting.policy:
        return ", so the admission controller refuses it, and cannot start with it"
    return ", so the default applies" if setting.option else ""


def _read_log_levels(keys: Mapping[str, str], findings: list[Finding]) -> FrozenMap[str, int]:
    levels = {}
    for key, text in keys.items():
        if match := _LOG_KEY.fullmatch(key):
            word = text.strip().lower()
            if re.fullmatch(r"[+-]?[0-9]{1,18}", word):
                word = list(_LEVELS)[max(-1, min(int(word), 5)) + 1]
            if level := _LEVELS.get("warn" if word == "warning" else word):
                levels[match[1] or ""] = level
            else:
                message = f"{quote(text)} is not a log level, so the default applies"
                findings.append(Finding(key, message, closest(word, _LEVELS)))
    return FrozenMap(levels)


def _keep_until_restart(
    options: Options, running: Options, keys: Mapping[str, str], findings: list[Finding]
) -> Options:
    kept: dict[str, Any] = {}
    for key in sorted(SETTINGS, key=lambda key: key not in keys):
        option = SETTINGS[key].option
        if SETTINGS[key].hot or option in kept:
            continue
        if getattr(options, option) != getattr(running, option):
            kept[option] = getattr(running, option)
            findings.append(Finding(key, "the change takes effect after a restart"))
    return replace(options, **kept)


def _unknown_keys(keys: Mapping[str, str], queues_key: str) -> Iterator[Finding]:
    known = [*SETTINGS, "log.level", *([] if queues_key in keys else [queues_key])]
    unknown = [key for key in keys if key != queues_key and not is_setting(key)]
    for index, key in enumerate(unknown):
        message = "unknown key, which has no effect"
        if key.endswith((".yaml", ".yml")):
            message = f"has no effect: queues are read from {queues_key}"
        # Guessing is slow, and nobody misspells a hundred keys.
        yield Finding(key, message, closest(key, known) if index < 100 else "")
