"""Kinds of option that several commands take."""

from typing import Annotated, Literal

from cyclopts import Parameter

Repeated = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
LogFormat = Literal["json", "console"] | None
