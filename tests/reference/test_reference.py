"""The generated tables are fresh, and the defaults that they state are the real ones."""

import pytest

from corral.admission.policy import Policy, load_policy
from corral.config.configmaps import ConfigMapData
from corral.config.properties import PROPERTIES, QueueProperties, interpret
from corral.config.settings import SETTINGS, read_options
from corral.config.values import Options
from tests.reference.pages import PAGES, SLOT, refreshed
from tests.reference.tables import TABLES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_fresh(page):
    assert page.read_text("utf-8") == refreshed(page), "run `make docs`"


def test_each_table_stands_once():
    slots = [name for page in PAGES for name in SLOT.findall(page.read_text("utf-8"))]
    assert sorted(slots) == sorted(TABLES)


def test_a_setting_that_has_an_effect_has_a_meaning():
    described = {key for key, it in SETTINGS.items() if it.meaning}
    assert described == {key for key, it in SETTINGS.items() if it.option or it.policy}


def test_the_settings_stated_defaults_change_nothing():
    keys = {key: it.default for key, it in SETTINGS.items() if it.meaning}
    options, findings = read_options(keys)
    assert options == Options()
    assert [it for it in findings if it.message != SETTINGS[it.key].note] == []
    assert load_policy(None, ConfigMapData(keys, {}))[0] == Policy()


def test_the_properties_stated_defaults_change_nothing():
    assert interpret({key: it.default for key, it in PROPERTIES.items()}) == QueueProperties()
    assert all(it.read(it.default) for it in PROPERTIES.values() if it.default)
