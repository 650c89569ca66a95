"""The limits that a pod counts against, worked out from the configuration alone."""

from typing import NamedTuple


class Limit(NamedTuple):
    title: str
    """Equal for all the pods that share the limit."""
    most: dict
    applications: int


class Limits:
    def __init__(self):
        self.namespace_quota = None
        self._current = {}
        self._former = {}

    def configure(self, root):
        self._former |= self._current
        self._current = dict(_walk(root, root.name))

    def certain(self, pod, path):
        """The limits that are sure to apply. A removed queue may be draining, or made afresh."""
        if any(each in self._former and each not in self._current for each in _lineage(path)):
            return []
        return self.possible(pod, path)

    def possible(self, pod, path):
        found = []
        for each in _lineage(path):
            if config := self._current.get(each) or self._former.get(each):
                found.append(Limit(each, config.max_resources, config.max_applications))
            if each == path and each not in self._current and "@" not in path:
                found += self._dynamic(path)
        return found + self._personal(pod.submission.identity, path)

    def _dynamic(self, path):
        if self.namespace_quota:
            return [Limit(path, self.namespace_quota, 0)]
        parent = path.rpartition(".")[0]
        config = self._current.get(parent) or self._former.get(parent)
        template = config and config.template
        return [Limit(path, template.max_resources, template.max_applications)] if template else []

    def _personal(self, who, path):
        """The storm's files limit only every user, or one group, and only in leaves."""
        found = []
        for limit in self._current[path].limits if path in self._current else ():
            names = [f"user {who.user}"] if "*" in limit.users else []
            names += [f"group {group}" for group in limit.groups if group in who.groups]
            most = limit.max_resources, limit.max_applications
            found += [Limit(f"{name} in {path}", *most) for name in names]
        return found


def _walk(config, path):
    yield path, config
    for child in config.children:
        yield from _walk(child, f"{path}.{child.name}")


def _lineage(path):
    names = path.split(".") if path else []
    return [".".join(names[:depth]) for depth in range(len(names), 0, -1)]
