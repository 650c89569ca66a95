"""The `corral` command. Each subcommand lives in its own module, imported only when called."""

from cyclopts import App

from corral import __version__

# The summaries stand here so that `corral --help` need not import every command.
_COMMANDS = {
    "admission": "Run the admission webhook until SIGTERM or SIGINT.",
    "apps": "List applications, the newest first.",
    "demo": "Watch Corral schedule a busy simulated cluster. It needs no Kubernetes.",
    "explain": "Say why a pod is waiting, and what would unblock it.",
    "handback": "Prepare gangs that have started for a switch back to YuniKorn.",
    "queues": "Show what each queue uses, is guaranteed, may use and waits for.",
    "run": "Schedule a cluster's pods until SIGTERM or SIGINT.",
    "sandbox": "Try Corral on a real local control plane with simulated nodes.",
    "shadow": "Report a shadow's verdict. Exits 1 at a difference, and 2 if it cannot tell.",
    "simulate": "Run the scheduler on a virtual clock, and show what would happen.",
    "usage": "Report resource-hours, waits and preempted work for a period.",
    "validate": "Check a queues.yaml, ConfigMaps or Helm values. Exits 1 if it is not valid.",
}
_CONTROLS = {
    "boost": "Move an application's waiting pods up the line.",
    "hold": "Keep an application's waiting pods from starting.",
    "move": "Move a waiting application to another queue.",
    "pause": "Start no more pods in a queue.",
    "release": "Let a held application start.",
    "resume": "Let a paused queue start pods again.",
}

app = App(name="corral", help="A batch scheduler for Kubernetes.", version=__version__)
for _name, _summary in _COMMANDS.items():
    app.command(f"corral.cli.{_name}:{_name}", name=_name, help=_summary)
for _name, _summary in _CONTROLS.items():
    app.command(f"corral.cli.controls:{_name}", name=_name, help=_summary)
