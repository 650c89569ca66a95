"""The `corral` command. Each subcommand lives in its own module, imported only when called."""

from cyclopts import App

from corral import __version__

app = App(name="corral", help="A batch scheduler for Kubernetes.", version=__version__)
app.command("corral.cli.admission:admission", name="admission")
app.command("corral.cli.apps:apps", name="apps")
app.command("corral.cli.demo:demo", name="demo")
app.command("corral.cli.explain:explain", name="explain")
app.command("corral.cli.queues:queues", name="queues")
app.command("corral.cli.run:run", name="run")
app.command("corral.cli.sandbox:sandbox", name="sandbox")
app.command("corral.cli.simulate:simulate", name="simulate")
app.command("corral.cli.validate:validate", name="validate")
