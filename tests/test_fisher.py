import numpy as np
import pytest
import torch
from helpers import NAN, same_arrays, samples_of, vector_visit
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedcl.config.models import ImageArchitecture
from fedcl.learning import gradients
from fedcl.learning.cxr import ChestXray
from fedcl.learning.fisher import fisher_diagonal, visit_fisher
from fedcl.learning.inference import predict_logits
from fedcl.learning.task import Batch
from fedcl.learning.weights import to_arrays

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, inputs):
        return self.head(self.lstm(inputs)[0][:, -1])


def looped_fisher(model, inputs, targets):
    """The definition, in double precision on the CPU."""
    model = model.cpu().double().eval()
    totals = {name: 0 for name, _ in model.named_parameters()}
    for sample, target in zip(inputs.double(), targets.double(), strict=True):
        model.zero_grad()
        known = ~target.isnan()
        logits = model(sample[None])[0]
        torch.distributions.Bernoulli(logits=logits[known]).log_prob(target[known]).sum().backward()
        for name, parameter in model.named_parameters():
            totals[name] += parameter.grad**2 / len(inputs)
    return totals


@pytest.mark.parametrize("batch_size", [1, 2, 16])
def test_gradients_are_squared_per_sample_not_per_batch(batch_size):
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    visit = vector_visit(model, samples_of([[1, 2], [1, 2]], [[1], [0]]), batch_size=batch_size)
    assert visit_fisher(visit)["weight"].tolist() == [[0.25, 1.0]]


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 7))
def test_logistic_regression_matches_the_closed_form(seed, count, batch_size):
    generator = np.random.default_rng(seed)
    inputs = generator.normal(size=(count, 3))
    targets = generator.choice([0, 1, NAN], size=(count, 2))
    torch.manual_seed(seed)
    model = nn.Linear(3, 2, bias=False)
    errors = np.nan_to_num(targets - 1 / (1 + np.exp(-inputs @ model.weight.detach().numpy().T)))
    visit = vector_visit(model, samples_of(inputs, targets), batch_size=batch_size)
    expected = (errors**2).T @ inputs**2 / count
    np.testing.assert_allclose(visit_fisher(visit)["weight"], expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "size"), [("densenet121", 32), ("test_vit", 32), ("test_resnet", 128), ("lstm", 0)]
)
def test_networks_match_a_loop_over_samples(name, size, device):
    torch.manual_seed(0)
    if name == "lstm":
        model, inputs = Recurrent(), torch.randn(3, 5, 3)
    else:
        model = ChestXray(ImageArchitecture(name=name, image_size=size)).build_model(2)
        inputs = torch.randn(3, 1, size, size)
    targets = torch.tensor([[1, 0], [0, NAN], [1, 1]])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        fisher = fisher_diagonal(model.to(device), [Batch(inputs.to(device), targets.to(device))])
    for key, expected in looped_fisher(model, inputs, targets).items():
        assert (fisher[key].cpu() - expected).norm() <= 0.02 * expected.norm() + 1e-12, key


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_count_each_image_once_and_leave_torch_as_it_was(threads):
    torch.manual_seed(0)
    model = ChestXray(ImageArchitecture(name="test_resnet")).build_model(2).double()
    inputs, targets = torch.randn(7, 1, 128, 128).double(), torch.rand(7, 2).round()
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    fisher = fisher_diagonal(model, map(Batch, inputs.split(5), targets.split(5)))
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == threads
    torch.testing.assert_close(fisher, looped_fisher(model, inputs, targets))


def test_each_samples_gradient_is_the_same_one_by_one_and_vectorised(monkeypatch):
    torch.manual_seed(0)
    model = ChestXray(ImageArchitecture(name="test_resnet")).build_model(2).double().eval()
    batch, found = Batch(torch.randn(3, 1, 32, 32).double(), torch.randn(3, 2)), []
    for large in (32, 33):
        monkeypatch.setattr(gradients, "_LARGE", large)
        rows = gradients.sample_gradients(
            model, dict(model.named_parameters()), lambda one, z: (z * one.targets).sum(), batch
        )
        found.append(dict(rows))
    torch.testing.assert_close(*found)


def test_a_fisher_pass_and_an_evaluation_change_no_weight_or_buffer():
    visit = vector_visit()
    before = to_arrays(visit.model.state_dict())
    visit.model.train()
    visit_fisher(visit)
    visit.model.train()
    predict_logits(visit.task, visit.model, visit.validation, 8)
    assert same_arrays(before, to_arrays(visit.model.state_dict()))
