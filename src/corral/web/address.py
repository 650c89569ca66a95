"""Where a server listens."""

import re
from typing import NamedTuple, Self

_FORM = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F]*:[0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})",
    re.ASCII,
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST:PORT`. The host is required, so that nothing is exposed by omission."""
        match = _FORM.fullmatch(text)
        if match is None or int(match["port"]) > 65535:
            raise ValueError(
                f"cannot listen on {text!r}: give HOST:PORT with a port from 0 to 65535, "
                "such as 127.0.0.1:9080, [::1]:9080, or 0.0.0.0:9080 for every interface"
            )
        return cls(match["v6"] or match["host"], int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
