import subprocess
import sys
from typing import Any

import pytest

from corral.model.cel import compile_selector
from corral.model.devices import Capacity, Device, DeviceId, Version
from corral.model.quantity import parse_quantity
from corral.model.values import FrozenMap

GPU = "device.attributes['gpu.example.com']"
LONG = "'{0}'.replace('a', '{0}')".format("a" * 1000)
MEMORY = "device.capacity['gpu.example.com'].memory"


def gpu(memory: str = "80Gi", **attributes: Any) -> Device:
    attributes = {
        "model": "NVIDIA H100 80GB",
        "index": 3,
        "healthy": True,
        "driverVersion": Version("550.54.15-rc.2+build"),
        **attributes,
    }
    return Device(
        id=DeviceId("gpu.example.com", "node", "gpu-0"),
        attributes=FrozenMap({f"gpu.example.com/{k}": v for k, v in attributes.items()}),
        capacity=FrozenMap({"memory": Capacity(parse_quantity(memory))}),
    )


@pytest.mark.parametrize(
    "text",
    [
        "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations",
        f"{GPU}.index < 3.5 && {GPU}.healthy && {GPU}['index'] in [1, 3]",
        f"{GPU}.model.lowerAscii().matches('^.*h100.*$')",
        f"{GPU}.model.find('[0-9]+') == '100' && {GPU}.model.findAll('[0-9]+') == ['100', '80']",
        f"{GPU}.model.split(' ')[1].startsWith('H') && {GPU}.model.contains('80GB')",
        f"['A100', 'H100'].exists(p, {GPU}.model.matches(p))",
        f"!{GPU}.model.matches('^GPU-[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$')",
        f"{GPU}.model.replace(' ', '-').upperAscii() == 'NVIDIA-H100-80GB'",
        f"{MEMORY}.compareTo(quantity('80Gi')) == 0 && {MEMORY} == quantity('81920Mi')",
        f"{MEMORY}.isGreaterThan(quantity('80G')) && {MEMORY}.isLessThan(quantity('1T'))",
        f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
        "sign(quantity('-1m')) == -1 && !quantity('1.5').isInteger() && !isQuantity('1GB')",
        "quantity('1500m').asApproximateFloat() == 1.5",
        f"{GPU}.driverVersion.major() == 550 && {GPU}.driverVersion == semver('550.54.15-rc.2')",
        f"{GPU}.driverVersion.isLessThan(semver('550.54.15'))",
        f"{GPU}.driverVersion.isLessThan(semver('550.54.15-rc.10'))",
        "semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2') && !isSemver('1.2.3-01')",
        f"cel.bind(g, {GPU}, g.index == 3 && has(g.model) && !has(g.other))",
        f"{GPU}.?other.orValue(7) == 7 && {GPU}[?'index'].hasValue()",
        "!has(device.attributes['other.com'].x) && size(device.capacity['other.com']) == 0",
        "!('other.com' in device.attributes) && device.attributes['other.com'] == {}",
        "size(device.attributes) == 1 && device.attributes.all(d, d == device.driver)",
        "device.attributes[device.driver].index == 3",
        "device.attributes.exists(d, device.attributes[d].exists(n, n == 'model'))",
        f"{GPU}.exists(name, value, name == 'index' && value == 3)",
        f"sets.contains([1, 2, 3], [{GPU}.index]) && [1, 2].isSorted()",
        f"[1, {GPU}.index].sum() == 4 && [2, 1].min() == 1 && ['a', 'b'].max() == 'b'",
        "[3, 1, 2].filter(x, x > 1).map(x, x * 2).sort() == [4, 6]",
        "[5].transformList(i, v, v + i) == [5] && lists.range(3) == [0, 1, 2]",
        f"'%s-%d'.format(['gpu', {GPU}.index]) == 'gpu-3'",
        f"{GPU}.other == 1 || true",
        " || ".join(f"{GPU}.index == {n}" for n in range(150)),
        f"!({GPU}.model in {[f'GPU-{n:036}' for n in range(200)]})",
    ],
    ids=lambda text: text[-50:],
)
def test_an_expression_and_its_negation(text: str) -> None:
    assert compile_selector(text).judge(gpu()) is True
    assert compile_selector(f"!({text})").judge(gpu()) is False


def doubled(start: str, step: str, times: int = 14) -> str:
    return f"cel.bind(x, {start}, " + f"cel.bind(x, {step}, " * times + "x == x" + ")" * (times + 1)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("1 +", "it does not compile: 1:4"),
        ("", "it does not compile"),
        ("'\ud800'", "it does not compile"),
        ("(" * 99 + "true" + ")" * 99, "it does not compile"),
        ("true" + " " * 20_000, "longer than 10,240"),
        (f"{GPU}.colour == 'red'", 'the device has no attribute or capacity "colour"'),
        ("device.attributes['other.com'].x == 1", 'no attribute or capacity "x"'),
        (f"{GPU}.index", "not a boolean"),
        (f"{GPU}.?index", "not a boolean"),
        ("quantity('1GB') == quantity('1')", "'1GB' is not a quantity"),
        (f"{GPU}.driverVersion.isLessThan(quantity('1'))", "a semantic version is needed"),
        ("isURL('x')", "does not support the function isURL()"),
        ("{1: 1}.transformMap(k, v, v) == {}", "does not support the function transformMap()"),
        ("[1].map(x, __result__ + __result__) == []", "__result__"),
        ("'a'.matches('(')", "missing )"),
        (r"'a'.matches('\\pL{100}')", "too large"),
        ("'a'.matches('" + "a{1000}" * 1000 + "')", "costs too much"),
        ("'a'.matches('(?i)" + r"\\PL" * 1000 + "')", "costs too much"),
        (f"'a'.matches({GPU}.model)", "must be written out"),
        ("lists.range(100000000).size() > 0", "costs too much"),
        ("lists.range(9999 * 9999).size() > 0", "must be written out"),
        ("[0,1,2,3,4,5,6,7,8,9].all(x, " * 7 + "true" + ")" * 7, "costs too much"),
        (doubled("'aaaaaaaa'", "x + x + x + x"), "costs too much"),
        (doubled("[1]", "[x, x, x, x]"), "costs too much"),
        (doubled("[1]", "x + x + x + x"), "costs too much"),
        (doubled("'aaaa'", "x.replace('a', x)"), "costs too much"),
        (doubled("'aaaa'", "[x, x, x, x].join()"), "costs too much"),
        (doubled("'aaaa'", "'%s%s%s'.format([x, x, x])"), "costs too much"),
        (doubled("[1, 2]", "x.map(y, x).flatten()"), "costs too much"),
        *(
            (f"cel.bind(s, {LONG}, lists.range(999).all(n, {test}))", "costs too much")
            for test in ("size(s) > 0", "{'a': true}[s]", "s == s", "s.endsWith(s)", "s in ['a']")
        ),
        ("[" + "1," * 5000 + "] == []", "costs too much"),
    ],
    ids=lambda text: ascii(text[-40:]),
)
def test_an_expression_that_fails_says_why(text: str, error: str) -> None:
    assert error in str(compile_selector(text).judge(gpu()))


@pytest.mark.parametrize(
    "text",
    [
        f"{GPU}.index == 1",
        f"cel.bind(g, {GPU}, g.?index.orValue(0) == 1 && 'model' in g)",
        f"has({GPU}.index) && {MEMORY}.isLessThan(quantity('50Gi'))",
    ],
)
def test_devices_that_differ_in_what_is_not_read_share_a_key(text: str) -> None:
    selector = compile_selector(text)
    assert selector.key(gpu(uuid="a")) == selector.key(gpu(uuid="b"))


@pytest.mark.parametrize(
    "text",
    [
        f"{GPU}.index == 1",
        f"'uuid' in {GPU}",
        f"size({GPU}) == 4",
        f"{GPU}['in' + 'dex'] == 1",
        f"[{GPU}].exists(g, g.index == 1)",
        f"(true ? {GPU} : {{}}).index == 1",
        "cel.bind(d, device, d.attributes[d.driver].index == 1)",
        f"{GPU}.?index.optMap(i, i == 1).orValue(false)",
        f"{MEMORY} == quantity('40Gi')",
        "device.capacity.exists(d, device.capacity[d].memory == quantity('40Gi'))",
    ],
)
def test_devices_with_different_verdicts_have_different_keys(text: str) -> None:
    selector = compile_selector(text)
    devices = [gpu(), gpu(index=1), gpu(index=True), gpu(index="1"), gpu(uuid="a"), gpu("40Gi")]
    verdicts = {(selector.key(device), selector.judge(device)) for device in devices}
    assert len(verdicts) == len(dict(verdicts))
    assert {verdict for _, verdict in verdicts} >= {True, False}


def test_loops_and_patterns_raise_the_cost() -> None:
    texts = [
        f"{GPU}.model == 'a'",
        f"{GPU}.model.matches('a+b')",
        f"{GPU}.all(n, n.matches('a+b'))",
    ]
    plain, pattern, loop = (compile_selector(text).cost for text in texts)
    assert plain < pattern < loop


def test_the_library_is_loaded_only_by_the_first_selector() -> None:
    code = "import sys, corral.model.cel; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
