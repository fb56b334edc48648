import os
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gfbacktest.introspection.hashing import hash_objects

PLUGIN = """
import dataclasses, functools, logging, threading
import numpy as np
from sklearn.base import BaseEstimator

SCALE, NAMES, UNUSED = 2, {"a", "b", "c", "d"}, 5
LOG, LOCK, LOOP = logging.getLogger("plugin"), threading.Lock(), []
LOOP.append(LOOP)

@dataclasses.dataclass
class Settings:
    depth: int = 11

@functools.cache
def helper(x, power=3):
    return x**power * SCALE if x in {"p", "q", "r"} else helper(x + 7)

def closing(level):
    class Offset:
        size: int = 21

    return lambda x: x + level + Offset.size

class Model(BaseEstimator):
    shift = staticmethod(closing(9))

    def fit(self, X, y):
        return LOG, LOCK, LOOP, NAMES, Settings(), [helper(np.tanh(each)) for each in X]

    @property
    def size(self):
        class Local:
            size: int = 31

        return 13 * Local.size
"""


def hash_plugin(tmp_path, source):
    (path := tmp_path / "plugin.py").write_text(source)
    return hash_objects(runpy.run_path(str(path))["Model"]())


@pytest.mark.parametrize(
    "edit",
    [
        ("= 2,", "= 4,"),
        ("=3", "=4"),
        ("+ 7", "- 7"),
        ("(9)", "(8)"),
        ("tanh", "sinh"),
        ('"d"', '"e"'),
        ("13", "14"),
        ("11", "12"),
        ("21", "22"),
        ("31", "32"),
    ],
)
def test_any_edit_that_a_model_can_reach_changes_it(tmp_path, edit):
    assert hash_plugin(tmp_path, PLUGIN) != hash_plugin(tmp_path, PLUGIN.replace(*edit))


def test_comments_and_unrelated_lines_do_not(tmp_path):
    edited = "# A comment.\n" + PLUGIN.replace("}, 5", "}, 6") + "sizing = 3\n"
    assert hash_plugin(tmp_path, PLUGIN) == hash_plugin(tmp_path, edited)


def test_it_is_the_same_in_another_process(tmp_path):
    ours = hash_plugin(tmp_path, PLUGIN)
    program = (
        "import runpy; from gfbacktest.introspection.hashing import hash_objects;"
        "print(hash_objects(runpy.run_path('plugin.py')['Model']()), end='')"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == ours


def test_data_counts_by_its_values():
    values = np.arange(12.0).reshape(3, 4)
    assert hash_objects(values) == hash_objects(np.asfortranarray(values))
    frame = pd.DataFrame(values)
    unlike = [values, values.reshape(4, 3), frame, frame + 1, frame.add_prefix("x"), frame[::-1]]
    assert len({hash_objects(each) for each in unlike}) == len(unlike)


def test_the_catalogs_models_are_the_same_in_every_process():
    program = (
        "from gfbacktest.models import catalog;"
        "from gfbacktest.introspection.hashing import hash_objects;"
        "print([hash_objects(catalog.build_model(name)) for name in catalog.MODEL_DESCRIPTIONS])"
    )
    one, other = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | hash_seed)
        for hash_seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert one == other
