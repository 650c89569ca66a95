import subprocess
from datetime import timedelta

from corral.admission.certificates import Authority, split_bundle


def test_an_authority_is_stored_as_yunikorn_reads_it():
    authority = Authority.create()
    assert authority.key_pem.startswith(b"-----BEGIN RSA PRIVATE KEY-----\n")
    assert authority.certificate.subject.rfc4514_string() == "O=yunikorn.apache.org"
    assert Authority.read(authority.pem, authority.key_pem).pem == authority.pem
    assert not authority.is_due
    assert Authority.create(timedelta(days=89)).is_due


def test_an_authority_from_another_program_is_read(tmp_path):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=other"]
    command += ["-keyout", "key", "-out", "cert", "-days", "200"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    authority = Authority.read((tmp_path / "cert").read_bytes(), (tmp_path / "key").read_bytes())
    assert authority.server_context(["a.b.svc"])
    assert not authority.is_due


def test_a_damaged_authority_counts_as_missing():
    one, other = Authority.create(), Authority.create()
    for pair in [(b"", b""), (one.pem, b"junk"), (one.pem[:-200], one.key_pem)]:
        assert Authority.read(*pair) is None
    assert Authority.read(one.pem, other.key_pem) is None


def test_a_bundle_gives_only_what_is_readable():
    one, other = Authority.create().pem, Authority.create().pem
    damaged = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    bundle = b"# ours\n" + one.replace(b"\n", b"\r\n") + damaged + other
    assert list(split_bundle(bundle)) == [one, other]
