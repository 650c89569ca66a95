"""Numbers that objects other than the node give it, by its name. The node need not exist."""

import numpy as np

from corral.engine.state.nodes.table import Column, NodeTable


class NodeValues:
    """For each subject, such as a driver, one number a node."""

    def __init__(self, nodes: NodeTable, default: int) -> None:
        self._nodes = nodes
        self._default = default
        self._values: dict[str, dict[str, int]] = {}
        self._columns: dict[str, Column] = {}
        self._version = nodes.version

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, subject: str) -> bool:
        return subject in self._values

    def get(self, subject: str, node: str) -> int:
        return self._values.get(subject, {}).get(node, self._default)

    def set(self, subject: str, node: str, value: int) -> None:
        values = self._values.setdefault(subject, {})
        values[node] = value
        if value == self._default:
            del values[node]
        if not values:
            del self._values[subject]
            self._columns.pop(subject, None)
        is_current = self._version == self._nodes.version and subject in self._columns
        if is_current and (host := self._nodes.hosts.get(node)):
            self._columns[subject][host.row] = value

    def column(self, subject: str) -> Column:
        """Only the rows of nodes that exist mean anything. Never modify the result."""
        nodes = self._nodes
        if self._version != nodes.version:
            self._version = nodes.version
            self._columns.clear()
        if (column := self._columns.get(subject)) is None:
            column = np.full(nodes.size, self._default, dtype=np.int64)
            if values := self._values.get(subject):
                rows = [values.get(host.name, self._default) for host in nodes.rows]
                column[: len(rows)] = rows
                self._columns[subject] = column
        return column

    def check_invariants(self, expected: dict[tuple[str, str], int]) -> None:
        assert {key: value for key, value in expected.items() if value != self._default} == {
            (subject, node): value
            for subject, values in self._values.items()
            for node, value in values.items()
        }
        if self._version == self._nodes.version:
            for subject, column in self._columns.items():
                for host, _ in self._nodes:
                    assert column[host.row] == self.get(subject, host.name), (subject, host)
