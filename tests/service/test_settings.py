import subprocess
import sys
from pathlib import Path

import pytest

import corral
from corral import Settings
from corral.web.address import Address


def test_defaults(monkeypatch):
    monkeypatch.delenv("NAMESPACE", raising=False)
    assert Settings() == Settings(
        kubeconfig=None,
        namespace="default",
        listen="127.0.0.1:9080",
        scheduler_names=["yunikorn", "corral"],
    )


def test_the_namespace_comes_from_the_environment_unless_given(monkeypatch):
    monkeypatch.setenv("NAMESPACE", "batch")
    assert Settings().namespace == "batch"
    assert Settings(namespace="other").namespace == "other"

    monkeypatch.setenv("NAMESPACE", "Not Valid")
    with pytest.raises(ValueError, match=r"\$NAMESPACE 'Not Valid'"):
        Settings()


def test_strings_will_do():
    settings = Settings(kubeconfig="~/config", scheduler_names="batch")
    assert settings.kubeconfig == Path.home() / "config"
    assert settings.scheduler_names == ("batch",)


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "localhost:65535", "[::1]:80"])
def test_good_addresses(listen):
    assert Settings(listen=listen).listen == listen


@pytest.mark.parametrize(
    "listen",
    ["", "9080", ":9080", "host", "host:", "host:-1", "host:65536", "::1:80", "http://host:80"],
)
def test_bad_addresses(listen):
    with pytest.raises(ValueError, match="give HOST:PORT"):
        Settings(listen=listen)


@pytest.mark.parametrize("namespace", ["a/b", "../x", "Batch", "-a", "a-", "a\n", "a" * 64])
def test_bad_namespaces(namespace):
    with pytest.raises(ValueError, match="not a valid name"):
        Settings(namespace=namespace)


@pytest.mark.parametrize("names", [[], [""], ["a b"], "yunikorn,corral"])
def test_bad_scheduler_names(names):
    with pytest.raises(ValueError, match="scheduler name"):
        Settings(scheduler_names=names)


def test_importing_the_package_imports_nothing_else():
    code = "import sys; was = set(sys.modules); import corral; print(*set(sys.modules) - was)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["corral"]


def test_the_package_lists_its_exports_and_has_no_others():
    assert set(corral.__all__) <= set(dir(corral))
    assert not hasattr(corral, "Engine")


@pytest.mark.parametrize(
    ("given", "pod_ip", "bound", "expected"),
    [
        (None, "10.0.0.7", "0.0.0.0:9080", "10.0.0.7:9080"),
        (None, "fd00::7", "[::]:9080", "[fd00::7]:9080"),
        (None, "", "127.0.0.1:41000", "127.0.0.1:41000"),
        (None, "", "0.0.0.0:9080", None),
        ("one.corral", "10.0.0.7", "0.0.0.0:9080", "one.corral:9080"),
        ("one.corral:443", "", "0.0.0.0:9080", "one.corral:443"),
        ("[fd00::7]", "", "[::]:9080", "[fd00::7]:9080"),
        ("[fd00::7]:443", "", "[::]:9080", "[fd00::7]:443"),
    ],
)
def test_the_advertised_address(monkeypatch, given, pod_ip, bound, expected):
    monkeypatch.setenv("POD_IP", pod_ip)
    advertised = Settings(leader_elect=True, advertise=given).advertised(Address.parse(bound))
    assert (advertised and str(advertised)) == expected


@pytest.mark.parametrize("text", ["http://a", "a:0", "a:70000", "a b", "0.0.0.0", "::", "[a]"])
def test_an_address_that_nobody_could_reach_is_not_advertised(text):
    with pytest.raises(ValueError, match="cannot advertise"):
        Settings(leader_elect=True, advertise=text)


def test_a_bad_pod_ip_matters_only_to_an_election(monkeypatch):
    monkeypatch.setenv("POD_IP", "$(POD_IP)")
    assert Settings().advertise is None
    with pytest.raises(ValueError, match=r"cannot advertise \$POD_IP"):
        Settings(leader_elect=True)


def test_half_of_tls_and_an_unknown_auth_are_refused():
    with pytest.raises(ValueError, match="both a certificate and its key"):
        Settings(tls_cert="tls.crt")
    with pytest.raises(ValueError, match="none or kubernetes, not 'Kubernetes'"):
        Settings(auth="Kubernetes")
