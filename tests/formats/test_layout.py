"""Names and sizes in the engine's structs that stored data depends on."""

from streamlr.core.records.fit import Fit, NoiseScale
from streamlr.core.stats.fit_statistics import FIT_STATISTICS
from streamlr.engine.layout import HEADER
from streamlr.engine.storage import checkpoint


def test_struct_fields_that_are_published_by_name_are_record_fields():
    assert set(FIT_STATISTICS["line"].names) <= set(Fit.model_fields)
    assert FIT_STATISTICS["noise_scale"].names == tuple(NoiseScale.model_fields)


def test_learners_layout_id_changes_with_their_sizes():
    sizes = [HEADER[name].itemsize for name in ("monitor", "floor", "scoring", "forecaster")]
    layout_id = int.from_bytes(checkpoint._LEARNERS_LAYOUT, "little")
    assert (layout_id, sizes) == (3, [400, 80, 272, 2416])
