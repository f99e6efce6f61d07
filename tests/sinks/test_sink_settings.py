import pytest

from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.sinks.settings import SinkSettings


def test_headers_are_written_as_for_the_stock_exporters(monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_OTLP_HEADERS", "Authorization=Basic%20cGs6c2s=, x-project-name = a%2Cb,")
    assert resolve(SinkSettings, {}).otlp_headers == (("authorization", "Basic cGs6c2s="), ("x-project-name", "a,b"))


@pytest.mark.parametrize(
    "given",
    [
        {"otlp_headers": "Authorization: Bearer s3cret"},
        {"otlp_headers": "Authorization: Basic s3cret=="},
        {"otlp_headers": {"key": "s3cret\r\nHost: other"}},
        {"otlp_headers": ["key=s3cret"]},
        {"potato_api_key": "s3cret\N{EM DASH}"},
    ],
)
def test_a_malformed_secret_is_named_but_not_shown(given):
    with pytest.raises(SettingError, match=next(iter(given))) as failure:
        resolve(SinkSettings, given)
    assert "s3cret" not in str(failure.value)


def test_settings_print_without_their_secrets():
    assert "s3cret" not in repr(resolve(SinkSettings, {"otlp_headers": "key=s3cret", "potato_api_key": "s3cret"}))


def test_a_missing_certificate_file_is_named(tmp_path):
    with pytest.raises(SettingError, match=r"sink_ca.*no such file"):
        resolve(SinkSettings, {"sink_ca": tmp_path / "absent.pem"})
