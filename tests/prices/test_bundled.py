import shutil
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers

from otel_runtree.prices import bundled, table
from tests.drivers.live.agents import script

PRICE = """
from otel_runtree.prices import Prices, Usage
print(Prices().cost("gpt-4.1", Usage(1_000_000, 0)), *sorted({"genai_prices", "pydantic"} & sys.modules.keys()))
"""


def test_the_private_copy_has_the_same_data_as_the_package():
    assert list(map(repr, bundled.providers())) == list(map(repr, providers))


@pytest.mark.parametrize("speed", ["", "fast", "batch"])
def test_every_model_has_the_same_rates_in_the_private_copy(speed):
    for ours, theirs in zip(bundled.providers(), providers, strict=True):
        for copied, model in zip(ours.models, theirs.models, strict=True):
            assert table._schedule(copied, speed) == table._schedule(model, speed), model.id


def test_a_price_needs_neither_the_package_nor_pydantic(tmp_path):
    assert script(tmp_path, PRICE).stdout == "2.0\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "imported"),
    [
        (
            "types.py",
            "import pydantic\n",
            "import pydantic; pydantic.BaseModel\n",
            " genai_prices pydantic",
        ),
        ("data.py", "\n                id='gpt-4.1',", "\n            id='gpt-4.1',", " genai_prices pydantic"),
        ("data.py", "\n        models=[\n", "\n        models = [\n", ""),
    ],
    ids=["more-pydantic", "other-indentation", "other-spacing"],
)
def test_a_release_that_is_laid_out_in_another_way_gives_the_same_price(tmp_path, file, old, new, imported):
    changed = shutil.copytree(Path(genai_prices.__file__).parent, tmp_path / "genai_prices") / file
    text = changed.read_text("utf-8")
    assert old in text
    changed.write_text(text.replace(old, new), "utf-8")
    assert script(tmp_path, PRICE).stdout == f"2.0{imported}\n"


def test_a_table_that_the_application_has_fetched_is_used(tmp_path):
    fetch = """
from decimal import Decimal
from genai_prices import data_snapshot, types
model = types.ModelInfo("gpt-4.1", types.ClauseEquals("gpt-4.1"), prices=types.ModelPrice(input_mtok=Decimal(7)))
data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([types.Provider("openai", "", "", models=[model])], True))
"""
    assert script(tmp_path, fetch + PRICE).stdout.startswith("7.0 ")
