import pytest

from otel_runtree.model.settings import SettingError, reject_unknown, resolve
from otel_runtree.pipeline.build import ItemSettings


def test_an_argument_wins_over_its_variable_which_wins_over_the_default(monkeypatch):
    assert resolve(ItemSettings, {}).detail == "calls"
    monkeypatch.setenv("OTEL_RUNTREE_DETAIL", "spans")
    assert resolve(ItemSettings, {"detail": None}).detail == "spans"
    assert resolve(ItemSettings, {"detail": "agents"}).detail == "agents"


@pytest.mark.parametrize("spelling", ["false", "False", "0", "off", "NO"])
def test_a_switch_is_turned_off_in_the_usual_words(monkeypatch, spelling):
    monkeypatch.setenv("OTEL_RUNTREE_CONTENT", spelling)
    assert resolve(ItemSettings, {}).content is False


def test_a_variable_lists_its_values_between_commas(monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_KEEP_ATTRIBUTES", "app.*, team")
    assert resolve(ItemSettings, {}).keep_attributes == ("app.*", "team")


def test_a_bad_value_or_name_is_refused_in_the_spelling_that_gave_it(monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_SAMPLE_RATE", "2")
    with pytest.raises(SettingError, match="OTEL_RUNTREE_SAMPLE_RATE '2'"):
        resolve(ItemSettings, {})
    with pytest.raises(TypeError, match="unknown setting 'details'"):
        reject_unknown({"details": "spans"}, ItemSettings)
