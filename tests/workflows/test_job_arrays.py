import numpy as np
import pytest
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from tests.helpers import read, sample_columns, small_generator, small_segmenter, write


@pytest.mark.parametrize("jobs", [3, 9])
def test_predictions_of_an_array_are_those_of_one_job(tmp_path, jobs):
    data, model = write(tmp_path / "a.h5", sample_columns("nova", 7)), small_segmenter("gat")
    whole = pyg_hep.predict(data, tmp_path / "whole.h5", model)
    paths = [
        pyg_hep.predict(data, tmp_path / f"p{n}.h5", model, job=(n, jobs)) for n in range(jobs)
    ]
    for name in "class_probability", "prong", "event_id":
        assert_close(np.concatenate([read(path)[name] for path in paths]), read(whole)[name])
    expected = pyg_hep.evaluate(data, whole)["confusion_matrix"]
    for result in paths[::-1], tmp_path / "p*.h5":
        assert pyg_hep.evaluate(data, result)["confusion_matrix"] == expected
    with pytest.raises(
        InputError, match=f"one file from each job.* got the jobs 1/{jobs}, 2/{jobs}"
    ):
        pyg_hep.evaluate(data, paths[1:])
    with pytest.raises(InputError, match="holds the share of job 0"):
        pyg_hep.predict(data, paths[0], model, job=(1, jobs))


@pytest.mark.parametrize("name", ["showers", "fpcd"])
def test_showers_of_an_array_are_those_of_one_job(tmp_path, name):
    model = small_generator(name)

    def showers(*job):
        path = pyg_hep.generate(
            tmp_path / f"{job}.h5", model, momentum=3, events=4, job=job, seed=0
        )
        return read(path)["cluster"]

    assert_close(
        np.concatenate([showers(n, 5) for n in range(5)]), showers(0, 1), rtol=1e-3, atol=0
    )
