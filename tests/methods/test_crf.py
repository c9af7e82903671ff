import numpy as np
import pytest
import torch
from torchcrf import CRF

from relshot.methods.crf import Crf


@pytest.mark.parametrize("seed", range(8))
def test_loss_and_gradients_equal_pytorch_crf(seed):
    rng, tag_count = np.random.default_rng(seed), 2 + seed % 4
    lengths = rng.integers(1, 2 + seed, 5)
    mask = np.arange(lengths.max()) < lengths[:, None]
    tags = rng.integers(tag_count, size=mask.shape)
    emissions = torch.tensor(rng.normal(size=(*mask.shape, tag_count)), requires_grad=True)
    actual, reference = Crf(tag_count).double(), CRF(tag_count, batch_first=True).double()
    actual.load_state_dict(reference.state_dict())

    def differentiate(loss, crf):
        return loss, torch.autograd.grad(
            loss, [emissions, *crf.parameters()], materialize_grads=True
        )

    expected = -reference(emissions, torch.tensor(tags), torch.tensor(mask), "token_mean")
    torch.testing.assert_close(
        differentiate(actual(emissions, tags, mask), actual), differentiate(expected, reference)
    )
