"""The manual's reference tables, each made from the code that it describes."""

import ast
import asyncio
import inspect
import re
from collections import Counter
from itertools import groupby, pairwise
from types import SimpleNamespace

import yaml
from prometheus_client.parser import text_string_to_metric_families

from corral import cli
from corral.admission import policy
from corral.config import lifetimes
from corral.config.properties import PROPERTIES
from corral.config.settings import SETTINGS
from corral.engine.views import Cause
from corral.kube.decode import names
from corral.service import metrics as process_metrics
from corral.web import rest
from corral.web.api.routes import ENDPOINTS
from tests.support.backfill import lending_cluster
from tests.support.checkout import CHECKOUT
from tests.support.web import open_site


def table(head, rows):
    """Neighbours that differ only in their first cell share a row."""
    lines = [f"| {' | '.join(head)} |", "|---" * len(head) + "|"]
    for others, alike in groupby(rows, key=lambda row: row[1:]):
        cells = [", ".join(row[0] for row in alike), *others]
        cells = [" ".join(each.split()).removesuffix(".").replace("|", r"\|") for each in cells]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def code(text):
    return f"`{text}`" if text else ""


def docstrings(owner):
    """Those of a module's or a class's constants, which Python itself does not keep."""
    body = ast.parse(inspect.getsource(owner)).body
    return {
        assignment.targets[0].id: text.value.value
        for assignment, text in pairwise(body[0].body if inspect.isclass(owner) else body)
        if isinstance(assignment, ast.Assign) and isinstance(text, ast.Expr)
    }


def summary(function):
    return inspect.getdoc(function).partition("\n\n")[0]


def settings(*, admission):
    prefix = policy.PREFIX * admission
    rows = [
        (code(key.removeprefix(prefix)) + "†" * (not it.hot), code(it.default), it.meaning)
        for key, it in SETTINGS.items()
        if key.startswith(policy.PREFIX) == admission
    ]
    rows = [row for row in rows if row[2]] + [(*row[:2], "No effect") for row in rows if not row[2]]
    return table(("Key", "Default", "Meaning"), rows)


def properties():
    rows = [(code(key), code(it.default), it.meaning) for key, it in PROPERTIES.items()]
    return table(("Property", "Default", "Meaning"), rows)


def annotations():
    rows = [
        (code(getattr(module, name).replace("yunikorn.apache.org/", "Y/")), text)
        for module in (names, policy, lifetimes)
        for name, text in docstrings(module).items()
    ]
    return table(("Annotation", "Meaning"), rows)


def causes():
    texts = docstrings(Cause)
    return table(("`cause`", "The pod"), [(code(it), texts[it.name]) for it in Cause])


def commands():
    """A flag that three commands or more describe alike is described once, at the end."""
    apps = {name: cli.app[name] for name in sorted(cli.app) if not name.startswith("-")}
    rows = {name: list(flags(app)) for name, app in apps.items()}
    counts = Counter(row for each in rows.values() for row in each)
    shared = [row for row, count in counts.items() if count >= 3]
    head, parts = ("Argument", "Meaning"), []
    for name, app in apps.items():
        also = [row[0].split()[0] for row in rows[name] if row in shared]
        parts += [f"### corral {name}", app.help + f" It takes {', '.join(also)}." * bool(also)]
        if own := [row for row in rows[name] if row not in shared]:
            parts.append(table(head, own))
    return "\n\n".join([*parts, "### Shared flags", table(head, shared)])


def flags(command):
    for argument in command.assemble_argument_collection(parse_docstring=True):
        if argument.children or not argument.show:
            continue
        default, parameter = argument.field_info.default, argument.parameter
        names = [name for name in argument.names if name.startswith("--")] or argument.names
        is_switch = names[-1].startswith("--no-")
        # A switch that is not off by default is of use only as its negative.
        name = code(names[-1] if default is not False and is_switch else names[0])
        if default and type(default) in (str, int, float):
            name += f" (`{default}`)"
        notes = [parameter.help]
        if choices := argument.get_choices():
            notes.append(f"One of {', '.join(map(code, choices))}.")
        notes += [f"Also `${variable}`." for variable in parameter.env_var or ()]
        yield name, " ".join(filter(None, notes))


def chart_values():
    """A comment in values.yaml describes the values down to the next one."""
    text = (CHECKOUT / "deploy/chart/values.yaml").read_text("utf-8")
    lines, rows = text.splitlines(), []

    def comment_above(line):
        start = line
        while lines[start - 1].lstrip().startswith("#"):
            start -= 1
        return " ".join(each.lstrip(" #") for each in lines[start:line])

    def visit(mapping, prefix, meaning):
        for key, value in mapping.value:
            meaning = comment_above(key.start_mark.line) or meaning
            if isinstance(value, yaml.MappingNode) and not value.flow_style:
                visit(value, f"{prefix}{key.value}.", meaning)
                continue
            default = text[value.start_mark.index : value.end_mark.index]
            shown = "" if default in ('""', "[]", "{}") else f" (`{default}`)"
            rows.append((code(prefix + key.value) + shown, meaning))

    visit(yaml.compose(text), "", "")
    return table(("Value (default)", "Meaning"), rows)


def yunikorn_routes():
    def written(route):
        path = re.sub(r"\{\w+:([\w|]+)\}", lambda it: f"{{{it[1].replace('|', ',')}}}", route.path)
        path = re.sub(r":\[.*?\}", "}", path).replace("/ws/v1/partition/{partition}", "P")
        return "POST " * (route.method == "POST") + code(path)

    return table(("Route", "Answer"), [(written(it), summary(it.handler)) for it in rest.routes])


def own_routes():
    rows = [(code(it.path.removeprefix("/api/v1")), summary(it.view)) for it in ENDPOINTS]
    return table(("Below `/api/v1`", "Answer"), rows)


def metrics():
    """From a scrape of a simulated cluster, so each meaning is the metric's help text."""

    async def scrape():
        async with open_site(lending_cluster()) as site, site.http.get("/ws/v1/metrics") as reply:
            return await reply.text()

    config = SimpleNamespace(valid=True, reloads={"applied": 0})
    of_process = process_metrics.render(config) + process_metrics.render_role(leads=True)
    text = asyncio.run(scrape()) + (of_process + process_metrics.render_shortfall(0)).decode()
    rows = []
    for family in text_string_to_metric_families(text):
        if family.name.startswith("corral_"):
            labels = sorted({name for it in family.samples for name in it.labels} - {"le"})
            name = family.name + "_total" * (family.type == "counter")
            name += f"{{{','.join(labels)}}}" if labels else ""
            kind = "Histogram. " * (family.type == "histogram")
            rows.append((code(name), kind + family.documentation))
    return table(("Metric", "Meaning"), sorted(rows))


TABLES = {
    "settings": lambda: settings(admission=False),
    "admission-settings": lambda: settings(admission=True),
    "properties": properties,
    "annotations": annotations,
    "causes": causes,
    "commands": commands,
    "chart-values": chart_values,
    "yunikorn-routes": yunikorn_routes,
    "own-routes": own_routes,
    "metrics": metrics,
}
