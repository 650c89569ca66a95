"""The `corral` command. Each subcommand lives in its own module, imported only when called."""

from cyclopts import App

from corral import __version__

app = App(name="corral", help="A batch scheduler for Kubernetes.", version=__version__)


def main() -> None:
    app()
