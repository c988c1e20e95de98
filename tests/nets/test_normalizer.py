import numpy as np
import pytest
import torch

from rlrun import InputError, Normalizer


def test_a_large_offset_and_a_constant_dimension():
    values = np.random.default_rng(0).normal([1e6, 5, 0], [1, 0, 1e-5], (1000, 3))
    normalizer = Normalizer(3)
    normalizer.update(values[0])
    for part in np.array_split(values[1:], 37):
        normalizer.update(part)
    np.testing.assert_allclose(normalizer.variance, values.var(axis=0), rtol=1e-8, atol=1e-25)
    np.testing.assert_allclose(normalizer.normalize(values).std(axis=0), [1, 0, 1], atol=1e-4)
    np.testing.assert_allclose(normalizer.inverse(normalizer.normalize(values)), values, atol=1e-6)


def test_clipping_tensors_and_saving():
    normalizer = Normalizer((1, 2), clip=3)
    normalizer.update(torch.tensor([[[0.0, 0.0]], [[2.0, 2.0]]]))
    normalizer.save("saved")
    assert Normalizer.load("saved").normalize(torch.tensor([[2.0, 99.0]])).tolist() == [[1, 3]]


@pytest.mark.parametrize("bad", [[1, np.nan], [1, 2, 3]])
def test_bad_input_changes_nothing(bad):
    normalizer = Normalizer(2)
    with pytest.raises(InputError):
        normalizer.update(bad)
    assert normalizer.count == 0
